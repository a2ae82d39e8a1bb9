"""Tensor memory, counted by storage so that the figure is the same on every machine."""

from __future__ import annotations

import weakref
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import torch_private as private

#: Who made a storage: the module's `id` or a word, and the operator.
Maker = tuple[int | str, str]


def storage_of(tensor: Tensor) -> torch.UntypedStorage | None:
    try:
        return tensor.untyped_storage() if private.tensor.has_storage(tensor) else None
    except RuntimeError:
        return None


def key_of(tensor: Tensor) -> int | None:
    storage = storage_of(tensor)
    return None if storage is None else private.tensor.storage_key(storage)


@dataclass(slots=True)
class _Block:
    size: int
    device: str
    maker: Maker
    born: int
    reference: Any = None


class Storages:
    """Follows the storages made since it began. Older ones are neither counted nor credited."""

    def __init__(self) -> None:
        self.peaks: dict[str, int] = {}
        self._levels: Counter[str] = Counter()
        self._live: dict[int, _Block] = {}
        self._clock = 0
        #: The highest peak of any device: when and where it was, and what has been freed since.
        self._top, self._top_clock, self._top_device = 0, 0, ""
        self._freed_since_top: list[_Block] = []

    def __contains__(self, key: int | None) -> bool:
        return key in self._live

    def add(self, tensor: Tensor, older: set[int | None], maker: Maker) -> int:
        """Returns the bytes that this result newly took. `older` has its arguments' keys."""
        storage = storage_of(tensor)
        if storage is None or tensor.device.type == "meta":
            return 0
        key, size = private.tensor.storage_key(storage), storage.nbytes()
        block = self._live.get(key)
        if block is None:
            if key in older:
                return 0
            self._clock += 1
            block = self._live[key] = _Block(0, str(tensor.device), maker, self._clock)
            block.reference = weakref.ref(storage, partial(self._free, key))
        gained, block.size = size - block.size, size
        self._raise(block.device, gained)
        return max(gained, 0)

    def hold_briefly(self, device: str, size: int, maker: Maker) -> None:
        """Memory that an operator held inside and gave back."""
        self._clock += 1
        self._live[0] = _Block(size, device, maker, self._clock)
        self._raise(device, size)
        self._free(0)

    def _raise(self, device: str, gained: int) -> None:
        level = self._levels[device] = self._levels[device] + gained
        if level > self.peaks.get(device, 0):
            self.peaks[device] = level
        if level > self._top:
            self._top, self._top_clock, self._top_device = level, self._clock, device
            self._freed_since_top.clear()

    def _free(self, key: int, _: object = None) -> None:
        block = self._live.pop(key, None)
        if block is not None:
            self._levels[block.device] -= block.size
            if block.born <= self._top_clock:
                self._freed_since_top.append(block)

    def at_peak(self) -> Counter[Maker]:
        held: Counter[Maker] = Counter()
        for block in (*list(self._live.values()), *self._freed_since_top):
            if block.born <= self._top_clock and block.device == self._top_device:
                held[block.maker] += block.size
        return held

    def close(self) -> None:
        for block in list(self._live.values()):
            block.reference = None
