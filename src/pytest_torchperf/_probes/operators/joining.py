"""What lies behind the counts of work that ran in several stretches."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any

from ..._model.evidence import Cost, Line, Work


def _sum(one: Any, other: Any) -> Any:
    if isinstance(one, Cost):
        return Cost(*(getattr(one, e.name) + getattr(other, e.name) for e in fields(Cost)))
    if isinstance(one, dict):
        return one | {k: _sum(one[k], each) if k in one else each for k, each in other.items()}
    if isinstance(one, tuple):
        return tuple(dict.fromkeys((*one, *other)))
    return (one or other) if isinstance(one, (str, bool)) or one is None else one + other


def joined(earlier: Work, later: Work, *, builds: bool) -> Work:
    """Tables are added up row by row, and of the other fields the first value stands.

    `builds` says that the later stretch made the weights that it used.
    """
    names = (each.name for each in fields(Work) if each.name != "lines")
    work = Work(**{name: _sum(getattr(earlier, name), getattr(later, name)) for name in names})
    # Each stretch that works on a model uses the same weights.
    weights = {**earlier.modules, **{n: c for n, c in later.modules.items() if c.model_memory}}
    modules = {
        name: cost if builds else replace(cost, model_memory=weights.get(name, cost).model_memory)
        for name, cost in work.modules.items()
    }
    lines: dict[tuple[str, str], Line] = {}
    for line in (*earlier.lines, *later.lines):
        known = lines.get(place := (line.place, line.library_place))
        lines[place] = replace(
            line, operators=_sum(known.operators if known else {}, line.operators)
        )
    return replace(work, modules=modules, lines=tuple(lines.values()))
