"""Timed sections on one machine take turns, by a lock that the system frees if its holder dies."""

from __future__ import annotations

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import monotonic

import filelock
import psutil

from ..._model.pacing import Pacer

_POLL_S = 0.02
#: How often a waiting process checks whether it is waiting for its own ancestor.
_CHECK_S = 0.5


def _folder() -> Path:
    """One for each user, since another's lock file could be neither opened nor trusted."""
    user = os.getuid() if hasattr(os, "getuid") else None
    folder = Path(tempfile.gettempdir(), f"pytest-torchperf-turns{'' if user is None else user}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or user not in (None, status.st_uid):
        raise PermissionError(f"{folder} is not a folder of this user's")
    return folder


class MachineLock(Pacer):
    """Holds the machine while any section is open. One that cannot get it runs without."""

    def __init__(self, *, crowded: bool) -> None:
        self.crowded = crowded
        #: The longest wait for a turn.
        self.patience_s = 0.0
        self._process = os.getpid()
        self._open: set[object] = set()
        self._held: filelock.BaseFileLock | None = None

    @contextlib.contextmanager
    def section(self, name: str) -> Iterator[None]:
        token = object()
        self._open.add(token)
        try:
            if len(self._open) == 1 and os.getpid() == self._process:
                with contextlib.suppress(OSError, NotImplementedError):  # no folder, or no locks
                    self._take(_folder())
            yield
        finally:
            self._open.discard(token)
            if not self._open:
                self.release()

    def _take(self, folder: Path) -> None:
        deadline = monotonic() + self.patience_s
        # Whoever holds `next` goes next; otherwise a holder would win its lock straight back.
        line, turn = (
            filelock.FileLock(folder / name, thread_local=False) for name in ("next", "turn")
        )
        holder = folder / "holder"
        try:
            if _acquire(line, deadline, holder) and _acquire(turn, deadline, holder):
                self._held = turn
                holder.write_text(str(self._process), "ascii")
        finally:
            line.release(force=True)

    def release(self) -> None:
        """End every section, including those of loops that were never finished."""
        self._open.clear()
        if self._held is not None and os.getpid() == self._process:
            held, self._held = self._held, None
            with contextlib.suppress(OSError):
                Path(held.lock_file).with_name("holder").unlink()
            held.release(force=True)


def _acquire(lock: filelock.BaseFileLock, deadline: float, holder: Path) -> bool:
    while True:
        try:
            lock.acquire(max(0, min(_CHECK_S, deadline - monotonic())), _POLL_S)
            return True
        except filelock.Timeout:
            if monotonic() >= deadline or _is_ancestor(holder):
                return False


def _is_ancestor(holder: Path) -> bool:
    """The test that holds the turn started this run, and is waiting for it to end."""
    try:
        process = int(holder.read_text("ascii"))
        return process == os.getpid() or any(p.pid == process for p in psutil.Process().parents())
    except (OSError, ValueError, psutil.Error):
        return False
