"""Which processor this thread is on, and how long it has waited for one. Only Linux tells."""

from __future__ import annotations

import contextlib
import os
import sys

_PROCESSOR_FIELD = 36


def _read(name: str) -> bytes:
    with open(f"/proc/thread-self/{name}", "rb", buffering=0) as file:
        return file.read(1024)


def processor() -> int | None:
    try:
        return int(_read("stat").rpartition(b")")[2].split()[_PROCESSOR_FIELD])
    except (OSError, IndexError, ValueError):
        return None


def queued_s() -> float:
    """The time that this thread has spent ready to run while something else had its processor."""
    try:
        return int(_read("schedstat").split()[1]) / 1e9
    except (OSError, IndexError, ValueError):
        return 0.0


def move_to(number: int | None) -> None:
    """Go to that processor without being bound to it, which new threads would inherit."""
    if number is not None and sys.platform == "linux":
        with contextlib.suppress(OSError):
            allowed = os.sched_getaffinity(0)
            if number in allowed:
                os.sched_setaffinity(0, {number})
                os.sched_setaffinity(0, allowed)
