"""Host memory of this process and its workers."""

from __future__ import annotations

import contextlib
import functools
import gc
import multiprocessing
import os
import sys
from collections.abc import Iterator

import psutil
import torch

_PROC = "/proc"
#: Python's allocator reports blocks, not bytes. Few objects are smaller than this.
_BLOCK_BYTES = 48


def _fields(path: str, *names: bytes) -> list[int] | None:
    """Sizes from a procfs file. It avoids `open`, which tests like to mock."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            text = os.read(descriptor, 8192)
        finally:
            os.close(descriptor)
        return [1024 * int(text.partition(name)[2].split(None, 1)[0]) for name in names]
    except (OSError, IndexError, ValueError):
        return None


def _heap() -> int:
    info = psutil.heap_info()
    return int(info.heap_used + info.mmap_used)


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
    return {"objects": sys.getallocatedblocks() * _BLOCK_BYTES}


def resident() -> dict[str, int]:
    """Resident memory without the pages of mapped files, and all address space in use."""
    sizes = _fields(f"{_PROC}/self/status", b"RssAnon:", b"RssShmem:", b"VmSize:")
    if sizes is not None:
        return {"resident": sizes[0] + sizes[1], "mapped": sizes[2]}
    info = psutil.Process().memory_info()
    return {"resident": info.rss, "mapped": info.vms}


def resident_set() -> int:
    sizes = _fields(f"{_PROC}/self/status", b"VmRSS:")
    return sizes[0] if sizes else psutil.Process().memory_info().rss


def high_water() -> int:
    """The largest resident set of this process's life so far, or 0 if it is not known."""
    sizes = _fields(f"{_PROC}/self/status", b"VmHWM:")
    return sizes[0] if sizes else getattr(psutil.Process().memory_info(), "peak_wset", 0)


def worker_ids() -> list[int]:
    return [child.pid for child in multiprocessing.active_children() if child.pid]


def worker_memory(pid: int) -> int | None:
    """A worker's own share of memory, without what it shares with its parent or with files."""
    sizes = _fields(f"{_PROC}/{pid}/smaps_rollup", b"Pss_Anon:")
    if sizes is not None:
        return sizes[0]
    try:
        process = psutil.Process(pid)
        # macOS may refuse, or hang on, a full reading of another process.
        if sys.platform == "darwin":
            return int(process.memory_info().rss)
        return int(process.memory_full_info().uss)
    except psutil.Error:
        return None


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """The plugin's own short-lived objects must not set off a collection of the user's garbage."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def trim() -> int:
    """Hand the heap's free pages back to the system. Returns the bytes that went."""
    if not hasattr(psutil, "heap_trim"):
        return 0
    before = resident()["resident"]
    psutil.heap_trim()
    return before - resident()["resident"]
