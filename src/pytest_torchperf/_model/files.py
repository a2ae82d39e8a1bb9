"""Reads a file that may be far larger than it should be."""

from __future__ import annotations

import errno
from pathlib import Path

from .units import size

_CHUNK_BYTES = 2**20


class TooLarge(OSError):
    def __init__(self, most_bytes: int) -> None:
        super().__init__(errno.EFBIG, f"it is larger than the limit of {size(most_bytes)}")


def read_at_most(path: Path, most_bytes: int) -> bytes:
    """Raises TooLarge: at once for a plain file, and on reaching the limit for a pipe."""
    if path.stat().st_size > most_bytes:
        raise TooLarge(most_bytes)
    content = bytearray()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            content += chunk
            if len(content) > most_bytes:
                raise TooLarge(most_bytes)
    return bytes(content)
