"""What the probes saw: plain data, from which the checks reach their verdicts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Disturbance:
    """Something that slowed a device, and the most that it can have multiplied a time by."""

    what: str
    slowdown: float
    #: Other processes did it, as opposed to the card's own throttling.
    shared: bool = False


@dataclass(frozen=True)
class Timing:
    """The circumstances of a `time`. Seconds and faults are per call or step."""

    samples: int
    fastest_s: float
    mean_s: float
    #: Processor time of the measuring thread.
    cpu_s: float
    #: Time that this process's threads were ready to run but kept off a processor.
    stalled_s: float
    page_faults: float
    threads: int
    #: How long the repeated work ran in all. Only some of its calls or steps may be samples.
    span_s: float = 0.0
    #: A small fixed task timed alongside, which shows how fast the machine itself was.
    yardstick_s: float | None = None
    #: Time in the plugin's inspection was subtracted, so the figure is an upper estimate.
    inspected: bool = False
    #: How much of the figure the inspection may still account for.
    inspection_s: float = 0.0
    #: Coverage or a debugger ran during the timing, and up to this much is its doing.
    tracer: str | None = None
    tracer_s: float = 0.0
    disturbances: tuple[Disturbance, ...] = ()


@dataclass(frozen=True)
class Cost:
    """One module's or operator's own part of each count. `peak_memory`: its bytes at the peak."""

    ops: float = 0
    flops: float = 0
    allocated: float = 0
    peak_memory: float = 0


@dataclass(frozen=True)
class Work:
    """What lies behind the counts of one steady call or step."""

    #: By dotted path in the model; the root's class name for its own work, "" outside any module.
    modules: dict[str, Cost] = field(default_factory=dict)
    operators: dict[str, Cost] = field(default_factory=dict)
    #: Reads of tensor values, by "file.py:12: source text".
    syncs: dict[str, float] = field(default_factory=dict)
    #: Shapes of the inputs, one entry for each distinct set among the inspected calls.
    inputs: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    #: "grad", "no_grad" or "inference_mode", as most operators ran.
    grad_mode: str = ""
    #: Heavy operators that have no FLOP formula.
    uncounted: tuple[str, ...] = ()
    #: Inspected calls on inputs of one shape did different amounts of work, and it may be chance.
    varies: bool = False
    #: The counts of each inspected step, where they differ.
    steps: tuple[Cost, ...] = ()
    #: How the inputs grow at each step, as "[., +1]", where they do so evenly.
    lengthening: str = ""
    #: Bytes of tensors made on the meta device, which no count of memory holds.
    meta_bytes: int = 0
    autocast: bool = False
    #: How tensor values steered the code, by "file.py: source text". Where two runs share a key
    #: but not its value, the data took another path and a difference in counts may be chance.
    decisions: dict[str, str] = field(default_factory=dict)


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


@dataclass(frozen=True)
class Growth:
    """What one growth metric did, and what its rule makes of that."""

    verdict: Literal["pass", "fail", "note", "inconclusive"]
    #: Per step. The judged value differs for a limit per epoch or in total.
    rate: float = 0.0
    value: float = 0.0
    steps: int = 0
    #: The series that grew, or "graph".
    source: str = ""
    #: The rule that was broken, or why no verdict was reached.
    reason: str = ""
    #: More steps could change the verdict.
    open: bool = False
    #: It fails only if an owner is found that holds more than one pass made.
    doubtful: bool = False
    #: It fails only because as much memory is in use when the test ends.
    at_end: bool = False
    #: It lies in address space that was reserved earlier, so a tensor may only be filling up.
    in_reserve: bool = False


Group = Literal["weights", "activations", "optimizer state"]


@dataclass(frozen=True)
class DenormalCount:
    """Denormals in one group of values."""

    group: Group
    share: float
    #: Name, denormal values and all values, for the tensors or layers that have any; most first.
    places: tuple[tuple[str, int, int], ...] = ()
    #: Why they cost nothing here, if so: "on a GPU", "every thread flushes them".
    harmless: str | None = None
    #: The last step at which the group was clean, and the first at which it was not.
    appeared: tuple[int, int] | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Recompiled:
    """A function that torch.compile compiled more than once."""

    function: str
    times: int
    #: The guard that failed most often, and how often.
    guard: str
    guard_failures: int
    hit_limit: bool


@dataclass(frozen=True)
class Environment:
    """Where a measurement ran."""

    torch: str
    python: str
    system: str
    architecture: str
    processor: str
    cores: int
    #: The enabled libraries that change which operators run, such as "mkldnn" and "cudnn".
    backends: tuple[str, ...]
    #: Names of the accelerators in use, and their drivers' settings.
    accelerators: dict[str, str] = field(default_factory=dict)
    #: Versions of imported libraries that build or train models.
    packages: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    """The part of a measurement that a later run, or another process, is compared with."""

    kind: str
    metrics: dict[str, float]
    environment: Environment
    work: Work | None = None
    timing: Timing | None = None
    #: Seconds a call that each module spent in its own code, if they were timed.
    module_times: dict[str, float] = field(default_factory=dict)
    #: Bytes of the checkpoint's largest parts.
    checkpoint: dict[str, int] = field(default_factory=dict)
