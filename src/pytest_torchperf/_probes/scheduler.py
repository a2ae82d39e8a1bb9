"""What the machine did to a timing: waits for a processor, page faults, and its own speed."""

from __future__ import annotations

import contextlib
import io
import math
import os
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

from .clock import Clock

_TASKS = "/proc/self/task"
_YARDSTICK_GAP_S = 0.03
#: A task in C that allocates nothing: the speed of one in Python varies from process to process.
_YARDSTICK_DATA = bytes(4096)
_YARDSTICK_REPEATS = 24
_CGROUP = Path("/sys/fs/cgroup")
#: The plugin's own threads, whose waits delay no measurement.
own_threads: set[str] = set()


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    #: Run-queue wait of all threads, where the kernel reports it.
    stalled_s: float | None
    page_faults: int


def _stalled_s() -> float | None:
    waits = []
    with contextlib.suppress(OSError):
        for task in set(os.listdir(_TASKS)) - own_threads:
            with (
                contextlib.suppress(OSError, IndexError),
                io.FileIO(f"{_TASKS}/{task}/schedstat") as file,
            ):
                waits.append(int(file.read().split()[1]))
    return sum(waits) / 1e9 if any(waits) else None


def _page_faults() -> int:
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().num_page_faults)
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def usage() -> Usage:
    return Usage(Clock.now(), Clock.processor(), _stalled_s(), _page_faults())


def used(start: Usage, end: Usage) -> tuple[float, float, int]:
    """Processor seconds, stalled seconds and page faults between two readings."""
    wall_s, cpu_s = end.wall_s - start.wall_s, end.cpu_s - start.cpu_s
    if start.stalled_s is None or end.stalled_s is None:
        stalled_s = wall_s - cpu_s
    else:
        stalled_s = min(end.stalled_s - start.stalled_s, wall_s)
    return cpu_s, max(stalled_s, 0.0), end.page_faults - start.page_faults


class Yardstick:
    """The least time seen for a fixed task that needs neither memory nor other threads."""

    def __init__(self) -> None:
        self.least_s: float | None = None
        self._next_s = 0.0

    def read(self) -> None:
        """Does nothing if it has run a moment ago."""
        if Clock.now() < self._next_s:
            return
        zlib.adler32(_YARDSTICK_DATA)  # into the cache
        started = Clock.now()
        for _ in range(_YARDSTICK_REPEATS):
            zlib.adler32(_YARDSTICK_DATA)
        took = Clock.now() - started
        self.least_s = min(took, self.least_s or took)
        self._next_s = started + _YARDSTICK_GAP_S


def _quota() -> float:
    with contextlib.suppress(OSError, ValueError):
        quota, period = (_CGROUP / "cpu.max").read_text().split()
        return int(quota) / int(period)
    with contextlib.suppress(OSError, ValueError):
        allowed = int((_CGROUP / "cpu/cpu.cfs_quota_us").read_text())
        if allowed > 0:
            return allowed / int((_CGROUP / "cpu/cpu.cfs_period_us").read_text())
    return math.inf


def usable_cores() -> int:
    """What the machine, the affinity mask and a container's quota allow."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return math.ceil(min(cores, _quota()))
