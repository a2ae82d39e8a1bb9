"""How much host memory a large allocation could get, in a container or a batch job too."""

from __future__ import annotations

from typing import NamedTuple

from . import cgroups, procfs, unpatched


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
    free, total = map(min, zip(_of_machine(), *cgroups.memory(), strict=True))
    return Capacity(max(0, free), total)
