"""The bytes in live tensors, for allocators whose own counters cannot be read."""

from __future__ import annotations

import gc
import sys

from torch import Tensor, nn

from .. import torch_private as private
from ..operators.storages import storage_of

_KINDS = (Tensor, nn.Parameter)


def _live_bytes() -> int:
    sizes = {}
    with private.tensor.no_overrides():
        for each in gc.get_referrers(*_KINDS):
            on_host = type(each) in _KINDS and each.is_cpu
            if on_host and (storage := storage_of(each)) is not None:
                sizes[private.tensor.storage_key(storage)] = storage.nbytes()
    return sum(sizes.values())


class LiveTensors:
    """Weighing them takes a pass over all objects, so it waits until their number has risen."""

    def __init__(self) -> None:
        self._counted: int | None = None
        self._reading: dict[str, int] = {}

    def expire(self) -> None:
        """The same number of tensors may by now be other ones."""
        if self._reading:
            self._counted = -1

    def __call__(self) -> dict[str, int]:
        # Each instance refers to its class, so this count moves with their number.
        count, before = sum(map(sys.getrefcount, _KINDS)), self._counted
        if before is None or (count < before and not self._reading):
            self._counted = count
        elif count != before:
            self._counted, self._reading = count, {"tensors": _live_bytes()}
        return self._reading
