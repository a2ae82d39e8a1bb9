"""Lines of a terminal, and text made to fit them."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import Literal, NamedTuple

Tone = Literal["", "bold", "red", "yellow", "cyan"]


class Line(NamedTuple):
    text: str
    tone: Tone = ""


def wrapped(content: str, width: int, indent: int = 0, tone: Tone = "") -> Iterator[Line]:
    """Words stay whole, so that a long test id or path can still be copied."""
    own = len(content) - len(content.lstrip(" "))
    for piece in textwrap.wrap(
        content,
        width,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + own + 2),
        break_long_words=False,
        break_on_hyphens=False,
    ):
        yield Line(piece, tone)


def shortened(name: str, width: int) -> str:
    """The end of a test id or a name tells it from its neighbours, so the start gives way."""
    return name if len(name) <= width else "..." + name[3 - width :]
