"""What the probes saw: plain data, from which the checks reach their verdicts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .mistakes import Loader


def with_layer(module: str, layer: str) -> str:
    """A number says little, so it reads as "2 (Linear)"."""
    return f"{module} ({layer})" if layer else module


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
    #: Two small fixed tasks timed alongside, which show how fast the machine itself was.
    yardstick_s: float | None = None
    sorting_s: float | None = None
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
    model_memory: float = 0
    hidden_syncs: float = 0
    collectives: float = 0
    collective_bytes: float = 0


@dataclass(frozen=True)
class Line:
    """A line of the user's, as "file.py:12" and its text; and the library's line under it."""

    place: str
    text: str
    library_place: str = ""
    library_text: str = ""
    #: Its backward is included.
    operators: dict[str, Cost] = field(default_factory=dict)


@dataclass(frozen=True)
class Work:
    """What lies behind the counts of one steady call or step."""

    #: By dotted path in the model; the root's class name for its own work, "" outside any module.
    modules: dict[str, Cost] = field(default_factory=dict)
    operators: dict[str, Cost] = field(default_factory=dict)
    lines: tuple[Line, ...] = ()
    #: What a baseline has in place of `lines`: their counts, by a digest of their text.
    marks: dict[str, tuple[float, ...]] = field(default_factory=dict)
    #: The bytes of `total_memory`, by kind.
    memory: dict[str, int] = field(default_factory=dict)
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
    #: How the work was set up, as {"checkpointing": "on"}. What does not apply is absent.
    switches: dict[str, str] = field(default_factory=dict)
    #: How tensor values steered the code, by "file.py: source text". Where two runs share a key
    #: but not its value, the data took another path and a difference in counts may be chance.
    decisions: dict[str, str] = field(default_factory=dict)
    #: The class of each module whose path ends in a number, as in a Sequential.
    layers: dict[str, str] = field(default_factory=dict)

    def named(self, path: str) -> str:
        return with_layer(f"`{path}`", self.layers.get(path, ""))

    @staticmethod
    def place_of(read: str) -> str:
        """The file and line of a key of `syncs`."""
        return read.partition(": ")[0]


Group = Literal["weights", "activations", "optimizer state"]


@dataclass(frozen=True)
class DenormalCount:
    """Denormals in one group of values."""

    group: Group
    share: float
    #: Name, denormal values and all values, for the tensors or layers that have any; most first.
    places: tuple[tuple[str, int, int], ...] = ()
    #: Why they cost nothing here, if so.
    harmless: Literal["on a GPU", "flushed", "never called"] | None = None
    #: The last step at which the group was clean, and the first at which it was not.
    appeared: tuple[int, int] | None = None
    #: The weight decay under which they appeared.
    decay: float = 0.0


@dataclass(frozen=True)
class Recompiled:
    """A function that torch.compile compiled more than once."""

    function: str
    place: str
    times: int
    #: The guard that failed most often, and how often.
    guard: str
    guard_failures: int
    hit_limit: bool


@dataclass(frozen=True)
class Compiling:
    #: Each graph break's place and description.
    breaks: tuple[tuple[str, str], ...]
    #: The function whose guard failed most often comes first.
    recompiled: tuple[Recompiled, ...]


@dataclass(frozen=True)
class Hotspot:
    seconds: float
    #: Name and "file.py:12" of the user's innermost function, then of its nearest callers.
    path: tuple[tuple[str, str], ...]
    #: The text of that function's line, and the library's function that ran under it.
    source: str = ""
    library: tuple[str, str] | None = None
    #: About how many samples fell on it.
    samples: float = 0


@dataclass(frozen=True)
class Waiting:
    """How a loop got its batches."""

    steps: int
    in_workers: bool
    #: Seconds that each new start of the loader's workers took.
    restarts: tuple[float, ...]
    loader: Loader | None = None


@dataclass(frozen=True)
class Loaded:
    """A checkpoint whose names were not the model's: how they were changed, or else one of each."""

    renamed: str = ""
    own_name: str = ""
    saved_name: str | None = None


#: How a card gets its kernels from this build of torch.
Support = Literal["binary", "compiled", "none"]


@dataclass(frozen=True)
class Card:
    name: str
    #: As "sm_86".
    architecture: str
    support: Support


@dataclass(frozen=True)
class CudaSetup:
    cards: tuple[Card, ...]
    torch: str
    built_for: tuple[str, ...]
    #: The driver's environment variables, and where it keeps the kernels that it compiles.
    variables: dict[str, str]
    cache: str
    cudnn_enabled: bool
    cudnn_benchmark: bool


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


def architecture(name: str, *, in_baseline: bool = False) -> str:
    """One word for each, whatever the system calls it. Baselines spell Arm's as macOS does."""
    name, arm = name.lower(), "arm64" if in_baseline else "aarch64"
    return {"amd64": "x86_64", "x64": "x86_64", "arm64": arm, "aarch64": arm}.get(name, name)
