"""How much host memory a large allocation could get, in a container too."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import NamedTuple

import psutil

_CGROUP = Path("/sys/fs/cgroup")
#: The limit, the usage and the statistics of cgroup versions 2 and 1.
_FILES = (
    ("memory.max", "memory.current", "memory.stat"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat"),
)


class Capacity(NamedTuple):
    free: int
    total: int


def of_host() -> Capacity:
    memory = psutil.virtual_memory()
    free, total = int(memory.available), int(memory.total)
    for names in _FILES:
        with contextlib.suppress(OSError, ValueError):
            limit, used, text = ((_CGROUP / name).read_text("ascii") for name in names)
            stat = dict(line.split() for line in text.splitlines())
            # Cached files count as used, and fill any container, but give way when asked.
            cached = sum(int(stat.get(key, 0)) for key in ("active_file", "inactive_file"))
            free, total = min(free, int(limit) - int(used) + cached), min(total, int(limit))
    return Capacity(max(0, free), total)
