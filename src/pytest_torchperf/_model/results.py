"""Judged results, in the shape that `results.json` has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, get_args

from .details import Change, Details, Interval
from .metrics import METRICS
from .observation import Observation
from .topics import topic_of, with_topic

Verdict = Literal["fail", "inconclusive", "note", "pass", "not_comparable", "no_baseline"]
#: The one order of verdicts: of several, the first speaks for all.
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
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
    before: float | None = None,
) -> Finding:
    unit = METRICS[metric].unit if metric in METRICS else "count"
    return Finding(
        metric, verdict, value, limit, unit, headline, causes, cure, code=code, before=before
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
