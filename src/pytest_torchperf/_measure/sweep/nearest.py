"""The nearest sizes that work, and the rule behind them. Every claim here rests on a probe."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

Works = Callable[[int], bool]

#: Sizes this near are tried one by one, so that the nearest is exact.
_SCAN = 64
#: How far to go one by one in a direction where nothing is known to work.
_BLIND_SCAN = 32
#: The grid to try when no size is known to work.
_USUAL_GRID = 64


@dataclass(frozen=True)
class Neighbours:
    below: int | None
    above: int | None
    #: As "a multiple of 16" or "at most 512".
    rule: str = ""


def _grids(good: Sequence[int]) -> list[int]:
    """The divisors that all working sizes share, largest first."""
    common = math.gcd(*good) or _USUAL_GRID
    small = [n for n in range(1, math.isqrt(common) + 1) if common % n == 0]
    return sorted({*small, *(common // n for n in small)}, reverse=True)


def approach(anchor: int, bad: int, good: Sequence[int], works: Works) -> int:
    """From a working `anchor`, as near to `bad` as bisection on ever finer grids gets."""
    way = 1 if bad > anchor else -1
    for grid in _grids([*good, anchor]):
        # `low` steps from the anchor work; `high` steps fail, or reach the bad size.
        low, high = 0, math.ceil(abs(bad - anchor) / grid)
        tries = [high - 1, 1]
        while high - low > 1:
            middle = tries.pop(0) if tries else (low + high) // 2
            low, high = (middle, high) if works(anchor + way * middle * grid) else (low, middle)
        anchor += way * low * grid
    return anchor


def _first(sizes: Iterable[int], works: Works) -> int | None:
    return next((size for size in sizes if size > 0 and works(size)), None)


def _nearest(bad: int, way: int, good: Sequence[int], works: Works) -> int | None:
    known = sorted((n for n in good if (n - bad) * way > 0), key=lambda n: abs(n - bad))
    on_grids = [(bad // g + 1) * g if way > 0 else (bad - 1) // g * g for g in _grids(good)]
    far = [] if good else [round(2 ** (int(math.log2(bad)) + way * n)) for n in range(1, 6)]
    blind = [bad + way * step for step in range(1, _BLIND_SCAN + 1)]
    anchor = _first([*known, *on_grids, *blind, *far], works)
    if anchor is None:
        return None
    if abs(anchor - bad) > _SCAN:
        anchor = approach(anchor, bad, good, works)
    return _first(range(bad + way, anchor, way)[:_SCAN], works) or anchor


def _multiple(low: int, high: int, good: Sequence[int], works: Works) -> str:
    """The rule, if two neighbours that work are one period apart."""
    period, rest = high - low, low % (high - low)
    if period < 2 or any(size % period != rest for size in good):
        return ""
    for start in (high, low - period):
        if start > 0 and works(start) and works(start + period):
            between = {1, period // 2, period - 1}
            if any(works(at + step) for at in (start, low) for step in between):
                return ""
            return f"a multiple of {period}" + (f" plus {rest}" if rest else "")
    return ""


def _bound(edge: int, way: int, good: Sequence[int], works: Works) -> str:
    """The rule where nothing was found on the `way` side of `edge`."""
    inner = _nearest(edge, -way, good, works)
    period = abs(edge - inner) if inner else 1
    beyond = [edge + way, edge + way * period, edge * 2 if way > 0 else edge // 2]
    if _first(beyond, works):
        return ""
    if inner is None:
        return f"exactly {edge}"
    multiple = _multiple(min(edge, inner), max(edge, inner), good, works)
    if way < 0 and multiple == f"a multiple of {edge}":
        return multiple
    bound = f"at {'most' if way > 0 else 'least'} {edge}"
    return f"{bound}, and {multiple}" if multiple else bound


def neighbours(bad: int, good: Sequence[int], works: Works) -> Neighbours:
    """`good` sizes are known to work. `works` is asked about some sizes twice."""
    below, above = _nearest(bad, -1, good, works), _nearest(bad, 1, good, works)
    if below and above:
        return Neighbours(below, above, _multiple(below, above, good, works))
    edge = below or above
    return Neighbours(below, above, _bound(edge, 1 if below else -1, good, works) if edge else "")
