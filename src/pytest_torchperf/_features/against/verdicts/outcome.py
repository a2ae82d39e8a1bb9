"""What became of one test's comparison, and the findings that this adds to its usual run."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ...._checks.explanations import explain
from ...._checks.references.counts import EXACT
from ...._checks.references.strict import is_uncompared, strictly
from ...._model.details import Standing
from ...._model.observation import Observation
from ...._model.results import NO_PAIRS, Finding, Judged, Verdict, finding
from ...._model.topics import topic_of
from .findings import Additions


def _has_cause(found: Finding) -> bool:
    """Whether it says what rose, beside which the largest totals would only mislead."""
    return any(not topic_of(line).startswith(("switch", "context")) for line in found.body)


@dataclass(frozen=True)
class Outcome:
    measurements: dict[str, Additions] = field(default_factory=dict)
    #: What is said of a measurement that is not among them. "fail": the ref could not be run.
    verdict: Verdict = "no_baseline"
    reason: str = ""
    #: The working tree's side died or hung, as the test might in pytest's own process.
    died: bool = False
    hung: bool = False
    standing: Standing | None = None

    def counts_one_offs(self) -> bool:
        return False

    def stored(self, name: str) -> list[Observation]:
        return []

    def time_limit(self, observe: object) -> None:
        """The pairs have already run, so there is nothing to measure again for."""

    def compare(self, judged: list[Judged], *, strict: bool) -> list[Judged]:
        judged = [replace(j, details=replace(j.details, against=self.standing)) for j in judged]
        if self.verdict == "pass":
            return [each.adding(finding("time", "pass", self.reason)) for each in judged]
        if self.verdict == "fail":
            refusal = finding("time", "fail", f"not compared: {self.reason}")
            return [judged[0].adding(refusal), *judged[1:]]
        return [self._compared(each, strict) for each in judged]

    def _compared(self, own: Judged, strict: bool) -> Judged:
        seen = own.seen
        if (additions := self.measurements.get(seen.name)) is None:
            lines, time = f"time not compared: {self.reason}".split("\n"), seen.metrics.get("time")
            missing = finding("time", self.verdict, *lines, value=time, code=NO_PAIRS)
            return own.adding(strictly(missing) if strict else missing)
        # The lines that explain a count or a warm-up come from this process's inspection.
        explained = seen.metrics.keys() - {"time", "checkpoint_size"}
        findings = []
        for found in additions.findings:
            if strict and is_uncompared(found) and found.metric in EXACT:
                found = strictly(found)
            if found.verdict == "fail" and found.metric in explained and not _has_cause(found):
                why = explain(seen, found.metric)
                found = replace(found.noting(*why.lines), places=(*found.places, *why.places))
            findings.append(found)
        own = replace(own, details=replace(own.details, profile=additions.profile))
        return own.adding(*findings, changes=additions.changes, intervals=additions.intervals)


def unchanged(reference: str, commit: str) -> Outcome:
    reason = f"unchanged since {reference}: no file that the test imports or reads differs"
    return Outcome(verdict="pass", reason=reason, standing=Standing(reference, commit, "unchanged"))


def refused(reason: str) -> Outcome:
    """A fault of the set-up, which would otherwise pass every slowdown from now on."""
    return Outcome(verdict="fail", reason=reason)


def impostor(reference: str, why: str) -> Outcome:
    return refused(f"{reference}'s side is not really {reference}: {why}")


def dropped(reference: str, side: int, what: str) -> Outcome:
    """`what` happened to the test in one side; the reference's is side 0."""
    if side:
        return Outcome(verdict="inconclusive", reason=f"the working tree's side {what}")
    return Outcome(reason=f"{reference}'s side {what}")
