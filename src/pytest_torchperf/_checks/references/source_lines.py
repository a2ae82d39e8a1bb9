"""Finds the source lines whose work is new or has grown."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..._model.evidence import Cost, Line, Work
from ..._model.source import mark_of
from ..._model.topics import about
from ..._model.units import show

#: The figures of a mark, in their stored order. Zeros at the end are left out.
COLUMNS = (
    *("ops", "allocated", "peak_memory", "flops"),
    *("hidden_syncs", "collectives", "collective_bytes"),
)
_MOST_MARKS = 32
_SHOWN, _OPERATORS = 2, 3
#: A line with less than this share of the first one's rise is left out.
_SLIGHT = 0.2


class Blamed(NamedTuple):
    line: Line
    amount: float
    operators: list[str]


def _mark(line: Line) -> str:
    return mark_of(line.text, line.library_text)


def _figures(lines: Iterable[Line]) -> dict[str, tuple[float, ...]]:
    """Lines with one text share a mark."""
    costs: dict[str, list[Cost]] = {}
    for line in lines:
        costs.setdefault(_mark(line), []).extend(line.operators.values())
    return {
        mark: tuple(round(sum(getattr(cost, name) for cost in own), 3) for name in COLUMNS)
        for mark, own in costs.items()
    }


def marks_of(work: Work) -> dict[str, tuple[float, ...]]:
    """What a baseline keeps of the lines: of those that have the largest share of any count."""
    figures = _figures(work.lines)
    wholes = [sum(column) or 1 for column in zip(*figures.values(), strict=True)]

    def share(mark: str) -> tuple[float, str]:
        return -max(part / whole for part, whole in zip(figures[mark], wholes, strict=True)), mark

    def trimmed(row: tuple[float, ...]) -> tuple[float, ...]:
        return trimmed(row[:-1]) if row and not row[-1] else row

    return {mark: trimmed(figures[mark]) for mark in sorted(figures, key=share)[:_MOST_MARKS]}


def _rises(metric: str, before: Work, after: Work) -> dict[str, float]:
    """By mark. A line that was only reworded has the figures of one that is gone."""
    stored = {m: (*row, *[0] * len(COLUMNS))[: len(COLUMNS)] for m, row in before.marks.items()}
    then, now, column = (
        stored or _figures(before.lines),
        _figures(after.lines),
        COLUMNS.index(metric),
    )
    gone, rises = Counter(row for mark, row in then.items() if mark not in now), {}
    for mark, row in now.items():
        if mark not in then and gone[row]:
            gone[row] -= 1
        else:
            rises[mark] = row[column] - (then[mark][column] if mark in then else 0)
    return rises


def _ranked(found: Iterable[Blamed], most: int) -> list[Blamed]:
    ranked = sorted((each for each in found if each.amount > 0), key=lambda each: -each.amount)
    return [each for each in ranked[:most] if each.amount >= _SLIGHT * ranked[0].amount]


def _parts(line: Line, metric: str) -> Counter[str]:
    return +Counter({name: getattr(cost, metric) for name, cost in line.operators.items()})


def grown(metric: str, before: Work, after: Work) -> list[Blamed]:
    """Both its own count and that of its operators must have risen.

    So a line that the reference does not know is not blamed for work that was always done.
    """
    if metric not in COLUMNS:
        return []
    rises, found = _rises(metric, before, after), []
    gains = Counter({name: getattr(cost, metric) for name, cost in after.operators.items()})
    gains -= Counter({name: getattr(cost, metric) for name, cost in before.operators.items()})
    for line in after.lines:
        own = _parts(line, metric) & gains
        amount = min(rises.get(_mark(line), 0), sum(own.values()))
        found.append(Blamed(line, amount, [name for name, _ in own.most_common(_OPERATORS)]))
    return _ranked(found, _SHOWN)


def heaviest(metric: str, work: Work | None, most: int = _SHOWN) -> list[Blamed]:
    parts = [(line, _parts(line, metric)) for line in (work.lines if work else ())]
    found = (
        Blamed(line, sum(own.values()), [name for name, _ in own.most_common(_OPERATORS)])
        for line, own in parts
    )
    return _ranked(found, most)


def described(metric: str, blamed: Sequence[Blamed], sign: str = "") -> list[str]:
    """As "line model.py:12 `y = x @ w + b`: +2 MiB (mm, add)"."""
    said = []
    for line, amount, operators in blamed:
        library = f", in {line.library_place} `{line.library_text}`" if line.library_place else ""
        what = f"{sign}{show(metric, amount)} ({', '.join(operators)})"
        text = f"line {line.place} `{line.text}`{library}: {what}"
        said.append(about("line", text, line.library_place or line.place))
    return said


def places(blamed: Sequence[Blamed]) -> list[str]:
    """The user's own come first."""
    both = (*(each.line.place for each in blamed), *(each.line.library_place for each in blamed))
    return list(dict.fromkeys(filter(None, both)))
