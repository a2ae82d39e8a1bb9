"""Denormals in what a call reads from outside, and in what it computes."""

from __future__ import annotations

from collections import Counter

from ..denormals import bits as denormals
from .calls import Call, tensors
from .storages import Storages, key_of

#: Fused operators return scratch space after their first result.
_FIRST_RESULT_ONLY = ("rnn", "attention", "batch_norm", "ctc")


class Values:
    def __init__(self) -> None:
        #: By storage: the count in the largest part of it that was read, and that part's shape.
        self.outside: dict[int, tuple[denormals.Count, tuple[int, ...]]] = {}
        #: By module and operator.
        self.found: Counter[tuple[int | str, str]] = Counter()
        self.total: Counter[tuple[int | str, str]] = Counter()
        self.on_accelerator = False

    def read(self, call: Call, storages: Storages) -> None:
        for tensor in tensors(call.args):
            key = key_of(tensor)
            if key is None or key in storages:
                continue
            if key not in self.outside or self.outside[key][0].total < tensor.numel():
                count = denormals.count(tensor)
                if count is not None:
                    self.outside[key] = (count, tuple(tensor.shape))
                    self.on_accelerator |= tensor.device.type != "cpu"

    def computed(self, call: Call, owner: int | str) -> None:
        name, results = call.operator.name, tensors(call.out)
        for tensor in results[:1] if any(w in name for w in _FIRST_RESULT_ONLY) else results:
            count = denormals.count(tensor)
            if count is not None:
                self.found[owner, name] += count.found
                self.total[owner, name] += count.total
