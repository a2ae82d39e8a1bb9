"""The memory and processors that this process may have, in a container or a batch job too.

Each control group above its own limits it too.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from . import procfs, unpatched

_ROOT, _MEMBERSHIP = "/sys/fs/cgroup", "/proc/self/cgroup"
#: The limit, the usage, and the prefix of statistics that include subgroups: versions 2 and 1.
_MEMORY = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def folders(controller: str, membership: str) -> set[str]:
    """Under the root. Some may not exist: a container has its own group mounted as the root."""
    found = {"", f"/{controller}"}
    for line in membership.splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        parts = [part for part in path.split("/") if part]
        # A group outside this namespace is named through "..", and cannot be read.
        if ".." not in parts and (not controllers or controller in controllers.split(",")):
            folder = f"/{controller}" if controllers else ""
            for part in parts:
                found.add(folder := f"{folder}/{part}")
    return found


def _own(controller: str) -> list[str]:
    return [_ROOT + each for each in folders(controller, procfs.read(_MEMBERSHIP) or "")]


def _numbers(path: str) -> list[int]:
    """Empty where the file is missing, or says "max"."""
    try:
        return [int(word) for word in (procfs.read(path) or "").split()]
    except ValueError:
        return []


def _of_groups() -> Iterator[tuple[int, int]]:
    """The free and the total bytes of each group that has a limit."""
    for folder in _own("memory"):
        for limit_file, usage_file, prefix in _MEMORY:
            with contextlib.suppress(ValueError):
                [limit] = _numbers(f"{folder}/{limit_file}")
                [used] = _numbers(f"{folder}/{usage_file}")
                stat = procfs.table(f"{folder}/memory.stat")
                # Cached files count as used, and fill any container, but give way when asked.
                cached = sum(stat.get(prefix + key, 0) for key in ("active_file", "inactive_file"))
                yield limit - used + cached, limit


@functools.cache
def quota() -> float:
    """The tightest quota of processor time, in cores."""
    least = math.inf
    for folder in _own("cpu"):
        numbers = _numbers(f"{folder}/cpu.max") or (
            _numbers(f"{folder}/cpu.cfs_quota_us") + _numbers(f"{folder}/cpu.cfs_period_us")
        )
        if len(numbers) == 2 and min(numbers) > 0:
            least = min(least, numbers[0] / numbers[1])
    return least


class Capacity(NamedTuple):
    free: int
    total: int


def _of_machine() -> tuple[int, int]:
    kibibytes = procfs.table("/proc/meminfo")
    if kibibytes.get("MemAvailable") and kibibytes.get("MemTotal"):
        return 1024 * kibibytes["MemAvailable"], 1024 * kibibytes["MemTotal"]
    memory = unpatched.psutil().virtual_memory()
    return int(memory.available), int(memory.total)


def of_host() -> Capacity:
    free, total = map(min, zip(_of_machine(), *_of_groups(), strict=True))
    return Capacity(max(0, free), total)
