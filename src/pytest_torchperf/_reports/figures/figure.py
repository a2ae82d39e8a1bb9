"""What the page is given to show a figure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from .. import text


@dataclass(frozen=True)
class Bar:
    label: str
    value: str
    #: Per cent of the track.
    start: float
    length: float
    #: The length of a second bar, for what this one is compared with.
    before: float | None = None

    @classmethod
    def pair(cls, label: str, metric: str, before: float, after: float, whole: float) -> Bar:
        """`whole` fills the track."""
        value = f"{text.show(metric, before)} \u2192 {text.show(metric, after)}"
        return cls(label, value, 0, 100 * after / whole, 100 * before / whole)


@dataclass(frozen=True)
class Figure:
    title: str
    plot: Markup | None = None
    #: Style and label of each series or mark.
    legend: Sequence[tuple[str, str]] = ()
    bars: Sequence[Bar] = ()
    remark: str = ""
