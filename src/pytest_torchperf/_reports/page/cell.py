"""One figure of a test's row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Tone = Literal["", "worse", "better"]


@dataclass(frozen=True)
class Cell:
    shown: str = ""
    #: What it is sorted by. A cell with none comes last, in either direction.
    value: float | None = None
    #: In small print under it.
    remark: str = ""
    tone: Tone = ""
