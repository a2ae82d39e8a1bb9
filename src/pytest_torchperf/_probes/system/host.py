"""Host memory of this process and its workers."""

from __future__ import annotations

import functools
import multiprocessing.process
import os
import sys

import psutil
import torch

from . import procfs

_PROC = "/proc"
#: Python's allocator reports blocks, not bytes. Few objects are smaller than this.
BLOCK_BYTES = 48
#: Before this version, glibc counts its heap in 32 bits.
_WIDE_GLIBC = (2, 33)
_WRAP = 2**32


def _fields(path: str, *names: str) -> list[int] | None:
    """Sizes from a procfs file."""
    text = procfs.read(path) or ""
    try:
        return [1024 * int(text.partition(name)[2].split(None, 1)[0]) for name in names]
    except (IndexError, ValueError):
        return None


def _has_narrow_counters() -> bool:
    try:
        name, _, version = (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")
        return name == "glibc" and tuple(map(int, version.split(".")[:2])) < _WIDE_GLIBC
    except (AttributeError, OSError, ValueError):
        return False


_NARROW = _has_narrow_counters()


def unwrapped(counted: int, near: int) -> int:
    """Of the sizes that a 32-bit counter would give as `counted`, the one closest to `near`."""
    low = counted % _WRAP
    return low + _WRAP * max(0, round((near - low) / _WRAP))


def _heap() -> int:
    info = psutil.heap_info()
    used = int(info.heap_used + info.mmap_used)
    # A counter that has turned negative arrives as an enormous number.
    return unwrapped(used, resident()["resident"]) if _NARROW or used >= 2**63 else used


@functools.cache
def heap_sees_tensors() -> bool:
    """False with another allocator (jemalloc, mimalloc) or another C library (musl)."""
    if not hasattr(psutil, "heap_info"):
        return False
    before, probe = _heap(), torch.UntypedStorage(2**16, device="cpu")  # type: ignore[no-untyped-call]
    return _heap() - before >= probe.nbytes() // 2


def heap() -> dict[str, int]:
    return {"heap": _heap()} if heap_sees_tensors() else {}


def objects() -> dict[str, int]:
    return {"objects": sys.getallocatedblocks() * BLOCK_BYTES}


def resident() -> dict[str, int]:
    """Resident memory without the pages of mapped files, and all address space in use."""
    sizes = _fields(f"{_PROC}/self/status", "RssAnon:", "RssShmem:", "VmSize:")
    if sizes is not None:
        return {"resident": sizes[0] + sizes[1], "mapped": sizes[2]}
    info = psutil.Process().memory_info()
    return {"resident": info.rss, "mapped": info.vms}


def resident_set() -> int:
    sizes = _fields(f"{_PROC}/self/status", "VmRSS:")
    return sizes[0] if sizes else psutil.Process().memory_info().rss


def resident_and_record() -> tuple[int, int]:
    """The resident set, and the largest of this process's life so far (0 if it is not known)."""
    if sizes := _fields(f"{_PROC}/self/status", "VmRSS:", "VmHWM:"):
        return sizes[0], sizes[1]
    # psutil 8 renamed the field, and warns of the old name.
    info = psutil.Process().memory_info()
    return info.rss, int(getattr(info, "peak_rss", None) or getattr(info, "peak_wset", 0))


def _is_running(pid: int) -> bool:
    # The state follows the command's name, which is in brackets.
    state = (procfs.read(f"{_PROC}/{pid}/stat") or "").rpartition(") ")[2][:1]
    return state not in ("", "Z", "X")


def worker_ids() -> list[int]:
    """The running processes that `multiprocessing` has started, in order."""
    # `active_children` reaps those that have ended, through functions that a test may mock.
    started = list(getattr(multiprocessing.process, "_children", ()))
    if started and procfs.read(f"{_PROC}/self/stat") is None:
        return sorted(child.pid for child in multiprocessing.active_children() if child.pid)
    return sorted(child.pid for child in started if child.pid and _is_running(child.pid))


def worker_memory(pid: int) -> int | None:
    """A worker's own share of memory, without what it shares with its parent or with files."""
    sizes = _fields(f"{_PROC}/{pid}/smaps_rollup", "Pss_Anon:")
    if sizes is not None:
        return sizes[0]
    # Older kernels lack that field.
    sizes = _fields(f"{_PROC}/{pid}/smaps_rollup", "Private_Clean:", "Private_Dirty:")
    if sizes is not None:
        return sum(sizes)
    if procfs.read(f"{_PROC}/self/stat") is not None and not _is_running(pid):
        return None
    try:
        process = psutil.Process(pid)
        # macOS may refuse, or hang on, a full reading of another process.
        if sys.platform == "darwin":
            return int(process.memory_info().rss)
        read = getattr(process, "memory_footprint", None) or process.memory_full_info
        return int(read().uss)
    except psutil.Error:
        return None


def trim() -> int:
    """Hand the heap's free pages back to the system. Returns the bytes that went."""
    if not hasattr(psutil, "heap_trim"):
        return 0
    before = resident()["resident"]
    psutil.heap_trim()
    return before - resident()["resident"]
