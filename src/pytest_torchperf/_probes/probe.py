"""What a probe is, and what the recorder shows it."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from .._model.observation import Evidence
from .._model.plan import Plan
from .clock import Lap, Mark
from .mistakes.loaders import Loaders
from .models import Models
from .timing.stacks import Profile

if TYPE_CHECKING:
    from .denormals.census import Values
    from .growth.roots import Root
    from .instruments import Instruments
    from .operators.counted import Counted


@dataclass(slots=True)
class Step:
    """The step under way. Sources and the recorder fill it in as it runs."""

    number: int
    #: Of a step that is not timed, only the number is known.
    timed: bool = True
    spent: Lap = Lap(0.0, 0.0, 0.0, 0)  # noqa: RUF009
    #: Nothing else ran in it; and besides it is neither cold nor inspected, and compiled nothing.
    whole: bool = True
    steady: bool = False
    #: Costly readings are due.
    milestone: bool = False
    #: The part of it that can be warming up, if not all of it can.
    work_s: float | None = None
    device_s: float | None = None
    #: Time spent waiting for its batch.
    wait_s: float = 0.0
    #: Time spent waiting for a processor, where that is read for each step.
    stalled_s: float = 0.0
    #: How many calls it stands for.
    calls: int = 1
    #: Its inputs' shapes, and how many values the first of them has.
    inputs: str = ""
    size: int = 0
    #: The same of the batch that a loader gave it.
    batch: int = 0
    #: Steps are compared only with others of their group.
    group: str = ""
    #: What its inspection gave, if it ended one.
    counted: Counted | None = None
    values: Values | None = None


@dataclass(eq=False)
class Scope:
    """One measurement, as its probes see it."""

    tools: Instruments
    plan: Plan
    name: str
    profile: Profile
    #: The steps that have ended.
    steps: int = 0
    #: How many items each of them handles, if that is known.
    items: int | None = None
    #: No more will, so evidence may be gathered for good.
    ended: bool = False
    #: The modules that have run in it, and the inspected steps.
    models: Models = field(default_factory=Models)
    counted: list[Counted] = field(default_factory=list)
    #: The stretches in which something started up or was compiled.
    spans: list[tuple[Mark, Mark]] = field(default_factory=list)
    #: Seconds and length of each run of steps that were timed only together.
    untimed: list[tuple[float, int]] = field(default_factory=list)
    #: Seconds that each new start of a loader's workers took.
    restarts: list[float] = field(default_factory=list)
    #: The most memory that those workers took.
    workers_ram: int = 0
    #: Places besides the test's variables that may hold a leak.
    roots: list[Root] = field(default_factory=list)
    dataset: Callable[[], object] = lambda: None
    datasets: int = 0
    loaders: Loaders = field(default_factory=Loaders)

    def reads_from(self, dataset: object) -> None:
        """No variable of the user's need lead to a loader's Dataset."""
        with contextlib.suppress(TypeError):
            known = self.dataset() is dataset
            self.dataset = weakref.ref(dataset)
            self.datasets += not known


class Probe:
    """Follows one measurement. The recorder calls it off the clock, and drops it if it raises."""

    #: Completes "torchperf failed while".
    doing: ClassVar[str]
    #: It is shown the steps that are not timed too, so its `step` has to be cheap.
    every_step: ClassVar[bool] = False

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    @property
    def is_done(self) -> bool:
        """It needs no further step of its own."""
        return True

    def abort(self) -> None:
        """Other work has got into the step, or it was left unfinished."""

    def begin_pass(self) -> None:
        """The work begins, or a new pass over its data does."""

    def begin(self, step: Step) -> None:
        """A timed step is about to run."""

    def step(self, step: Step) -> None:
        """A step has ended."""

    def end_pass(self) -> None:
        """What the pass used may be about to go."""

    def finish(self) -> Evidence:
        """What it has found. Until `scope.ended`, it may be asked again."""
        raise NotImplementedError
