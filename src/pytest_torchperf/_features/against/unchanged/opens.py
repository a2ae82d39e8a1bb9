"""Learns from the kernel that a file was opened, which native code hides from Python."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from collections.abc import Iterable

_IN_OPEN = 0x20
_EVENT_BYTES = 2**16


class Opens:
    """It hears of every process. One that is not the test's only costs a needless timing."""

    def __init__(self, files: Iterable[str]) -> None:
        self._files: dict[int, str] = {}
        #: The files of which it would hear. Only Linux tells, and only of so many.
        self.watched: set[str] = set()
        if sys.platform != "linux":
            return
        library = ctypes.CDLL(None)
        self._descriptor = library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        for file in files:
            number = library.inotify_add_watch(self._descriptor, os.fsencode(file), _IN_OPEN)
            if number >= 0:
                self._files[number] = file
                self.watched.add(file)

    def first(self) -> str | None:
        """The first of them that was opened since this was last asked."""
        events = b""
        try:
            while self._files:
                events += os.read(self._descriptor, _EVENT_BYTES)
        except BlockingIOError:
            pass
        return self._files.get(struct.unpack_from("i", events)[0]) if events else None
