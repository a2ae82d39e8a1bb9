"""A tally's counts, summed by module, by operator and by source line."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping

from ..._model.evidence import Cost, Work
from .footprint import Maker
from .sites import Site, lines_of

#: Figures by metric, by name.
_Table = dict[str, dict[str, float]]
#: These do not add up over steps.
_LEVELS = ("peak_memory", "model_memory")


def share(total: float, steps: int) -> float:
    return total // steps if total % steps == 0 else round(total / steps, 4)


#: Most rows recur from step to step and from test to test.
_cost = functools.lru_cache(maxsize=4096, typed=True)(Cost)


def _costs(table: _Table, steps: int) -> dict[str, Cost]:
    if steps > 1:
        table = {
            name: {metric: n if metric in _LEVELS else share(n, steps) for metric, n in row.items()}
            for name, row in table.items()
        }
    return {name: _cost(**row) for name, row in table.items()}


def tabulated(
    columns: Mapping[str, Mapping[Maker, int]],
    names: Mapping[int | str, str],
    weights: Mapping[str, int],
    steps: int,
) -> Work:
    """`columns` is by metric, and `weights` has the bytes of each module's own."""
    by_module: _Table = defaultdict(dict)
    by_operator: _Table = defaultdict(dict)
    by_site: dict[Site, _Table] = defaultdict(lambda: defaultdict(dict))
    for metric, column in columns.items():
        for (owner, operator, site), amount in column.items():
            for row in (by_module[names[owner]], by_operator[operator], by_site[site][operator]):
                row[metric] = row.get(metric, 0) + amount
    for name, size in weights.items():
        by_module[name]["model_memory"] = size
    lines = lines_of({site: _costs(table, steps) for site, table in by_site.items()})
    return Work(_costs(by_module, steps), _costs(by_operator, steps), lines)
