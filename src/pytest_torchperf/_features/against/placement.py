"""Which processor this thread is on, and how long it has waited for one. Only Linux tells."""

from __future__ import annotations

import contextlib

from ..._probes.system import procfs
from ..._probes.system.unpatched import system

_THREAD = "/proc/thread-self"
_PROCESSOR_FIELD = 36


def processor() -> int | None:
    stat = procfs.read(f"{_THREAD}/stat") or ""
    try:
        return int(stat.rpartition(")")[2].split()[_PROCESSOR_FIELD])
    except (IndexError, ValueError):
        return None


def queued_s() -> float:
    """The time that this thread has spent ready to run while something else had its processor."""
    return procfs.queued_s(_THREAD)


def move_to(number: int | None) -> None:
    """Go to that processor without being bound to it, which new threads would inherit."""
    if number is not None and hasattr(system, "sched_setaffinity"):
        with contextlib.suppress(OSError):
            allowed = system.sched_getaffinity(0)
            if number in allowed:
                system.sched_setaffinity(0, {number})
                system.sched_setaffinity(0, allowed)
