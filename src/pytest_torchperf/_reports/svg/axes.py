"""Axes that fit a series, and series that fit a plot."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

Point = tuple[float, float]
Label = Callable[[float], str]

_TICKS = 4


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    #: Where there is no room for every label, the earlier ones win.
    ticks: Sequence[tuple[float, str]]
    log: bool = False

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        scale = math.log if self.log else float
        span = scale(self.high) - scale(self.low)
        return (scale(max(value, self.low)) - scale(self.low)) / span if span else 0.5


def _step(span: float, binary: bool) -> float:
    rough = span / _TICKS
    if binary:
        return float(2 ** math.ceil(math.log2(max(rough, 1))))
    power = 10.0 ** math.floor(math.log10(rough))
    return next(each * power for each in (1, 2, 5, 10, 20) if each * power >= rough)


def linear(values: Sequence[float], label: Label, *, binary: bool = False) -> Axis:
    """From zero or below to a round number. `binary`: round in KiB and MiB."""
    low, high = min(0, *values), max(0, *values)
    step = _step(max(high - low, 1e-9), binary)
    # A slight dip below a tick gets the room it needs, not a whole step.
    first, last = math.floor(low / step + 0.25), math.ceil(high / step)
    ticks = [each * step for each in range(first, max(last, first + 1) + 1)]
    return Axis(min(low, ticks[0]), ticks[-1], [(each, label(each)) for each in ticks])


def logarithmic(values: Sequence[float], label: Label, *, binary: bool = False) -> Axis:
    """For positive values, between whole powers of ten or of two."""
    base, log = (2.0, math.log2) if binary else (10.0, math.log10)
    first = max(math.floor(log(min(values))), sys.float_info.min_10_exp)  # or the tick is zero
    last = max(math.ceil(log(max(values))), first + 1)
    stride = math.ceil((last - first) / _TICKS)
    ticks = [base**power for power in range(first, last + stride, stride)]
    return Axis(ticks[0], ticks[-1], [(each, label(each)) for each in ticks], log=True)


def around(values: Sequence[float], label: Label) -> Axis:
    """For positive values: logarithmic, and only a little wider than they are."""
    margin = max(1.02, math.exp((math.log(max(values)) - math.log(min(values))) / 16))
    low, high = max(min(values) / margin, sys.float_info.min), max(values) * margin
    if high < 5 * low:
        step = _step((high - low) / 2, binary=False)
        ticks = [each * step for each in range(math.ceil(low / step), math.floor(high / step) + 1)]
    else:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
        factors = (1, 2, 5) if len(powers) < _TICKS else (1,)
        ticks = [each * 10.0**power for each in factors for power in powers]
    return Axis(low, high, [(at, label(at)) for at in ticks if low <= at <= high], log=True)


def counting(values: Sequence[float]) -> Axis:
    """For call and step numbers."""
    low, high = min(values), max(values)
    step = max(1, round(_step(max(high - low, 1), binary=False)))
    ticks = sorted({math.ceil(low), *range(math.ceil(low / step) * step, int(high) + 1, step)})
    return Axis(low, high, [(each, f"{each:,}") for each in ticks])


def finite(points: Iterable[Point]) -> list[Point]:
    return sorted(point for point in points if math.isfinite(point[1]))


def thinned(points: Sequence[Point], most: int) -> Sequence[Point]:
    """About `most` points. Each stretch keeps its lowest and highest, so spikes survive."""
    if len(points) <= most:
        return points
    length = math.ceil(len(points) / (most / 2))
    kept = {0, len(points) - 1}
    for start in range(0, len(points), length):
        stretch = range(start, min(start + length, len(points)))
        kept |= {extreme(stretch, key=lambda i: points[i][1]) for extreme in (min, max)}
    return [points[i] for i in sorted(kept)]
