"""One measurement as it was seen: figures and evidence, with no verdict and no prose."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import compress
from operator import attrgetter
from typing import Any, TypeVar

from .calls import CallRanking, Calls
from .dry_runs import ABSENT, BACKENDS, Kernels
from .evidence import (
    Compiling,
    CudaSetup,
    DenormalCount,
    Environment,
    Hotspot,
    Loaded,
    Timing,
    Waiting,
    Work,
)
from .footprint import Footprint
from .growth import Followed
from .mistakes import NO_HABITS, NO_STEP_HABITS, Habits, SlowImport, StepHabits
from .serving import Generated, Tail
from .sweeps import Sweep
from .variants import Compared

#: Kinds of measurement that run once; the others repeat.
ONE_OFFS = ("construct", "load", "save", "phase", "test")
#: What a step is called, by kind, where that is not "step".
STEP_NOUNS = {
    **dict.fromkeys(("forward", "reference", "candidate"), "call"),
    "epochs": "epoch",
    "prefill": "generation",
    "decode": "token",
    "compare": "round",
}
_T = TypeVar("_T")


def plotted(steps: Sequence[int], values: Sequence[_T], most: int) -> list[tuple[int, _T]]:
    """An even selection of a series, short enough to store."""
    return list(zip(steps, values, strict=True))[:: math.ceil(len(steps) / most) or 1]


@dataclass(frozen=True)
class Measurement:
    """What one `torchperf` method measured. A metric that was not measured is absent."""

    name: str
    metrics: Mapping[str, float]
    #: The steady times, in seconds; an even selection of them, in a long run.
    samples: tuple[float, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Evidence:
    """What one probe or source found. Each fills the fields that it knows."""

    metrics: dict[str, float] = field(default_factory=dict)
    work: Work | None = None
    timing: Timing | None = None
    #: Seconds a call that each module spent in its own code, if they were timed.
    module_times: dict[str, float] = field(default_factory=dict)
    python_calls: CallRanking | None = None
    call_sites: Calls | None = None
    #: Bytes of the checkpoint's largest parts.
    checkpoint: dict[str, int] = field(default_factory=dict)
    #: The loop has no counts, since every step held other work.
    interrupted: bool = False
    #: Its loader fetches a second batch before it hands out the first.
    reads_ahead: bool = False
    #: The class of a model whose own `__call__` hid its calls.
    hidden_model: str = ""
    #: The test evaluated on passes that had too few batches to be counted.
    short_evaluation: bool = False

    #: Seconds of the steady steps; of an even selection, in a long run.
    samples: tuple[float, ...] = ()
    tail: Tail | None = None
    generated: Generated | None = None
    compared: Compared | None = None
    #: Number and seconds of the steps that are plotted, and how many of them warmed up.
    calls: tuple[tuple[int, float], ...] = ()
    warmup_calls: int = 0
    #: The circumstances of the early steps, in total.
    early: Timing | None = None
    #: The part of `warmup` in which an accelerator may have been loading or tuning kernels.
    loading_s: float = 0.0
    #: Where the time went, by metric.
    hotspots: dict[str, tuple[Hotspot, ...]] = field(default_factory=dict)
    #: Seconds and name of the largest parts of `startup`.
    startups: tuple[tuple[float, str], ...] = ()
    imports: tuple[SlowImport, ...] = ()
    habits: Habits = NO_HABITS
    step_habits: StepHabits = NO_STEP_HABITS
    compiling: Compiling | None = None
    waiting: Waiting | None = None
    #: Seconds that a construction spent on random weights, and whether a load then replaced them.
    initializing_s: float = 0.0
    overwritten: bool = False
    loaded: Loaded | None = None
    #: Bytes of a checkpoint's storage that no tensor covers, and the views that dragged it in.
    unused_bytes: int = 0
    views: tuple[tuple[int, str], ...] = ()

    #: Peak tensor bytes by device, and bytes copied by route ("cuda:0 -> cuda:1").
    peaks: dict[str, int] = field(default_factory=dict)
    copies: dict[str, int] = field(default_factory=dict)
    footprint: Footprint | None = None
    #: The work built an autograd graph; the test ran backward at some time.
    recorded_graph: bool = False
    ran_backward: bool = False
    denormals: tuple[DenormalCount, ...] = ()
    #: The low end of `denormal_slowdown`'s spread.
    least_slowdown: float | None = None
    #: Memory and handles over this loop; and over all the test's loops, where this is the last.
    followed: Followed | None = None
    across_loops: Followed | None = None
    cuda: CudaSetup | None = None
    #: Devices in use whose allocator keeps no statistics.
    unreadable: tuple[str, ...] = ()
    sweep: Sweep | None = None


NOTHING = Evidence()
_EVIDENCE = tuple(member.name for member in fields(Evidence))
_values_of = attrgetter(*_EVIDENCE)
#: What lies behind the counts and is the same in each run. Baselines store it.
LASTING = ("work", "python_calls", "checkpoint")
_COMPARED = ("metrics", "timing", "hotspots", "module_times", "call_sites", "interrupted", *LASTING)


@dataclass(frozen=True, kw_only=True)
class Observation(Evidence):
    name: str
    #: The method that made it, or "test", "train" or "eval" in a watched test.
    kind: str
    environment: Environment

    @property
    def dry_run(self) -> Kernels | None:
        return next((k for k, name in BACKENDS.items() if name in self.environment.backends), None)

    def plus(self, *more: Evidence) -> Observation:
        """With the fields that `more` fills. Tables are united, and anything else is replaced."""
        merged: dict[str, Any] = {}
        for found in more:
            for name in () if found is NOTHING else compress(_EVIDENCE, _values_of(found)):
                value, known = getattr(found, name), merged.get(name, getattr(self, name))
                merged[name] = known | value if isinstance(value, dict) else value
        if "metrics" in merged and self.dry_run:
            merged["metrics"] = {k: v for k, v in merged["metrics"].items() if k not in ABSENT}
        return replace(self, **merged)

    def portable(self) -> Observation:
        """The part that a later run, or another process, is compared with."""
        compared = {name: getattr(self, name) for name in _COMPARED}
        return Observation(name=self.name, kind=self.kind, environment=self.environment, **compared)
