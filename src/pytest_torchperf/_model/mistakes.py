"""Evidence of known mistakes. Whether one cost enough to earn a note is for the checks to say."""

from __future__ import annotations

from dataclasses import dataclass

#: The user's line as "file.py:12"; then the library's line under it, if there is one.
Origin = tuple[str, ...]


@dataclass(frozen=True)
class ForcedCollections:
    origin: Origin
    calls: int
    seconds: float
    #: The steps in which they were looked for, and the time of those.
    steps: int
    steps_s: float


@dataclass(frozen=True)
class UnusedGradients:
    #: Bytes by parameter, the largest first.
    parameters: tuple[tuple[str, int], ...]
    #: Of the optimizer's step.
    origin: Origin


@dataclass(frozen=True)
class KeptCheckpoint:
    size: int
    #: Of `load_state_dict`.
    origin: Origin
    #: The variable that leads to it, and where that is.
    holder: str
    scope: str


@dataclass(frozen=True)
class Decoding:
    """A model was called on a sequence that gained one position each time."""

    model: str
    origin: Origin
    #: At the last call that was counted.
    length: int
    flops: float
    #: What each further position added to a call.
    gain: float


@dataclass(frozen=True)
class Accumulation:
    """Several backward passes before one optimizer step, in a process group."""

    passes: int
    gradient_bytes: int
    origin: Origin


@dataclass(frozen=True)
class AnomalyMode:
    #: Where it was switched on, if this test did that; and where backward was called.
    origin: Origin
    backward: Origin
    passes: int
    #: The autograd nodes of one pass, and the time that it takes to record a stack for each.
    nodes: int
    seconds: float


@dataclass(frozen=True)
class IdleCompile:
    """torch.compile was called, and nothing that it returned was."""

    target: str
    origin: Origin


@dataclass(frozen=True)
class SlowImport:
    name: str
    origin: Origin
    seconds: float
    #: Seconds in the own code of each package, or module of its own package; the slowest first.
    parts: tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class Habits:
    """What a test did, in whichever of its measurements."""

    gradients: UnusedGradients | None = None
    checkpoint: KeptCheckpoint | None = None
    accumulation: Accumulation | None = None
    anomaly: AnomalyMode | None = None
    idle_compile: IdleCompile | None = None
    #: Where each number of threads was set.
    threads: tuple[tuple[int, Origin], ...] = ()

    def __bool__(self) -> bool:
        """Evidence that is false is not filled in, and replaces none."""
        return self is not NO_HABITS


@dataclass(frozen=True)
class StepHabits:
    """What the steps of one measurement did."""

    collections: ForcedCollections | None = None
    decoding: Decoding | None = None
    #: Backward passes in a step.
    passes: float = 0.0
    #: Whether steps ran after a call of torch.compile, and while a checkpoint was kept.
    after_compile: bool = False
    after_load: bool = False

    def __bool__(self) -> bool:
        return self is not NO_STEP_HABITS


NO_HABITS, NO_STEP_HABITS = Habits(), StepHabits()


@dataclass(frozen=True)
class Loader:
    """How a DataLoader is set up."""

    workers: int
    persistent: bool
    #: A later pass came from another loader.
    rebuilt: bool
    #: Its Dataset is an iterable, which each worker would run through whole.
    streams: bool
    #: The rows that it fetches one by one for a batch and stacks in torch's own way, or else 0.
    rows: int
    #: Its Dataset has a tensor or an array with all the rows; it does nothing but index them.
    in_memory: bool
    only_indexes: bool
