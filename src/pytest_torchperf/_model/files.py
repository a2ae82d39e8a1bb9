"""Reads a file that may be far larger than it should be, and replaces one in a single step."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from pathlib import Path

from .units import size

_CHUNK_BYTES = 2**20
#: Ends the name of a draft, which a killed process may leave behind.
UNFINISHED = ".unfinished"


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


def replace_file(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new one, never a part, even after a power cut."""
    draft = path.with_name(f".{path.name}.{os.getpid()}{UNFINISHED}")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):
            shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
