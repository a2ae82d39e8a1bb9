"""Judged results, in the shape that `results.json` has."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .metrics import METRICS

Verdict = Literal["pass", "fail", "note", "inconclusive", "no_baseline", "not_comparable"]


@dataclass(frozen=True)
class Finding:
    metric: str
    verdict: Verdict
    value: float | None
    limit: float | None
    unit: str
    #: A headline, then the cause and the cure on lines of their own.
    message: str


#: What a finding is about when that is no metric: the test as a whole, or a fault of the plugin's.
MEASURED, INTERNAL_ERROR = "measured", "internal_error"


def finding(
    metric: str,
    verdict: Verdict,
    *lines: str,
    value: float | None = None,
    limit: float | None = None,
    unit: str | None = None,
) -> Finding:
    return Finding(metric, verdict, value, limit, unit or METRICS[metric].unit, "\n".join(lines))


@dataclass(frozen=True)
class Change:
    """How much of a metric's difference from its reference lies in one module or operator."""

    metric: str
    scope: Literal["module", "operator"]
    name: str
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


@dataclass(frozen=True)
class SizeResult:
    """One size of a sweep."""

    size: tuple[int, ...]
    metrics: dict[str, float]
    error: str | None = None
    predicted: bool = False


@dataclass
class Details:
    """What reports plot and tabulate beside the metrics. Long series are thinned."""

    #: Call or step number, from 1, and its seconds.
    calls: list[tuple[int, float]] = field(default_factory=list)
    #: How many of the first calls count as warm-up.
    warmup_calls: int = 0
    #: Step and bytes gained, by "heap", "resident", "workers" or a device's name.
    memory: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    #: Steps at which a later pass over the data began.
    epochs: list[int] = field(default_factory=list)
    #: Denormal share by layer, in each of "weights", "activations" and "optimizer state".
    denormals: dict[str, dict[str, float]] = field(default_factory=dict)
    #: Peak tensor bytes by device, and bytes copied by route ("cuda:0 -> cuda:1").
    device_peaks: dict[str, int] = field(default_factory=dict)
    device_copies: dict[str, int] = field(default_factory=dict)
    sizes: list[SizeResult] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    intervals: list[Interval] = field(default_factory=list)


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


def describe(measurement: str, found: Finding) -> str:
    """A finding as a failure or a report prints it."""
    headline, *rest = found.message.splitlines() or [""]
    return "\n".join([f"{measurement}: {headline}", *(f"  {line}" for line in rest)])
