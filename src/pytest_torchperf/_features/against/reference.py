"""Lands a comparison's findings on its test, when that runs in the usual way."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ..._checks.references.counts import EXACT
from ..._model.codec import decode
from ..._model.results import Finding, finding
from ..._session.extension import Extension, Measured
from ..._session.roles import CRASHES, HANGS
from .verdicts.findings import Additions, Outcome

OUTCOME = pytest.StashKey[Outcome]()


def adopt(item: pytest.Item, encoded: object) -> None:
    outcome = item.stash[OUTCOME] = decode(Outcome, encoded)
    if outcome.died:
        item.stash[CRASHES] = True
    if outcome.hung:
        item.stash[HANGS] = outcome.reason


def _strictly(found: Finding) -> Finding:
    headline, *rest = found.message.splitlines()
    message = "\n".join([f"{headline} (--torchperf-strict)", *rest])
    return replace(found, verdict="fail", message=message)


class Reviewer(Extension):
    def review(self, measured: Measured) -> None:
        outcome = measured.item.stash.get(OUTCOME, None)
        if outcome is None or not measured.body_passed:
            return
        if outcome.verdict == "fail":
            for record in measured.records[:1]:
                record.findings.append(finding("time", "fail", f"not compared: {outcome.reason}"))
            return
        strict = measured.item.config.getoption("torchperf_strict")
        for record in measured.records:
            judged = outcome.measurements.get(record.name)
            if judged is None:
                text = f"time not compared: {outcome.reason}"
                missing = finding("time", outcome.verdict, text, value=record.metrics.get("time"))
                judged = Additions([_strictly(missing) if strict else missing])
            for found in judged.findings:
                uncompared = found.verdict in ("no_baseline", "not_comparable")
                if strict and uncompared and found.metric in EXACT:
                    found = _strictly(found)
                # The lines that explain a count or a warm-up come from this process's inspection.
                if found.verdict == "fail" and found.metric not in ("time", "checkpoint_size"):
                    causes = record.causes.get(found.metric, [])
                    found = replace(found, message="\n".join([found.message, *causes]))
                record.findings.append(found)
            record.details.changes += judged.changes
            record.details.intervals += judged.intervals
