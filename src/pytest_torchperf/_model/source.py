"""Source text in the form that survives edits which change no code."""

from __future__ import annotations

import functools
import re
import zlib

_CODE = re.compile(r"""(?:[^#'"]|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")*(?=#)""")
_LONGEST = 120


@functools.lru_cache(maxsize=4096)
def code_of(line: str) -> str:
    """A line without its indentation and its comment."""
    line = line.strip()[:_LONGEST]
    code = _CODE.match(line)
    return (code[0] if code else line).rstrip()


@functools.lru_cache(maxsize=4096)
def mark_of(*texts: str) -> str:
    """A short digest, which is all that a baseline keeps of a line."""
    bare = "".join("".join(texts).split()).encode("utf-8", "backslashreplace")
    return f"{zlib.crc32(bare) % 16**5:05x}"
