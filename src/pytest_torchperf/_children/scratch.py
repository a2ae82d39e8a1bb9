"""A temporary folder, and the processes that work in it. Neither survives this process."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from filelock import FileLock

from . import janitor

_PREFIX = "torchperf-run-"
_LOCK = "owner.lock"
#: Written once the lock is held, so that a folder which is being set up is never swept.
_OWNED = "owned"

#: Popen arguments for a process that Ctrl-C does not reach and whose tree can be killed as one.
DETACHED: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    DETACHED = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}


def _sweep(parent: Path) -> None:
    """Remove what runs left when their janitor died with them, as in a power cut."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # a held lock, or another user's folder
            if not folder.is_symlink() and (folder / _OWNED).exists():
                with FileLock(folder / _LOCK, timeout=0):
                    pass
                shutil.rmtree(folder, ignore_errors=True)


class Scratch:
    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", janitor.__file__, str(self.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            **DETACHED,
        )
        self._lock = FileLock(self.path / _LOCK)
        self._lock.acquire()
        (self.path / _OWNED).touch()
        _sweep(self.path.parent)

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.path, prefix=""))

    def tell(self, line: str) -> None:
        """Send the janitor one of the lines that it reads."""
        assert self._janitor.stdin is not None
        with contextlib.suppress(OSError, ValueError):
            self._janitor.stdin.write(f"{line}\n".encode())

    def close(self) -> None:
        self._lock.release()
        # A process forked from this one may hold the pipe, so closing it is not signal enough.
        self.tell("end")
        self._janitor.communicate()
        shutil.rmtree(self.path, ignore_errors=True)
