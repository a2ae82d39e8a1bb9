"""Keeps ids, names and messages as text, fits them to a width, and prints quantities."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterator
from typing import Literal, NamedTuple

from .._model import units
from .._model.details import Interval, SizeResult
from .._model.evidence import Environment
from .._model.metrics import METRICS
from .._model.results import Finding

#: CI runners obey `::name` at the start of a log line, and `##[name]` or `##vso[name]` anywhere.
_COMMAND = re.compile(r"^\s*(?=::)|##(?=(?:vso)?\[)")
#: What a table can have a column for, in order.
COLUMNS = tuple(dict.fromkeys(("time", "throughput", *METRICS)))
_ORDER = {name: place for place, name in enumerate(METRICS)}
Tone = Literal["", "bold", "red", "yellow", "cyan"]


class Line(NamedTuple):
    text: str
    tone: Tone = ""


def plain(text: str) -> str:
    """One line, in which control codes, line breaks and lone surrogates are spelt out."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def wrapped(content: str, width: int, indent: int = 0, tone: Tone = "") -> Iterator[Line]:
    """Words stay whole, so that a long test id or path can still be copied."""
    own = len(content) - len(content.lstrip(" "))
    for piece in textwrap.wrap(
        content,
        width,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + own + 2),
        break_long_words=False,
        break_on_hyphens=False,
    ):
        yield Line(piece, tone)


def shortened(name: str, width: int) -> str:
    """The end of a test id or a name tells it from its neighbours, so the start gives way."""
    return name if len(name) <= width else "..." + name[3 - width :]


def described(measurement: str, found: Finding) -> str:
    return f"{plain(measurement)}: " + "\n  ".join(map(plain, found.message.split("\n")))


def for_terminal(text: str) -> str:
    """Text that neither a terminal nor a CI runner takes for a command."""
    lines = map(plain, text.split("\n"))
    return "\n".join(_COMMAND.sub(lambda match: match[0] + "\\", line) for line in lines)


def finite(metrics: dict[str, float]) -> dict[str, float]:
    """The metrics that have a value, in the order of the metrics table."""
    names = sorted(metrics, key=lambda name: _ORDER.get(name, len(_ORDER)))
    return {name: metrics[name] for name in names if math.isfinite(metrics[name])}


def show(metric: str, value: float | None) -> str:
    """A value with its unit, or nothing if it was not measured."""
    if value is None or not math.isfinite(value):
        return ""
    return units.size(value) if is_by_device(metric) else units.show(metric, value)


def is_by_device(metric: str) -> bool:
    """Bytes on one device of a sweep's size, or copied between two."""
    return metric.startswith(("peak_memory[", "copied["))


def in_unit_of(found: Finding, value: float | None) -> str:
    """A finding's unit may differ from its metric's: bytes per epoch, for one."""
    if value is None or not math.isfinite(value):
        return ""
    if found.unit == "B" or found.unit.startswith("B/"):
        return units.size(value) + plain(found.unit[1:])
    like = next((each.name for each in METRICS.values() if each.unit == found.unit), None)
    return show(like, value) if like else f"{units.count(value)} {plain(found.unit)}"


def limit_word(metric: str) -> str:
    """A failed speedup is under its limit, which would read as a pass."""
    return "at least" if metric in METRICS and METRICS[metric].more_is_better else "limit"


def change(share: float) -> str:
    return f"{share:+.1%}" if math.isfinite(share) else "?"


def span(paired: Interval) -> str:
    return f"{change(paired.low)} to {change(paired.high)}"


def size_label(row: SizeResult) -> str:
    return "x".join(map(str, row.size))


def size_status(row: SizeResult) -> str:
    """A size that could be neither run nor traced has no metrics, and is no prediction."""
    if row.error:
        return "error"
    return "unknown" if not row.metrics else "predicted" if row.predicted else "measured"


def machines(environments: list[Environment]) -> list[str]:
    """Those that differ only in their packages read the same, and are named once."""
    return list(dict.fromkeys(map(_machine, environments)))


def _machine(at: Environment) -> str:
    versions = f"torch {at.torch}, Python {at.python}"
    host = f"{at.system} {at.architecture}, {at.processor} ({units.plural(at.cores, 'core')})"
    return plain(", ".join([versions, host, *map(" ".join, at.accelerators.items())]))
