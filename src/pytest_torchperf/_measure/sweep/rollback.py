"""Undoes what a trial call does to the objects that the user's function can reach.

A closure over a model and its optimizer cannot be copied, sent to a spawned process, or forked
once CUDA runs. So the call is made on the real objects, and they are then put back.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import random
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ..buffer_copies import Copy
from ..saved_state import SavedState, Undo, keep_version

_TRAINING = (nn.Module, Optimizer, LRScheduler, torch.amp.GradScaler)
#: Their state mirrors threads, files and processes, which would not go back with it.
_FOREIGN = sys.stdlib_module_names | {
    *("torch", "numpy", "pytest", "_pytest", "pluggy", "pytest_torchperf", "pytest_benchmark")
}
_CACHED = type(functools.cache(len))
#: Callables that only lead on, to a function and what it is called with.
_BOUND = (types.MethodType, types.BuiltinMethodType, staticmethod, classmethod, partial)
_ATOMS = frozenset((int, float, bool, str, bytes, type(None)))
#: A container longer than this is data. It is put back, but its items are not searched.
_MOST_ITEMS = 20_000
#: References followed from a function or a model; a model's own parts do not use them up.
_DEPTH = 8
_ABSENT = object()


def training_objects() -> list[object]:
    """Every model and optimizer in the process: a function can reach one in untraceable ways."""
    found = gc.get_objects()
    kinds = {kind for kind in set(map(type, found)) if issubclass(kind, _TRAINING)}
    return [each for each in found if type(each) in kinds]


def _is_foreign(owner: object) -> bool:
    return str(getattr(owner, "__module__", "")).partition(".")[0] in _FOREIGN


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)


def _put_mapping(mapping: dict[Any, Any], items: list[tuple[Any, Any]]) -> None:
    if [(id(k), id(v)) for k, v in mapping.items()] != [(id(k), id(v)) for k, v in items]:
        mapping.clear()
        for key, value in items:
            mapping[key] = value


def _put_items(holder: Any, items: list[Any]) -> None:
    if list(map(id, holder)) != list(map(id, items)):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(items)


def _put_attribute(owner: object, name: str, value: object) -> None:
    if value is _ABSENT:
        delattr(owner, name)
    elif getattr(owner, name, _ABSENT) is not value:
        setattr(owner, name, value)


class Journal:
    """The state of `roots` at one moment. `restore` may be called after each of many trials."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._tensors: dict[int, Tensor] = {}
        self._undo: list[Undo] = [SavedState(()).restore]
        self._seen: dict[int, object] = {}
        queue = deque((root, _DEPTH) for root in roots)
        while queue:
            value, depth = queue.popleft()
            if type(value) in _ATOMS or id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            depth = _DEPTH if issubclass(type(value), _TRAINING) else depth
            with contextlib.suppress(Exception):  # the user's objects may refuse anything
                following = list(self._note(value))
                if depth and len(following) <= _MOST_ITEMS:
                    queue.extend((each, depth - 1) for each in following)

    def note_tensor(self, tensor: Tensor) -> None:
        if id(tensor) in self._tensors:
            return
        self._tensors[id(tensor)] = tensor
        if tensor.is_leaf:
            grad = self._attribute(tensor, "grad")
            self._attribute(tensor, "requires_grad")
            if isinstance(grad, Tensor):
                self.note_tensor(grad)
        self._undo.append(keep_version(tensor))

    def keep_values(self, most_bytes: int) -> bool:
        """Copy the tensors too, for trials that really run. False if they take too much room."""
        tensors = [t for t in self._tensors.values() if not is_lazy(t) and not t.is_meta]
        if sum(t.numel() * t.element_size() for t in tensors) > most_bytes:
            return False
        self._undo += [partial(Copy(tensor).put_back, tensor) for tensor in tensors]
        return True

    def restore(self) -> None:
        for undo in self._undo:
            with contextlib.suppress(Exception):
                undo()

    def _attribute(self, owner: object, name: str) -> object:
        try:
            value = getattr(owner, name)
        except (AttributeError, ValueError):
            value = _ABSENT
        self._undo.append(partial(_put_attribute, owner, name, value))
        return value

    def _note(self, value: Any) -> Iterator[object]:
        """Records one object, and yields those that it leads to."""
        kind, undo = type(value), self._undo.append
        if issubclass(kind, Tensor):
            self.note_tensor(value)
        elif issubclass(kind, dict):
            undo(partial(_put_mapping, value, list(value.items())))
            yield from value.values()
        elif issubclass(kind, (list, set, deque)):
            undo(partial(_put_items, value, list(value)))
            yield from value
        elif issubclass(kind, tuple):
            yield from value
        elif kind in (torch.Generator, numpy.random.RandomState):
            undo(partial(value.set_state, value.get_state()))
        elif kind is random.Random:
            undo(partial(value.setstate, value.getstate()))
        elif kind is numpy.random.Generator:
            self._attribute(value.bit_generator, "state")
        elif kind is _CACHED:
            # Single entries cannot be taken out, and a fake tensor must not stay in.
            misses = value.cache_info().misses
            undo(lambda: value.cache_info().misses == misses or value.cache_clear())
        elif kind in _BOUND:
            yield from gc.get_referents(value)
        elif kind is types.FunctionType:
            yield from self._note_function(value)
        elif issubclass(kind, type):
            for base in value.__mro__:
                if not _is_foreign(base):
                    undo(partial(_put_class, base, dict(vars(base))))
                    yield from vars(base).values()
        elif issubclass(kind, (*_TRAINING, types.SimpleNamespace)) or not _is_foreign(kind):
            yield kind
            if kind.__dictoffset__:
                yield object.__getattribute__(value, "__dict__")
            for name, member in vars(kind).items():
                if isinstance(member, types.MemberDescriptorType):
                    yield self._attribute(value, name)

    def _note_function(self, function: types.FunctionType) -> Iterator[object]:
        yield vars(function).get("__wrapped__")
        scope = function.__globals__
        if str(scope.get("__name__")).partition(".")[0] in _FOREIGN:
            return
        yield from (function.__defaults__, function.__kwdefaults__, vars(function))
        yield from (self._attribute(cell, "cell_contents") for cell in function.__closure__ or ())
        names = _names(function.__code__)
        self._undo += [partial(scope.pop, name, None) for name in names - scope.keys()]
        for name in names & scope.keys():
            value = scope[name]
            self._undo.append(partial(scope.__setitem__, name, value))
            yield value
            if type(value) is types.ModuleType and value.__name__.split(".")[0] not in _FOREIGN:
                yield from (vars(value)[each] for each in names & vars(value).keys())


def _put_class(kind: type, members: dict[str, object]) -> None:
    for name in vars(kind).keys() - members.keys():
        delattr(kind, name)
    for name, value in members.items():
        if vars(kind).get(name, _ABSENT) is not value:
            setattr(kind, name, value)
