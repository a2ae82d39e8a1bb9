"""Judged results, in the shape that `results.json` has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, get_args

from .evidence import Work
from .footprint import Footprint
from .metrics import METRICS
from .observation import Observation, plotted
from .serving import histogram
from .topics import topic_of, with_topic
from .traces import Trace
from .variants import Compared, differences

Verdict = Literal["fail", "inconclusive", "note", "pass", "not_comparable", "no_baseline"]
#: The one order of verdicts: of several, the first speaks for all.
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
Scope = Literal["module", "operator", "function"]
#: What a finding is about when that is no metric: the test as a whole, or a fault of the plugin's.
MEASURED, INTERNAL_ERROR = "measured", "internal_error"
#: Reasons: the time of a baseline was judged; the test could not be run against a git ref.
SAVED_TIME, NO_PAIRS = "saved_time", "no_pairs"
#: Calls that were counted on another version of Python, as in the other jobs of a CI matrix.
OTHER_PYTHON = "other_python"
#: A baseline lacks a count through no fault of the test, as one of an earlier release does.
ADDABLE = "addable"
#: A known mistake, which only one of the measurements that saw it tells of.
MISTAKE = "mistake"
#: Notes on what a baseline has accepted, and on what this run accepts.
KNOWN, WAIVED, NOW_KNOWN, NOW_WAIVED = "known", "waived", "now_known", "now_waived"
ACCEPTED = (KNOWN, WAIVED, NOW_KNOWN, NOW_WAIVED)
#: A fault that another measurement of the test reports; a count that fell past its tolerance.
REPEATED, GAIN = "repeated", "gain"
_MEMORY_POINTS = 120


@dataclass(frozen=True)
class StoredFinding:
    metric: str
    verdict: Verdict
    value: float | None
    limit: float | None
    unit: str
    message: str
    code: str = ""
    places: tuple[str, ...] = ()
    blamed: str = ""
    before: float | None = None
    accept: str = ""
    topics: tuple[str, ...] = ()


@dataclass(frozen=True)
class Finding:
    STORED: ClassVar = StoredFinding

    metric: str
    verdict: Verdict
    value: float | None
    limit: float | None
    unit: str
    headline: str
    causes: tuple[str, ...] = ()
    cure: str = ""
    remarks: tuple[str, ...] = ()
    #: A code, where the metric and the verdict do not tell one kind of finding from another.
    code: str = ""
    #: What is to blame; the same in each measurement that saw one fault.
    culprit: str = ""
    #: The source lines that it blames, as "file.py:12".
    places: tuple[str, ...] = ()
    #: The first of them that is the user's, as a path from the root directory: "src/net.py:12".
    blamed: str = ""
    #: Where it differs from a baseline or a ref: the value there, and the line that says how to
    #: accept this one. A test's findings that have such a line are told as one story.
    before: float | None = None
    accept: str = ""

    @property
    def body(self) -> list[str]:
        return [*self.causes, *filter(None, [self.cure]), *self.remarks]

    @property
    def lines(self) -> list[str]:
        return [self.headline, *self.body, *filter(None, [self.accept])]

    @property
    def message(self) -> str:
        return "\n".join(self.lines)

    def noting(self, *remarks: str) -> Finding:
        return replace(self, remarks=(*self.remarks, *remarks))

    def stored(self) -> StoredFinding:
        figures = (self.metric, self.verdict, self.value, self.limit, self.unit)
        rest = (self.code, self.places, self.blamed, self.before, self.accept)
        # A failure against a ref gets its `accept` only after it has travelled.
        told = self.accept or (self.verdict == "fail" and self.before is not None)
        topics = tuple(map(topic_of, self.body)) if told else ()
        return StoredFinding(*figures, self.message, *rest, topics)

    @classmethod
    def restored(cls, stored: StoredFinding) -> Finding:
        headline, *causes = stored.message.removesuffix(f"\n{stored.accept}").split("\n")
        if len(stored.topics) == len(causes):
            causes = list(map(with_topic, causes, stored.topics))
        figures = (stored.metric, stored.verdict, stored.value, stored.limit, stored.unit)
        found = cls(*figures, headline, tuple(causes), code=stored.code, places=stored.places)
        return replace(found, blamed=stored.blamed, before=stored.before, accept=stored.accept)


def finding(
    metric: str,
    verdict: Verdict,
    headline: str,
    *causes: str,
    cure: str = "",
    value: float | None = None,
    limit: float | None = None,
    code: str = "",
) -> Finding:
    unit = METRICS[metric].unit if metric in METRICS else "count"
    return Finding(metric, verdict, value, limit, unit, headline, causes, cure, code=code)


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
        return f"{self.name} ({self.layer})" if self.layer else self.name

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
    """What reports plot and tabulate beside the metrics. Long series are thinned."""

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


@dataclass(frozen=True)
class MeasurementResult:
    name: str
    metrics: dict[str, float]
    findings: list[Finding]
    #: The method that made it, or "test", "train" or "eval" in a watched test.
    kind: str = ""
    details: Details = field(default_factory=Details)


@dataclass(frozen=True)
class TestResult:
    __test__ = False

    id: str
    #: pytest's word: "passed", "failed", "skipped", "error", "xfailed" or "xpassed".
    outcome: str
    measurements: list[MeasurementResult]
    #: The test's file, relative to the root directory and with forward slashes; its first line.
    path: str = ""
    line: int = 0
    #: pytest's words for an outcome that is not the gate's: the test's own error, or a skip's.
    reason: str = ""
    #: After a merge, the results that it came from.
    shard: str = ""


@dataclass(frozen=True)
class Judged:
    """An observation with its findings, on its way to becoming a result."""

    seen: Observation
    findings: tuple[Finding, ...] = ()
    details: Details = field(default_factory=Details)

    def adding(
        self, *findings: Finding, changes: Sequence[Change] = (), intervals: Sequence[Interval] = ()
    ) -> Judged:
        own, changes = self.details, [each.within(self.seen.work) for each in changes]
        own = replace(own, changes=[*own.changes, *changes], intervals=[*own.intervals, *intervals])
        return Judged(self.seen, (*self.findings, *findings), own)

    def result(self) -> MeasurementResult:
        seen, findings = self.seen, list(self.findings)
        return MeasurementResult(seen.name, seen.metrics, findings, seen.kind, self.details)
