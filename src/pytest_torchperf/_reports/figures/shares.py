"""Bars for the parts of a whole: lines, modules, operators, layers and devices."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from ..._model import units
from ..._model.details import Details
from .. import text
from .figure import Bar, Figure

_MOST_BARS, _MOST_PAIRS, _LABEL_LETTERS = 12, 8, 70
_TRACED = "From traces of a few calls, which are slower and noisier than timed ones."


def _sides(details: Details) -> tuple[str, str]:
    if details.variants:
        return details.variants.reference, details.variants.candidate
    return (details.against.ref if details.against else "before"), "now"


def _before_and_after(
    title: str,
    metric: str,
    rows: Iterable[tuple[str, float, float]],
    sides: tuple[str, str],
    remark: str = "",
) -> Iterator[Figure]:
    """The part that moved most comes first, and then the largest."""
    parts = [row for row in rows if all(0 <= x < math.inf for x in row[1:]) and any(row[1:])]
    if not parts:
        return
    moved = max(parts, key=lambda row: abs(row[2] - row[1]))
    parts.sort(key=lambda row: (row is not moved, -max(row[1:])))
    whole = max(max(row[1:]) for row in parts)
    bars = [
        Bar.pair(text.cut(name, _LABEL_LETTERS), metric, before, after, whole)
        for name, before, after in parts[:_MOST_PAIRS]
    ]
    if rest := parts[_MOST_PAIRS:]:
        remark = f"{units.plural(len(rest), 'smaller part')} left out. {remark}".rstrip()
    legend = [("area earlier", sides[0]), ("area first", sides[1])]
    yield Figure(title, legend=legend, bars=bars, remark=remark)


def of_lines(details: Details) -> Iterator[Figure]:
    rows = [(f"{row.place}: {row.source}", row.before, row.after) for row in details.profile]
    yield from _before_and_after("Time by source line", "time", rows, _sides(details))


def of_changes(details: Details) -> Iterator[Figure]:
    """Times; and of two variants, whatever else tells them apart if no time does."""
    groups: dict[tuple[str, str], list[tuple[str, float, float]]] = {}
    for each in details.changes:
        row = (each.label or "(outside any module)", each.before, each.after)
        groups.setdefault((each.metric, each.scope), []).append(row)
    chosen = [key for key in groups if key[0] == "time"]
    for metric, scope in chosen or (list(groups)[:1] if details.variants else []):
        title = f"{'Time' if metric == 'time' else metric} by {scope}, where it differs"
        yield from _before_and_after(title, metric, groups[metric, scope], _sides(details))


def of_traces(details: Details) -> Iterator[Figure]:
    """Only of a slowdown: two traces of a few calls differ by chance too."""
    slowed = any(each.metric == "time" and each.low > 0 for each in details.intervals)
    then = next((each.operators for each in details.traces if each.ref), {})
    now = next((each.operators for each in details.traces if not each.ref), {})
    if slowed and then and now:
        rows = [(name, then.get(name, 0), now.get(name, 0)) for name in now | then]
        yield from _before_and_after("Time by operator", "time", rows, _sides(details), _TRACED)


def of_denormals(details: Details) -> Iterator[Figure]:
    for group, layers in details.denormals.items():
        ranked = sorted(layers.items(), key=lambda pair: -pair[1])
        shares = (pair for pair in ranked if 0 < pair[1] < math.inf)
        if bars := [Bar(name, units.percent(x), 0, min(x, 1) * 100) for name, x in shares]:
            rest = len(bars) - _MOST_BARS
            remark = f"{rest:,} more with smaller shares." if rest > 0 else ""
            yield Figure(f"Denormal share: {group}", bars=bars[:_MOST_BARS], remark=remark)


def of_devices(details: Details) -> Iterator[Figure]:
    peaks = details.device_peaks if len(details.device_peaks) > 1 else {}
    for title, sizes in (("Peak memory by device", peaks), ("Copied", details.device_copies)):
        if (largest := max(sizes.values(), default=0)) > 0:
            bars = [Bar(name, units.size(n), 0, 100 * n / largest) for name, n in sizes.items()]
            yield Figure(title, bars=bars[:_MOST_BARS])
