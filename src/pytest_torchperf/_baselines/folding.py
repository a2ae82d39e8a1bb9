"""Keeps the table of a large model's modules short enough to review."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from .._checks.blame import COSTS, REST
from .._checks.counts import tidy
from .._model.codec import ShapeError
from .._model.evidence import Cost

MOST_ROWS = 80
#: Modules with less than this share of every count are the first to lose their own row.
_FIRST_SHARE = 1 / 4096
#: More than any model has; a slip in a range must not fill the memory.
_MOST_MODULES = 1_000_000

_INDEX = re.compile(r"0|[1-9][0-9]{0,4}")
_RANGES = re.compile(r"\{[0-9]{1,5}(-[0-9]{1,5})?(,[0-9]{1,5}(-[0-9]{1,5})?)*\}")


def total(costs: Iterable[Cost]) -> Cost:
    costs = list(costs)
    return Cost(*(tidy(sum(getattr(cost, metric) for cost in costs)) for metric in COSTS))


def _ranges(indices: list[int]) -> str:
    if len(indices) == 1:
        return str(indices[0])
    runs = itertools.groupby(enumerate(sorted(indices)), key=lambda pair: pair[1] - pair[0])
    spans = ([index for _, index in run] for _, run in runs)
    return "{" + ",".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans) + "}"


def group(modules: Mapping[str, Cost]) -> dict[str, Cost]:
    """One row for like modules with equal costs, as `blocks.{0-11}.attention`. Loses nothing."""
    rows = {tuple(name.split(".")): cost for name, cost in modules.items()}
    for place in reversed(range(max(map(len, rows), default=0))):
        alike: dict[tuple[tuple[str, ...], tuple[str, ...], Cost], list[int]] = defaultdict(list)
        for parts in list(rows):
            if place < len(parts) and _INDEX.fullmatch(parts[place]):
                alike[parts[:place], parts[place + 1 :], rows.pop(parts)].append(int(parts[place]))
        for (head, tail, cost), indices in alike.items():
            rows[(*head, _ranges(indices), *tail)] = cost
    return {".".join(parts): cost for parts, cost in rows.items()}


def _choices(part: str) -> list[str]:
    if not _RANGES.fullmatch(part):
        return [part]
    spans = ([int(end) for end in span.split("-")] for span in part[1:-1].split(","))
    return [str(index) for span in spans for index in range(span[0], span[-1] + 1)]


def ungroup(rows: Mapping[str, Cost]) -> dict[str, Cost]:
    modules = {}
    for row, cost in rows.items():
        for parts in itertools.product(*map(_choices, row.split("."))):
            modules[".".join(parts)] = cost
            if len(modules) > _MOST_MODULES:
                raise ShapeError(f"the row {row!r} stands for too many modules")
    return modules


def _paths(name: str) -> list[str]:
    return list(itertools.accumulate(name.split("."), "{}.{}".format))


def _shares(modules: Mapping[str, Cost]) -> dict[str, float]:
    """The largest share of any count that each module has, with all that lies under it."""
    under: dict[str, list[Cost]] = defaultdict(list)
    for name, cost in modules.items():
        for path in _paths(name):
            under[path].append(cost)
    whole = total(modules.values())
    sums = {path: total(costs) for path, costs in under.items()}
    return {
        path: max(getattr(cost, metric) / (getattr(whole, metric) or 1) for metric in COSTS)
        for path, cost in sums.items()
    }


def fold(modules: Mapping[str, Cost]) -> dict[str, Cost]:
    """Sums the lightest modules into `parent.*` until the grouped table is short."""
    folded = {name: total([cost]) for name, cost in modules.items()}
    shares, least = _shares(modules), _FIRST_SHARE
    while len(group(folded)) > MOST_ROWS:
        rows: dict[str, list[Cost]] = defaultdict(list)
        for name, cost in modules.items():
            light = next((path for path in _paths(name) if shares[path] < least), None)
            rows[name if light is None else ".".join([*light.split(".")[:-1], REST])].append(cost)
        folded = {row: total(costs) for row, costs in rows.items()}
        least *= 1.5
    return folded
