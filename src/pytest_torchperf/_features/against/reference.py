"""Lands a comparison's findings on its test, when that runs in the usual way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import pytest

from ..._checks.explanations import explain
from ..._checks.references.counts import EXACT
from ..._model.codec import decode
from ..._model.observation import Observation
from ..._model.results import NO_PAIRS, Finding, Judged, finding
from ..._session.roles import CRASHES, HANGS
from .verdicts.findings import Outcome

OUTCOME = pytest.StashKey[Outcome]()


def adopt(item: pytest.Item, encoded: object) -> None:
    outcome = item.stash[OUTCOME] = decode(Outcome, encoded)
    if outcome.died:
        item.stash[CRASHES] = True
    if outcome.hung:
        item.stash[HANGS] = outcome.reason


def _strictly(found: Finding) -> Finding:
    return replace(found, verdict="fail", headline=f"{found.headline} (--torchperf-strict)")


@dataclass(frozen=True)
class Paired:
    """A test's reference, when the pairs of processes have already run."""

    outcome: Outcome

    def time_limit(self, observe: Callable[[], Observation]) -> None:
        return None

    def compare(self, judged: list[Judged], *, strict: bool) -> list[Judged]:
        if self.outcome.verdict == "fail":
            refusal = finding("time", "fail", f"not compared: {self.outcome.reason}")
            return [judged[0].adding(refusal), *judged[1:]]
        return [self._compared(each, strict) for each in judged]

    def _compared(self, own: Judged, strict: bool) -> Judged:
        outcome, seen = self.outcome, own.seen
        if (additions := outcome.measurements.get(seen.name)) is None:
            headline, *causes = f"time not compared: {outcome.reason}".split("\n")
            missing = finding(
                "time",
                outcome.verdict,
                headline,
                *causes,
                value=seen.metrics.get("time"),
                reason=NO_PAIRS,
            )
            return own.adding(_strictly(missing) if strict else missing)
        findings = []
        for found in additions.findings:
            uncompared = found.verdict in ("no_baseline", "not_comparable")
            if strict and uncompared and found.metric in EXACT:
                found = _strictly(found)
            # The lines that explain a count or a warm-up come from this process's inspection.
            if found.verdict == "fail" and found.metric in seen.metrics.keys() - {
                "time",
                "checkpoint_size",
            }:
                why = explain(seen, found.metric)
                found = replace(found.noting(*why.lines), places=(*found.places, *why.places))
            findings.append(found)
        return own.adding(*findings, changes=additions.changes, intervals=additions.intervals)


class PairedReferences:
    def pytest_torchperf_reference(self, item: pytest.Item) -> Paired | None:
        return Paired(item.stash[OUTCOME]) if OUTCOME in item.stash else None
