"""Line plots as inline SVG. Colours come from the page's style sheet, so both themes work."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from markupsafe import Markup, escape

from .text import plain

Point = tuple[float, float]
Label = Callable[[float], str]

_WIDTH, _HEIGHT = 360, 176
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 346, 16, 142
_TICKS = 4
#: About how wide a letter of a tick's label is drawn.
_LETTER = 6.5


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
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


def counting(values: Sequence[float]) -> Axis:
    """For call and step numbers."""
    low, high = min(values), max(values)
    step = max(1, round(_step(max(high - low, 1), binary=False)))
    ticks = sorted({math.ceil(low), *range(math.ceil(low / step) * step, int(high) + 1, step)})
    return Axis(low, high, [(each, f"{each:,}") for each in ticks])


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


class Plot:
    def __init__(self, x: Axis, y: Axis, x_title: str) -> None:
        self._x, self._y, self._x_title = x, y, x_title
        self._behind: list[str] = []
        self._data: list[str] = []

    def _across(self, value: float) -> int:
        return round(_LEFT + min(max(self._x.share(value), 0), 1) * (_RIGHT - _LEFT))

    def _up(self, value: float) -> int:
        return round(_BOTTOM - self._y.share(value) * (_BOTTOM - _TOP))

    def line(self, points: Sequence[Point], style: str) -> None:
        at = [(self._across(x), self._up(y)) for x, y in points]
        if not at:
            return
        moves = [f"{x - x0} {y - y0}" for (x0, y0), (x, y) in itertools.pairwise(at)]
        path = f"M{at[0][0]} {at[0][1]}l{' '.join(moves) or '0 0'}".replace(" -", "-")
        self._data.append(f'<path class="line {style}" d="{path}"/>')

    def dot(self, point: Point, style: str, title: str) -> None:
        self._data.append(
            f'<circle class="dot {style}" cx="{self._across(point[0])}" cy="{self._up(point[1])}" '
            f'r="3.5"><title>{escape(plain(title))}</title></circle>'
        )

    def band(self, until: float, label: str) -> None:
        """Shade from the left edge."""
        width = max(self._across(until) - _LEFT, 3)
        self._behind.append(
            f'<path class="band" d="M{_LEFT} {_TOP}h{width}V{_BOTTOM}H{_LEFT}"/>'
            f'<text class="mark" x="{_LEFT}" y="{_TOP - 5}">{escape(label)}</text>'
        )

    def boundaries(self, values: Sequence[float]) -> None:
        """Upright lines, left out where they would merge into a block."""
        path, last = "", -math.inf
        for x in sorted(map(self._across, values)):
            if x - last >= 5:
                path, last = f"{path}M{x} {_TOP}V{_BOTTOM}", x
        self._behind.append(f'<path class="boundary" d="{path}"/>')

    def level(self, value: float, style: str) -> None:
        self._data.append(f'<path class="line {style}" d="M{_LEFT} {self._up(value)}H{_RIGHT}"/>')

    def _frame(self) -> str:
        grid = "".join(f"M{_LEFT} {self._up(value)}H{_RIGHT}" for value, _ in self._y.ticks)
        left = "".join(
            f'<text x="{_LEFT - 6}" y="{self._up(value) + 4}">{escape(label)}</text>'
            for value, label in self._y.ticks
        )
        below, taken = "", -math.inf
        for value, label in self._x.ticks:
            half = len(label) * _LETTER / 2
            x = round(min(self._across(value), _WIDTH - half))
            if x - half > taken:
                below += f'<text x="{x}" y="{_BOTTOM + 15}">{escape(label)}</text>'
                taken = x + half + 4
        middle = (_LEFT + _RIGHT) // 2
        below += f'<text x="{middle}" y="{_HEIGHT - 4}">{escape(self._x_title)}</text>'
        return f'<path class="grid" d="{grid}"/><g class="y">{left}</g><g class="x">{below}</g>'

    def render(self, description: str) -> Markup:
        return Markup(
            f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
            f'aria-label="{escape(plain(description))}">'
            f"{''.join(self._behind)}{self._frame()}{''.join(self._data)}</svg>"
        )
