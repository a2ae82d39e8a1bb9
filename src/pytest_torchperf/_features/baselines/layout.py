"""Where the lines of a baseline file break. What a reviewer reads has lines of its own."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

#: Of a table that only serves blame. Breaking by rows, not by width, keeps a diff to one line.
_ROWS_A_LINE = 16
_STEP = "  "
#: Tables with a line for each metric.
_REVIEWED = ("counts", "known", "waivers")
_flat = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode


def _block(lines: Iterable[str], indent: str) -> str:
    body = ",".join(f"\n{indent}{_STEP}{line}" for line in lines)
    return f"{{{body}\n{indent}}}" if body else "{}"


def _evidence(value: Any, indent: str) -> str:
    """Plain members share the first line, and each table among them begins another."""
    if not isinstance(value, dict):
        return _flat(value)
    names = sorted(value)
    # Members of one kind are a table's rows; of several kinds, a record's fields.
    is_record = len({isinstance(value[name], dict) for name in names}) > 1
    tables = [name for name in names if is_record and isinstance(value[name], dict)]
    rows = [f"{_flat(name)}: {_flat(value[name])}" for name in names if name not in tables]
    lines = [", ".join(rows[at : at + _ROWS_A_LINE]) for at in range(0, len(rows), _ROWS_A_LINE)]
    lines += [f"{_flat(name)}: {_evidence(value[name], indent + _STEP)}" for name in tables]
    return "{" + f",\n{indent}{_STEP}".join(lines) + "}"


def _entry(entry: Mapping[str, Any], indent: str) -> str:
    inner = indent + _STEP

    def member(name: str) -> str:
        if name in _REVIEWED:
            rows = sorted(entry[name].items())
            return _block((f"{_flat(metric)}: {_flat(value)}" for metric, value in rows), inner)
        return _flat(entry[name]) if name == "environment" else _evidence(entry[name], inner)

    names = sorted(entry, key=lambda name: (name not in ("counts", "environment"), name))
    return _block((f"{_flat(name)}: {member(name)}" for name in names), indent)


def _nested(value: Any, indent: str) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_entry(entry, indent) for entry in value)}]"
    if not isinstance(value, dict):
        return _flat(value)
    members = (f"{_flat(name)}: {_nested(value[name], indent + _STEP)}" for name in sorted(value))
    return _block(members, indent)


def text_of(document: Mapping[str, Any]) -> str:
    """Sorted JSON. The outermost lists are those of a measurement's entries."""
    return _nested(document, "") + "\n"
