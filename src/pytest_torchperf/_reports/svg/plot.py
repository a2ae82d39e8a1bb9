"""The marks that a plot is made of."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from markupsafe import Markup, escape

from ..text import plain
from .axes import Axis, Point

_WIDTH, _LEFT, _RIGHT, _TOP = 360, 58, 346, 16
#: About how wide a letter of a tick's label is drawn, and the room that a slanted label takes.
_LETTER, _SLANTED = 6.5, 13
#: A longer label would slant out of the picture, and stands upright.
_LONGEST_SLANTED = 14


def spaced(shares: Sequence[float]) -> list[float]:
    """Rising places from 0 to 1 along the x axis, moved apart until each has room for a label."""
    gap = min((_SLANTED + 1) / (_RIGHT - _LEFT), 1 / max(len(shares) - 1, 1))
    pushed = itertools.accumulate(shares, lambda last, share: max(share, last + gap))
    return [min(share, 1 - (len(shares) - 1 - i) * gap) for i, share in enumerate(pushed)]


class Plot:
    def __init__(self, x: Axis, y: Axis, x_title: str, height: int = 126) -> None:
        self._x, self._y, self._x_title, self._bottom = x, y, x_title, _TOP + height
        self._behind: list[str] = []
        self._data: list[str] = []

    def _across(self, value: float) -> int:
        return round(_LEFT + min(max(self._x.share(value), 0), 1) * (_RIGHT - _LEFT))

    def _up(self, value: float) -> int:
        return round(self._bottom - self._y.share(value) * (self._bottom - _TOP))

    def _path(self, points: Sequence[Point]) -> str:
        up = {y: self._up(y) for y in {y for _, y in points}}
        ys, ends = [up[y] for _, y in points], (0, len(points) - 1)
        # A point in the middle of a level stretch adds only bytes.
        kept = (i for i, y in enumerate(ys) if i in ends or not ys[i - 1] == y == ys[i + 1])
        at = [(self._across(points[i][0]), ys[i]) for i in kept]
        moves = [f"{x - x0} {y - y0}" for (x0, y0), (x, y) in itertools.pairwise(at)]
        return f"M{at[0][0]} {at[0][1]}l{' '.join(moves) or '0 0'}".replace(" -", "-")

    def line(self, points: Sequence[Point], style: str) -> None:
        if points:
            self._data.append(f'<path class="line {style}" d="{self._path(points)}"/>')

    def area(self, points: Sequence[Point], style: str) -> None:
        """Fill from a line across the whole plot down to the axis, over what was drawn before."""
        outline = f"{self._path(points)}V{self._bottom}H{_LEFT}"
        self._data.append(f'<path class="area {style}" d="{outline}"/>')

    def columns(self, spans: Sequence[tuple[float, float, float]], style: str) -> None:
        """From, to and height. Even the least is seen."""
        path = ""
        for start, end, height in spans:
            x, top = self._across(start), min(self._up(height), self._bottom - 2)
            path += f"M{x} {top}h{max(self._across(end) - x - 1, 2)}V{self._bottom}H{x}"
        self._data.append(f'<path class="area {style}" d="{path}"/>')

    def dot(self, point: Point, style: str, title: str) -> None:
        self._data.append(
            f'<circle class="dot {style}" cx="{self._across(point[0])}" cy="{self._up(point[1])}" '
            f'r="3.5"><title>{escape(plain(title))}</title></circle>'
        )

    def band(self, until: float, label: str) -> None:
        """Shade from the left edge."""
        width = max(self._across(until) - _LEFT, 3)
        self._behind.append(
            f'<path class="band" d="M{_LEFT} {_TOP}h{width}V{self._bottom}H{_LEFT}"/>'
            f'<text class="mark" x="{_LEFT}" y="{_TOP - 5}">{escape(label)}</text>'
        )

    def boundaries(self, values: Sequence[float]) -> None:
        """Upright lines, left out where they would merge into a block."""
        path, last = "", -math.inf
        for x in sorted(map(self._across, values)):
            if x - last >= 5:
                path, last = f"{path}M{x} {_TOP}V{self._bottom}", x
        self._behind.append(f'<path class="boundary" d="{path}"/>')

    def level(self, value: float, style: str) -> None:
        self.line([(self._x.low, value), (self._x.high, value)], style)

    def upright(self, value: float, style: str) -> None:
        self.line([(value, self._y.low), (value, self._y.high)], style)

    def _labels(self, *, slanted: bool) -> Iterator[tuple[int, str]]:
        """Those of the x axis that there is room for."""
        taken: list[tuple[float, float]] = []
        for value, label in self._x.ticks:
            half = _SLANTED / 2 if slanted else len(label) * _LETTER / 2 + 2
            x = round(min(self._across(value), _WIDTH - half + 2))
            if all(abs(x - other) >= half + reach for other, reach in taken):
                taken.append((x, half))
                yield x, label

    def _below(self, every_label: bool) -> tuple[str, int]:
        """The labels of the x axis, and where they end."""
        labels, y = list(self._labels(slanted=False)), self._bottom + 15
        if not every_label or len(labels) == len(self._x.ticks):
            return "".join(f'<text x="{x}" y="{y}">{escape(t)}</text>' for x, t in labels), y
        labels = list(self._labels(slanted=True))
        longest = max(len(label) for _, label in labels)
        angle = 60 if longest <= _LONGEST_SLANTED else 90
        slanted = "".join(
            f'<text class="y" transform="translate({x + 4} {y - 6})rotate(-{angle})">'
            f"{escape(label)}</text>"
            for x, label in labels
        )
        return slanted, y - 4 + round(longest * _LETTER * math.sin(math.radians(angle)))

    def render(self, description: str, *, every_label: bool = False) -> Markup:
        """`every_label`: slant those of the x axis, sooner than leave any out."""
        grid = "".join(f"M{_LEFT} {self._up(value)}H{_RIGHT}" for value, _ in self._y.ticks)
        grid += "".join(f"M{self._across(value)} {self._bottom}v4" for value, _ in self._x.ticks)
        left = "".join(
            f'<text x="{_LEFT - 6}" y="{self._up(value) + 4}">{escape(label)}</text>'
            for value, label in self._y.ticks
        )
        below, end = self._below(every_label)
        middle, title = (_LEFT + _RIGHT) // 2, escape(plain(self._x_title))
        below += f'<text x="{middle}" y="{end + 15}">{title}</text>'
        return Markup(
            f'<svg viewBox="0 0 {_WIDTH} {end + 19}" role="img" '
            f'aria-label="{escape(plain(description))}">{"".join(self._behind)}'
            f'<path class="grid" d="{grid}"/><g class="y">{left}</g><g class="x">{below}</g>'
            f"{''.join(self._data)}</svg>"
        )
