"""Pieces of Markdown in which any text stays text, and a way to fit them into a comment."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass

from .._model.units import plural
from . import text

#: GitHub refuses a comment of more than 65,536 characters.
COMMENT_BYTES = 60_000
#: One test may take no more than this, so that it cannot crowd out the others.
_TEST_CHARACTERS = 4_000
_NAME_CHARACTERS = 300
#: Kept back for a section's last line, which says how much was left out.
_RESERVE_BYTES = 100
#: What Markdown acts on inside a line. An underscore within a word is not, and is very common.
#: The last is what a CI runner would obey, if the Markdown were printed.
_ACTIVE = re.compile(r"[\\`*~|$]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])|#(?=#(?:vso)?\[)")


def code(content: str) -> str:
    """Not a backtick span, which cannot hold a pipe inside a table."""
    escaped = html.escape(text.cut(text.plain(content), _NAME_CHARACTERS), quote=False)
    return f"<code>{_ACTIVE.sub(lambda match: f'&#{ord(match[0])};', escaped)}</code>"


def block(content: str) -> str:
    return f"<pre>{html.escape(text.cut(content, _TEST_CHARACTERS), quote=False)}</pre>\n\n"


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |\n"


def header(*titles: str) -> str:
    """A title that ends with a colon heads a column of figures."""
    rule = "|".join("--:" if title.endswith(":") else "---" for title in titles)
    return f"{row(*(title.removesuffix(':') for title in titles))}|{rule}|\n"


@dataclass(frozen=True)
class Section:
    opening: str
    items: list[str]
    noun: str
    closing: str = ""


def folded(title: str, opening: str, items: list[str], noun: str) -> Section:
    summary = f"<details><summary>{title}</summary>\n\n"
    return Section(summary + opening, items, noun, "\n</details>\n\n")


def fitted(head: str, sections: Iterable[Section], most_bytes: int, elsewhere: str) -> str:
    """Items that do not fit in `most_bytes` are counted, and said to be `elsewhere`."""
    parts, filled = [head], [section for section in sections if section.items]
    frames = sum(len((each.opening + each.closing).encode()) + _RESERVE_BYTES for each in filled)
    room = most_bytes - len(head.encode()) - frames
    for section in filled:
        parts.append(section.opening)
        for shown, item in enumerate(section.items):
            room -= len(item.encode())
            if room < 0:
                left_out = plural(len(section.items) - shown, f"more {section.noun}")
                parts.append(f"\n_{left_out} in {elsewhere}._\n\n")
                break
            parts.append(item)
        parts.append(section.closing)
    return "".join(parts)
