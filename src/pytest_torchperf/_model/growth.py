"""Evidence on memory and handles that rise: the readings, and who was found to hold them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Series:
    """A level, read at some of a loop's steps."""

    steps: tuple[int, ...]
    values: tuple[int, ...]


@dataclass(frozen=True)
class Levels:
    """Memory and handles over a loop, or over repeated calls."""

    steps: int
    #: The step at which each pass began. Repeated calls have no passes.
    passes: tuple[int, ...]
    #: "heap", "resident", "mapped", "workers", "objects" and, where the heap cannot be read,
    #: "tensors"; by device; by kind of handle.
    host: dict[str, Series]
    devices: dict[str, Series]
    handles: dict[str, Series]
    #: The same levels when the test's body ended.
    final: dict[str, int] = field(default_factory=dict)
    #: The longest run of steps whose autograd graphs all outlived backward, and nodes kept a step.
    graph_steps: int = 0
    graph_nodes: float = 0.0
    #: Steps that other loops took meanwhile. Growth between passes is spread over them too.
    other_steps: int = 0
    #: Repeated calls of one function, which should leave nothing behind.
    calls: bool = False
    #: Each pass is a loop of its own, and levels were read only between them.
    across: bool = False
    #: The parts of "workers".
    each_worker: tuple[Series, ...] = ()
    #: Each step is an epoch.
    of_epochs: bool = False
    #: The most heap that torch's record of collectives can have taken meanwhile.
    recorder_bytes: int = 0

    @property
    def noun(self) -> str:
        return "call" if self.calls else "step"


Holding = Literal["an autograd graph", "tensors", "arrays", "Python objects"]


@dataclass(frozen=True)
class Owner:
    #: As the user would write it, and where that is.
    name: str
    place: str
    holds: Holding
    items: int = 0
    size: int = 0
    #: The most items that it will take, if it is bounded.
    capacity: int | None = None
    in_dataset: bool = False
    memoized: bool = False
    #: It is a module's own attribute.
    in_module: bool = False
    #: Its size matches the growth only roughly.
    guessed: bool = False
    #: Its items are models.
    of_models: bool = False
    #: It holds the keys and values of a decoder's attention, for the same sequences all along.
    of_attention: bool = False
    #: Why what it holds is no fault.
    excuse: str | None = None


@dataclass(frozen=True)
class StepTraits:
    """What the loop's steps are like."""

    operators: frozenset[str] = frozenset()
    devices: frozenset[str] = frozenset()
    shapes_vary: bool = False
    #: Where the inputs have grown, the bytes that one step may need by now.
    working_set: float = 0.0
    #: How many Datasets its passes have read.
    datasets: int = 0


@dataclass(frozen=True)
class Holder:
    """What has the most of something: hooks, descriptors, threads or uncollected bytes."""

    name: str = ""
    count: int = 0
    #: A module's class.
    kind: str = ""


@dataclass(frozen=True)
class Scene:
    """What was found when a rise was looked into, while its owner still lived."""

    levels: Levels
    traits: StepTraits = field(default_factory=StepTraits)
    free: int | None = None
    #: The object that fits the rise best, and the one that holds most of an autograd graph.
    owner: Owner | None = None
    graph: Owner | None = None
    #: An earlier weighing has shown that they grew.
    weighed: bool = False
    #: The class whose instances lead the uncollected garbage, and all the bytes in that.
    garbage: Holder = field(default_factory=Holder)
    garbage_bytes: int = 0
    #: Free bytes that the heap could hand back to the system.
    trimmed: int = 0
    holder: Holder = field(default_factory=Holder)
    #: Handles that have no one holder: global hooks, or descriptors of tensors in shared memory.
    shared: int = 0


@dataclass(frozen=True)
class Followed:
    levels: Levels
    #: By metric, for those that rose too far.
    scenes: dict[str, Scene] = field(default_factory=dict)
    #: Bytes still free on the host ("") and on each device that grew.
    free: dict[str, int | None] = field(default_factory=dict)
