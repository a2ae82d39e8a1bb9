"""What the page is given to show a figure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup


@dataclass(frozen=True)
class Bar:
    label: str
    value: str
    #: Per cent of the track.
    start: float
    length: float


@dataclass(frozen=True)
class Figure:
    title: str
    plot: Markup | None = None
    #: Style and label of each series or mark.
    legend: Sequence[tuple[str, str]] = ()
    bars: Sequence[Bar] = ()
    remark: str = ""
