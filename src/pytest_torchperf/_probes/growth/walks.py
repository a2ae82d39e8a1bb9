"""Readings that walk all of Python's objects, and so wait for a cheap sign of growth."""

from __future__ import annotations

import gc
import sys

from torch import Tensor, nn

from ..._checks.growth.rules import LEAK_BYTES_PER_STEP
from .. import torch_private as private
from ..operators.storages import storage_of
from ..system import host

Reading = dict[str, int]

_TENSORS = (Tensor, nn.Parameter)
#: A container of more items than this keeps its pointers to them on the heap.
_SMALL_ITEMS, _POINTER_BYTES = 64, 8


def _live_bytes() -> int:
    """Of all tensors, for allocators whose own counters cannot be read."""
    sizes = {}
    with private.tensor.no_overrides():
        for each in gc.get_referrers(*_TENSORS):
            on_host = type(each) in _TENSORS and each.is_cpu
            if on_host and (storage := storage_of(each)) is not None:
                sizes[private.tensor.storage_key(storage)] = storage.nbytes()
    return sum(sizes.values())


class LiveTensors:
    """Weighing tensors takes a pass over all objects, so it waits until their number has risen."""

    def __init__(self) -> None:
        self._counted: int | None = None
        self._reading: Reading = {}

    def expire(self) -> None:
        """The same number of tensors may by now be other ones."""
        if self._reading:
            self._counted = -1

    def __call__(self) -> Reading:
        # Each instance refers to its class, so this count moves with their number.
        count, before = sum(map(sys.getrefcount, _TENSORS)), self._counted
        if before is None or (count < before and not self._reading):
            self._counted = count
        elif count != before:
            self._counted, self._reading = count, {"tensors": _live_bytes()}
        return self._reading


def _containers() -> int:
    """Those made less those freed, up to a constant. It errs on the high side."""
    collections = sum(each["collections"] for each in gc.get_stats())
    return int(collections * gc.get_threshold()[0] + gc.get_count()[0])


class Objects:
    """Counting Python's blocks leaves the caches cold for many steps.

    What is kept needs a pointer to it, in a new container or on the heap. So blocks that stand
    still are counted again only when those have room for half a leak, or resident memory shows one.
    """

    def __init__(self, *, waits: bool) -> None:
        self._waits, self._rises = waits, True
        self._latest: Reading = {}
        #: The step, the heap, resident memory and containers, at the last count.
        self._before = (0, 0, 0, 0)

    def read(self, step: int, heap: int, resident: int) -> Reading:
        now = step, heap, resident, _containers()
        gains = (max(0, new - old) for new, old in zip(now, self._before, strict=True))
        steps, heap, resident, containers = gains
        room = (heap // _POINTER_BYTES + containers * (1 + _SMALL_ITEMS)) * host.BLOCK_BYTES
        slight = steps * LEAK_BYTES_PER_STEP / 2
        if not self._waits or self._rises or max(room, resident) > slight:
            earlier, self._latest, self._before = self._latest, host.objects(), now
            self._rises = not earlier or abs(self._latest["objects"] - earlier["objects"]) > slight
        return self._latest
