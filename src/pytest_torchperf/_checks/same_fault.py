"""Measurements overlap, so several can see one fault. It is reported once."""

from __future__ import annotations

from dataclasses import replace

from .._model.record import Record
from .._model.settings import Settings

#: The measurement that tells most about a fault comes first.
_BREADTH = {"forward": 1, "epochs": 2, "phase": 2, "test": 3}


def merge_repeats(records: list[Record], settings: Settings) -> None:
    told: dict[tuple[str, str, str], str] = {}

    def order(record: Record) -> tuple[int, float]:
        return _BREADTH.get(record.kind, 0), -record.metrics.get("ram_growth", 0)

    for record in sorted(records, key=order):
        for index, found in enumerate(record.findings):
            culprit = record.culprits.get(found.metric)
            if not culprit or found.verdict not in ("fail", "note"):
                continue
            first = told.setdefault((found.metric, found.verdict, culprit), record.name)
            if first != record.name and settings.limit(found.metric, record.name) is None:
                text = f"{found.metric}: the same as in `{first}`"
                record.findings[index] = replace(found, verdict="note", message=text)
