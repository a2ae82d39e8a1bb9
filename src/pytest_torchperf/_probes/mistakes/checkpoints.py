"""A state dict that is still held when the model that took it is at work."""

from __future__ import annotations

import collections
import contextlib
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from ..._model.mistakes import KeptCheckpoint, Origin
from .. import models
from .. import torch_private as private
from ..growth.roots import Root, references
from ..operators.storages import storage_of
from .origins import origin

#: Less than this is not worth a search for its holder.
_LEAST_BYTES = 2**20
_MOST_OBJECTS, _MOST_ITEMS = 20_000, 64


def _storages(values: Iterable[Any]) -> Iterator[Any]:
    found = (storage_of(each) for each in values if issubclass(type(each), Tensor))
    return (each for each in found if each is not None and each.device.type != "meta")


def _weights(model: nn.Module) -> Iterator[Tensor]:
    return (tensor for part in model.modules() for _, tensor in models.own_tensors(part))


def _objects(roots: Iterable[Root]) -> Iterator[Root]:
    """All that the roots lead to, the nearest first."""
    queue, seen = collections.deque(roots), set[int]()
    while queue and len(seen) < _MOST_OBJECTS:
        name, place, value = root = queue.popleft()
        if id(value) not in seen:
            seen.add(id(value))
            yield root
            with contextlib.suppress(Exception):  # any object's own methods may raise
                children = references(value, _MOST_ITEMS)[1]
                queue.extend(Root(name + step, place, child) for step, child in children)


class Checkpoints:
    def __init__(self) -> None:
        #: The storages that the latest large load was given, until they have been looked for.
        self.pending: list[weakref.ref[Any]] = []
        self._origin: Origin = ()
        self._loaded: weakref.WeakSet[Any] = weakref.WeakSet()
        self.kept: KeptCheckpoint | None = None

    def on_load(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        state = args[1] if len(args) > 1 else kwargs.get("state_dict")
        if not isinstance(state, dict):
            return
        with private.tensor.no_overrides():
            storages = list(_storages(dict.values(state)))
        if sum(each.nbytes() for each in storages) < _LEAST_BYTES:
            return
        if storages[0] in self._loaded:  # it was kept in order to be loaded again
            self.pending, self.kept = [], None
        else:
            self._loaded.add(storages[0])
            self.pending, self._origin = list(map(weakref.ref, storages)), origin()

    def look(self, known: Iterable[nn.Module], roots: Iterable[Root]) -> None:
        """What a model's own weights share is no copy: they were assigned, or are another's."""
        pending, self.pending = self.pending, []
        alive = {id(each): each for reference in pending if (each := reference()) is not None}

        def size_without(weights: Iterable[Tensor]) -> int:
            for storage in _storages(weights):
                alive.pop(id(storage), None)
            return sum(each.nbytes() for each in alive.values())

        with private.tensor.no_overrides():
            if not alive or size_without(w for m in known for w in _weights(m)) < _LEAST_BYTES:
                return
            holder, weights = None, list[Tensor]()
            for each in _objects(roots):
                if issubclass(type(each.value), nn.Module) and models.is_built(each.value):
                    weights += [tensor for _, tensor in models.own_tensors(each.value)]
                elif holder is None and _holds(each.value, alive):
                    holder = each
            if holder is not None and (size := size_without(weights)) >= _LEAST_BYTES:
                self.kept = KeptCheckpoint(size, self._origin, holder.name, holder.place)


def _holds(value: Any, storages: Mapping[int, object]) -> bool:
    if not issubclass(type(value), dict):
        return False
    return any(id(each) in storages for each in _storages(list(dict.values(value))))
