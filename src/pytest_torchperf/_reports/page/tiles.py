"""A measurement's tiles: each shows the value that was judged, beside its own limit."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ..._model.metrics import METRICS, badness
from ..._model.results import (
    KNOWN,
    NOW_KNOWN,
    NOW_WAIVED,
    WAIVED,
    Finding,
    MeasurementResult,
    Verdict,
)
from .. import text, triage

_ACCEPTED = {KNOWN: "known", NOW_KNOWN: "known", WAIVED: "waived", NOW_WAIVED: "waived"}


@dataclass(frozen=True)
class Tile:
    metric: str
    value: float
    #: The value with its unit.
    shown: str
    verdict: Verdict | None
    predicted: bool
    #: The lines under the value.
    remarks: list[str]


def label(found: Finding) -> str:
    """A finding's verdict in words, or the exception by which it passes."""
    return _ACCEPTED.get(found.code, found.verdict.replace("_", " "))


def _deciding(
    measurement: MeasurementResult, own: list[Finding], verdict: Verdict | None
) -> Finding | None:
    """Of one metric's findings, the one whose value stands behind the tile's colour."""

    def has_figure(found: Finding) -> bool:
        if found.value is None or not math.isfinite(found.value):
            return False
        # A note may give the size of something else, such as one import's part of `startup`.
        judged = found.limit is not None or found.verdict != "note" or found.code in _ACCEPTED
        return judged or bool(triage.size_with(measurement, found.metric, found.value))

    def rank(found: Finding) -> tuple[bool, float, float]:
        has_limit = found.limit is not None
        over = triage.excess(found) if has_limit and found.value else 0.0
        return has_limit, over, badness(found.metric, found.value or 0)

    # A note that has no figure hides no limit that was met.
    for wanted in (verdict, "pass") if verdict == "note" else (verdict,):
        if having := [found for found in own if found.verdict == wanted and has_figure(found)]:
            return max(having, key=rank)
    return None


def _limit(found: Finding, value: float) -> str:
    """Left out where something else decided, as when growth is excused or one step rose."""
    if found.limit is None or not (shown := text.in_unit_of(found, found.limit)):
        return ""
    over = badness(found.metric, value) > badness(found.metric, found.limit)
    if found.verdict == ("pass" if over else "fail"):
        return ""
    return f"{text.limit_word(found.metric)} {shown}"


def _tile(
    measurement: MeasurementResult, metric: str, measured: float | None, own: list[Finding]
) -> Tile | None:
    verdict, details = triage.verdict(own) if own else None, measurement.details
    found = _deciding(measurement, own, verdict) if own else None
    value = found.value if found else measured
    if value is None:
        return None
    usual, remarks = text.show(metric, measured), []
    shown = usual if value == measured else text.show(metric, value)
    size = triage.size_with(measurement, metric, value) if details.sizes else None
    predicted = bool(details.dry_run or (size and size.predicted))
    where = f"at size {text.size_label(size)}" if size else ""
    if found:
        if metric in METRICS and found.unit != METRICS[metric].unit:
            shown = text.in_unit_of(found, value)
        remarks.append(_limit(found, value))
        if found.before not in (None, value):
            remarks.append(f"was {text.in_unit_of(found, found.before)}")
        if found.code in _ACCEPTED:
            remarks.append(label(found))
        if usual not in ("", shown):
            paired = any(each.metric == metric for each in details.intervals)
            remarks.append(f"{usual} {'when run alone' if paired else 'measured'}")
    remarks.insert(0, f"{'predicted' * predicted} {where}".strip())
    return Tile(metric, value, shown, verdict, predicted, list(filter(None, remarks)))


def tiles(measurement: MeasurementResult) -> Iterator[Tile]:
    """A metric that was only predicted, or only compared, has one too."""
    measured = text.finite(measurement.metrics)
    findings: dict[str, list[Finding]] = defaultdict(list)
    for found in measurement.findings:
        findings[found.metric].append(found)
    judged = findings.keys() & METRICS.keys()
    for metric in text.finite(dict.fromkeys(judged, 0.0) | measured):
        if tile := _tile(measurement, metric, measured.get(metric), findings[metric]):
            yield tile
