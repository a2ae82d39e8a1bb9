"""What reports plot and tabulate beside the findings, as `results.json` has it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from .evidence import Work, with_layer
from .footprint import Footprint
from .observation import Observation, plotted
from .serving import histogram
from .traces import Trace
from .variants import Compared, differences

Scope = Literal["module", "operator", "function"]
_MEMORY_POINTS = 120


@dataclass(frozen=True)
class Change:
    """How much of a metric's difference from its reference lies in one module or operator."""

    metric: str
    scope: Scope
    name: str
    before: float
    after: float
    #: A module's class, where its name ends in a number.
    layer: str = ""

    @property
    def label(self) -> str:
        return with_layer(self.name, self.layer)

    def within(self, work: Work | None) -> Change:
        return replace(self, layer=work.layers.get(self.name, "")) if work else self


@dataclass(frozen=True)
class LineTime:
    """Seconds of a call or step in one source line and what it calls, at a git ref and now."""

    function: str
    place: str
    source: str
    before: float
    after: float


@dataclass(frozen=True)
class Interval:
    """A paired comparison. Figures are relative changes: 0.06 is 6% slower."""

    metric: str
    estimate: float
    low: float
    high: float
    pairs: int


#: "new" ran today's test on the ref's code. The last two were not compared.
RefStatus = Literal["compared", "renamed", "new", "unchanged", "failed_on_ref", "not_compared"]


@dataclass(frozen=True)
class Standing:
    """Whether and how a test was compared with a git ref."""

    ref: str
    commit: str
    status: RefStatus
    #: Why it was not compared; or, if it was renamed, its file at the ref.
    detail: str = ""
    #: The ref's own interpreter, if it had one, and what differs, as "torch 2.12.0 -> 2.13.0".
    python: str = ""
    versions: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Variants:
    """Of a `compare`: the names of its two measurements, and the interval of `speedup`."""

    reference: str
    candidate: str
    rounds: int
    interval: tuple[float, float] | None = None
    #: Each one's median over those rounds. Its own `time` also holds rounds that waited.
    seconds: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def of(cls, seen: Compared) -> Variants:
        old, new = seen.reference, seen.candidate
        return cls(old.name, new.name, seen.rounds, seen.interval, (old.time_s, new.time_s))


@dataclass(frozen=True)
class SizeResult:
    """One size of a sweep."""

    size: tuple[int, ...]
    metrics: dict[str, float]
    error: str | None = None
    predicted: bool = False


@dataclass(frozen=True)
class Details:
    """Long series are thinned."""

    #: Call or step number, from 1, and its seconds.
    calls: list[tuple[int, float]] = field(default_factory=list)
    #: How many of the first calls count as warm-up.
    warmup_calls: int = 0
    #: The steady times in bins: from and to in seconds, and how many. Empty bins are left out.
    distribution: list[tuple[float, float, int]] = field(default_factory=list)
    #: In `decode`: a token's number in the generation, and its median seconds.
    tokens: list[tuple[int, float]] = field(default_factory=list)
    #: In `compare`, where `changes` lead from the reference to the candidate.
    variants: Variants | None = None
    #: Step and bytes gained, by "heap", "resident", "workers" or a device's name.
    memory: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    #: Steps at which a later pass over the data began.
    epochs: list[int] = field(default_factory=list)
    #: Denormal share by layer, in each of "weights", "activations" and "optimizer state".
    denormals: dict[str, dict[str, float]] = field(default_factory=dict)
    #: Peak tensor bytes by device, and bytes copied by route ("cuda:0 -> cuda:1").
    device_peaks: dict[str, int] = field(default_factory=dict)
    device_copies: dict[str, int] = field(default_factory=dict)
    #: What `total_memory` is made of.
    footprint: Footprint | None = None
    #: Set if the figures are a dry run's predictions: "native" or "cuda".
    dry_run: str | None = None
    sizes: list[SizeResult] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    intervals: list[Interval] = field(default_factory=list)
    #: The same in all of a test's measurements.
    against: Standing | None = None
    #: Of a time that failed against a git ref; the line that gained most comes first.
    profile: list[LineTime] = field(default_factory=list)
    #: With `--torchperf-profile`: the ref's, if it ran the test, and then the working tree's.
    traces: list[Trace] = field(default_factory=list)

    @classmethod
    def of(cls, seen: Observation) -> Details:
        levels, memory, sizes = seen.followed.levels if seen.followed else None, {}, []
        for name, series in (levels.host | levels.devices if levels else {}).items():
            if name not in ("mapped", "objects") and len(series.steps) > 1:
                gains = [value - series.values[0] for value in series.values]
                memory[name] = plotted(series.steps, gains, _MEMORY_POINTS)
        for each in seen.sweep.outcomes if seen.sweep else ():
            error = str(each.fault) if each.fault else None
            metrics = each.metrics if each.works else {}
            sizes.append(SizeResult(each.size.dims, metrics, error, each.predicted))
        return cls(
            calls=list(seen.calls),
            warmup_calls=seen.warmup_calls,
            distribution=histogram(seen.samples),
            tokens=list(seen.generated.seconds if seen.generated else ()),
            variants=Variants.of(seen.compared) if seen.compared else None,
            changes=[Change(*each).within(both.candidate.work) for each in differences(both)]
            if (both := seen.compared)
            else [],
            memory=memory,
            epochs=list(levels.passes[1:]) if levels else [],
            denormals={c.group: {at: n / of for at, n, of in c.places} for c in seen.denormals},
            device_peaks=seen.peaks,
            device_copies=seen.copies,
            footprint=seen.footprint,
            dry_run=seen.dry_run,
            sizes=sizes,
        )
