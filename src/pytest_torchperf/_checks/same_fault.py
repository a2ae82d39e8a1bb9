"""Measurements overlap, so several can see one fault. It is reported once."""

from __future__ import annotations

from dataclasses import replace

from .._model.results import Finding, Judged
from .._model.settings import Settings

#: The measurement that tells most about a fault comes first.
_BREADTH = {"forward": 1, "epochs": 2, "phase": 2, "test": 3}


def told_once(judged: list[Judged], settings: Settings) -> list[Judged]:
    told: dict[tuple[str, str, str], str] = {}

    def once(name: str, found: Finding) -> Finding:
        if not found.culprit or found.verdict not in ("fail", "note"):
            return found
        first = told.setdefault((found.metric, found.verdict, found.culprit), name)
        if first == name or settings.limit(found.metric, name) is not None:
            return found
        headline = f"{found.metric}: the same as in `{first}`"
        return Finding(found.metric, "note", found.value, found.limit, found.unit, headline)

    ordered = sorted(judged, key=lambda each: -each.seen.metrics.get("ram_growth", 0))
    ordered.sort(key=lambda each: _BREADTH.get(each.seen.kind, 0))
    findings = {j.seen.name: tuple(once(j.seen.name, f) for f in j.findings) for j in ordered}
    return [replace(each, findings=findings[each.seen.name]) for each in judged]
