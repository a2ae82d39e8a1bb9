"""A measurement while its test runs, and the view of it that users get."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from .evidence import DenormalCount, Environment, Growth, Recompiled, Snapshot, Timing, Work
from .results import Details, Finding, MeasurementResult

#: Kinds of measurement that run once; the others repeat.
ONE_OFFS = ("construct", "load", "phase", "test")


@dataclass(frozen=True)
class Measurement:
    """What one `torchperf` method measured. A metric that was not measured is absent."""

    name: str
    metrics: Mapping[str, float]


@dataclass
class Record:
    name: str
    kind: str
    metrics: dict[str, float] = field(default_factory=dict)
    timing: Timing | None = None
    work: Work | None = None
    #: Seconds of the steady calls or steps; of an even selection, in a long run.
    samples: list[float] = field(default_factory=list)
    module_times: dict[str, float] = field(default_factory=dict)
    #: Bytes of the checkpoint's largest parts.
    checkpoint: dict[str, int] = field(default_factory=dict)
    #: The circumstances of the early calls, in total.
    early: Timing | None = None
    #: The part of `warmup` in which an accelerator may have been loading or tuning kernels.
    loading_s: float = 0.0
    growth: dict[str, Growth] = field(default_factory=dict)
    denormals: list[DenormalCount] = field(default_factory=list)
    #: The low end of `denormal_slowdown`'s spread.
    least_slowdown: float | None = None
    recompiled: list[Recompiled] = field(default_factory=list)
    #: By metric, lines that explain it. They are shown if it fails or earns a note.
    causes: dict[str, list[str]] = field(default_factory=dict)
    #: By metric, what is to blame; the same in each measurement that saw one fault.
    culprits: dict[str, str] = field(default_factory=dict)
    #: The work built an autograd graph.
    recorded_graph: bool = False
    #: Metrics whose findings the workload has written itself; the general checks leave them.
    settled: set[str] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)
    details: Details = field(default_factory=Details)
    environment: Environment | None = None

    def snapshot(self) -> Snapshot | None:
        if self.environment is None:
            return None
        metrics = dict(self.metrics)
        return Snapshot(
            self.kind,
            metrics,
            self.environment,
            self.work,
            self.timing,
            self.module_times,
            self.checkpoint,
        )

    def result(self) -> MeasurementResult:
        return MeasurementResult(self.name, self.metrics, self.findings, self.kind, self.details)
