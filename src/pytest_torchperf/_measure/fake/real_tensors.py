"""The tensors of a trace that do have data: how large they may be, and which can be believed."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import Tensor, nn

from ..._probes.operators.calls import tensors
from ..._probes.operators.storages import storage_of
from ..._probes.torch_private import fake
from .shapes import has_fractions
from .tensors import is_fake

#: Results of up to so many bytes may be real: floats, and integers or booleans.
_SMALL_FLOATS, _SMALL_OTHERS = 2**18, 2**20
#: Larger integer and boolean tensors are real while together they take no more than this.
_BUDGET = 2**27
#: What imports make is real, since later tests share it. More than this is a model.
_IMPORTED = 2**30


def _storages(given: list[Tensor]) -> list[torch.UntypedStorage]:
    return [each for each in map(storage_of, given) if each is not None]


class RealTensors:
    def __init__(self) -> None:
        #: Storages: those made in the trace, the large ones of them, and those that missed a write.
        self._made, self._large, self._spoiled = (weakref.WeakSet[Any]() for _ in range(3))
        self._imported = weakref.WeakSet[Any]()
        #: The bytes that older storages held before they were written to.
        self._overwritten = weakref.WeakKeyDictionary[Any, Any]()

    def own(self, out: Any) -> Any:
        """Notes results as made in the trace."""
        for storage in _storages(tensors(out)):
            self._made.add(storage)
            if storage.nbytes() > _SMALL_OTHERS:
                self._large.add(storage)
        return out

    def is_own(self, tensor: Tensor) -> bool:
        return storage_of(tensor) in self._made

    def spoil(self, written: list[Tensor]) -> None:
        """Values that do not exist were meant to be written to these."""
        self._spoiled.update(each.untyped_storage() for each in written if not is_fake(each))

    def is_spoiled(self, tensor: Tensor) -> bool:
        return bool(self._spoiled) and storage_of(tensor) in self._spoiled

    def is_known(self, tensor: Tensor) -> bool:
        """Whether it may be computed with. A weight may not, even if it has data."""
        is_weight = isinstance(tensor, nn.Parameter) and tensor.is_floating_point()
        return not (is_fake(tensor) or self.is_spoiled(tensor) or tensor.requires_grad or is_weight)

    def has_room(self, floats: int, others: int) -> bool:
        if floats > _SMALL_FLOATS or others <= _SMALL_OTHERS:
            return floats <= _SMALL_FLOATS
        return others + sum(each.nbytes() for each in self._large) <= _BUDGET

    def has_room_in_imports(self, out: Any) -> bool:
        """Notes results as made by an import."""
        self._imported.update(s for s in _storages(tensors(out)) if s.nbytes() > _SMALL_FLOATS)
        return sum(each.nbytes() for each in self._imported) <= _IMPORTED

    def reads_stored(self, dtype: torch.dtype, scalar: bool, size: int) -> bool:
        """Whether a checkpoint's tensor is read, as token ids, positions and step counters are."""
        return (
            (scalar and self.has_room(size, 0)) if has_fractions(dtype) else self.has_room(0, size)
        )

    def may_write(self, tensor: Tensor) -> bool:
        """An older one has to be copied first."""
        return self.is_own(tensor) or tensor.untyped_storage().nbytes() <= _SMALL_OTHERS

    def run(self, func: Any, args: Any, kwargs: Any, written: list[Tensor]) -> Any:
        for storage in _storages(written):
            is_older = storage not in self._made and storage.device.type != "meta"
            if is_older and storage not in self._overwritten:
                with fake.no_modes():
                    self._overwritten[storage] = storage.clone()  # type: ignore[no-untyped-call]
        out = func(*args, **kwargs)
        return out if written else self.own(out)

    def put_back(self) -> None:
        with fake.no_modes():
            for storage, saved in list(self._overwritten.items()):
                if storage.nbytes() == saved.nbytes():
                    storage.copy_(saved)
