"""From Python 3.12, `fork` warns if the process has threads. One of ours must not cause that."""

from __future__ import annotations

import _thread
import contextlib
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

from . import procfs
from .unpatched import system, time

_WARNS = sys.version_info >= (3, 12)
_FILTER = ("ignore", re.compile(r"This process .* is multi-threaded"), DeprecationWarning, None, 0)
_POLLS, _POLL_S = 200, 0.0005


def _tasks() -> list[str]:
    return procfs.names("/proc/self/task") or [str(each) for each in sys._current_frames()]


class Absence:
    """Ends a thread before each fork by the thread that made this, and starts it again after.

    Counting threads beforehand would not do, since BLAS ends its own inside the fork.
    """

    def __init__(self, end: Callable[[], str], start: Callable[[], None]) -> None:
        """`end` returns the native id of the thread that it ended."""
        self._end, self._start, self._owner = end, start, _thread.get_ident()
        self._away = False
        self._filters: Any = []
        _OPEN.append(self)

    def close(self) -> None:
        _OPEN[:] = [each for each in _OPEN if each is not self]
        self._unfilter()

    def _unfilter(self) -> None:
        filters: Any
        for filters in (self._filters, warnings.filters):
            with contextlib.suppress(ValueError):
                filters.remove(_FILTER)

    def leave(self) -> None:
        self._unfilter()
        if _thread.get_ident() == self._owner:
            self._away, task = True, self._end()
            # The kernel lists a thread for a moment after its last line has run.
            for _ in range(_POLLS):
                time.sleep(_POLL_S)
                if task not in _tasks():
                    break

    def come_back(self, alone: bool) -> None:
        if self._away:
            self._away = False
            self._start()
            # Some versions of Python count the threads only after this.
            if alone:
                self._filters = warnings.filters
                self._filters.insert(0, _FILTER)


_OPEN: list[Absence] = []


def _before() -> None:
    for absence in list(_OPEN) if _WARNS else ():
        absence.leave()


def _after() -> None:
    if _WARNS and _OPEN:
        alone = len(_tasks()) == 1
        for absence in list(_OPEN):
            absence.come_back(alone)


if hasattr(system, "register_at_fork"):
    system.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_OPEN.clear)
