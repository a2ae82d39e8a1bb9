"""Git LFS files are as in the working tree: pointers where it has those, and else content.

LFS itself is never run, since it would download objects and write them into `.git`.
"""

from __future__ import annotations

import hashlib
import re
import shutil
from pathlib import Path
from typing import Literal

_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\s.*?oid sha256:([0-9a-f]{64})\s+size (\d+)",
    re.DOTALL,
)
_MOST_POINTER_BYTES = 1024


def _pointer(file: Path) -> tuple[str, int] | None:
    """The hash and the size of the content that this file stands for."""
    if file.is_symlink() or not file.is_file() or file.stat().st_size > _MOST_POINTER_BYTES:
        return None
    found = _POINTER.match(file.read_bytes())
    return (found[1].decode(), int(found[2])) if found else None


def _holds(file: Path, name: str, size: int) -> bool:
    if not file.is_file() or file.stat().st_size != size:
        return False
    digest = hashlib.sha256()
    with file.open("rb") as content:
        while block := content.read(2**20):
            digest.update(block)
    return digest.hexdigest() == name


def settle(theirs: Path, ours: Path, store: Path) -> Literal["same", "different", "missing"]:
    """For a file that git takes to differ. If it is the same, `theirs` is removed, to be linked."""
    if (pointer := _pointer(theirs)) is None or _pointer(ours):
        return "different"
    if _holds(ours, *pointer):
        theirs.unlink()
        return "same"
    name = pointer[0]
    stored = store / "objects" / name[:2] / name[2:4] / name
    if not stored.is_file():
        return "missing" if ours.exists() else "different"
    shutil.copyfile(stored, theirs)  # through a link, a test could write into the store
    return "different"
