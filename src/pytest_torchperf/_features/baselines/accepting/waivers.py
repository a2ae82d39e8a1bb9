"""Rises against a git ref that a baseline waives."""

from __future__ import annotations

import math
import re
import secrets
from collections.abc import Mapping
from dataclasses import replace

from ...._model.metrics import METRICS
from ...._model.results import NOW_WAIVED, WAIVED, Finding, MeasurementResult, finding
from ...._model.units import percent, show
from ..accepted import Waiver

ID = re.compile("waiver-[0-9a-f]+")
#: A slowdown reads differently in each run and on each machine. It may be this many times as
#: large, and a small one this many points larger.
_ROOM, _LEAST_ROOM = 1.5, 0.05


def _rounded_up(value: float) -> float:
    return math.ceil(round(value * 1e4, 6)) / 1e4


def waiver_of(found: Finding, own: MeasurementResult, ref: str) -> Waiver:
    before, after = found.before or 0, found.value or 0
    rise, unit = after - before, METRICS[found.metric].unit
    scales = before > 0 and unit != "exponent"
    if unit == "s":
        # A clock has no interval where the ref took next to no time, and a ratio means nothing.
        scales = any(each.metric == found.metric for each in own.details.intervals)
        rise = max(_ROOM * rise, rise + _LEAST_ROOM * before)
        before, after = float(f"{before:.4g}"), float(f"{after:.4g}")
    allowed = (_rounded_up(rise / before), 0.0) if scales else (0.0, _rounded_up(rise))
    return Waiver(f"waiver-{secrets.token_hex(6)}", ref, before, after, *allowed)


def judged(found: Finding, waivers: Mapping[str, Waiver], command: str | None) -> Finding:
    """Of a comparison's finding. Without a `command` that would accept it, this run does."""
    value, before, limit = found.value, found.before, found.limit
    if value is None or before is None or limit is None:
        return found
    if found.verdict not in ("fail", "inconclusive") or value <= limit:
        return found

    def noted(code: str, words: str, limit: float) -> Finding:
        text = f"{found.headline}; {words}"
        note = finding(found.metric, "note", text, value=value, limit=limit, code=code)
        return replace(note, before=before)

    if waiver := waivers.get(found.metric):
        limit += waiver.relative * before + waiver.absolute
        room = percent(limit / before - 1) if waiver.relative and before else ""
        room = room or show(found.metric, limit - before)
        if value <= limit:
            return noted(WAIVED, f"waived up to +{room}", limit)
    if command is None:
        return noted(NOW_WAIVED, "waived", limit)
    if waiver:
        found = replace(
            found, limit=limit, headline=f"{found.headline}; its waiver ends at +{room}"
        )
    return replace(found, accept=f"To accept it: {command}") if found.verdict == "fail" else found
