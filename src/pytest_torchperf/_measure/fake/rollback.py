"""Undoes what a trial call or a dry run does to the objects that the user's code can reach.

A closure over a model and its optimizer cannot be copied, sent to a spawned process, or forked
once CUDA runs. So the call is made on the real objects, and they are then put back.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import operator
import random
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ..._probes.denormals.bits import is_plain
from ..._probes.operators.storages import key_of
from ..._probes.torch_private import fake
from ..buffer_copies import Copy
from ..saved_state import SavedState, Undo, keep_version
from .rebinding import exchange
from .tensors import is_fake

_TRAINING = (nn.Module, Optimizer, LRScheduler, torch.amp.GradScaler)
#: Their state mirrors threads, files and processes, which would not go back with it.
_FOREIGN = sys.stdlib_module_names | {
    *("torch", "numpy", "pytest", "_pytest", "pluggy", "pytest_torchperf", "pytest_benchmark")
}
CACHED = type(functools.cache(len))
#: Callables that only lead on, to a function and what it is called with.
_BOUND = (types.MethodType, types.BuiltinMethodType, staticmethod, classmethod, partial)
_ATOMS = frozenset((int, float, bool, str, bytes, type(None)))
#: A container longer than this is data. It is put back, but its items are not searched.
_MOST_ITEMS = 20_000
#: References followed from a function or a model; a model's own parts do not use them up.
_DEPTH = 8
_CONTAINERS = (dict, list, OrderedDict, defaultdict)
_ABSENT = object()


def training_objects() -> list[object]:
    """Every model and optimizer in the process: a function can reach one in untraceable ways."""
    found = gc.get_objects()
    kinds = {kind for kind in set(map(type, found)) if issubclass(kind, _TRAINING)}
    return [each for each in found if type(each) in kinds]


def is_foreign(module: object) -> bool:
    return str(module).partition(".")[0] in _FOREIGN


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


def _put_tensor(tensor: Tensor, kind: type, members: dict[str, Any], data: Tensor) -> None:
    """`Module.to` and `.data =` may have put a fake tensor in its place."""
    if is_fake(tensor):
        real: Tensor = data.detach().as_subclass(kind)
        vars(real).update(members)
        exchange(tensor, real)
    elif (key_of(tensor), tensor.dtype) != (key_of(data), data.dtype):
        tensor.data = data


class Journal:
    """The state of `roots` at one moment. `restore` may be called after each of many trials."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._tensors: dict[int, Tensor] = {}
        #: What always goes back, and by its `id` what each object needs to.
        self._always: list[Undo] = []
        self._undo: dict[int, list[Undo]] = {}
        self._seen: dict[int, object] = {}
        self._held: dict[int, list[object]] = {}
        self._current: list[Undo] = []
        self._generators = SavedState(())
        self.add(roots)

    def add(self, roots: Iterable[object], depth: int = _DEPTH) -> None:
        queue = deque((root, depth) for root in roots)
        while queue:
            value, depth = queue.popleft()
            if type(value) in _ATOMS or id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            self._current = self._undo[id(value)] = []
            depth = _DEPTH if issubclass(type(value), _TRAINING) else depth
            with contextlib.suppress(Exception):  # the user's objects may refuse anything
                following = list(self._note(value))
                if self._current:
                    self._held[id(value)] = _contents(value)
                if depth and len(following) <= _MOST_ITEMS:
                    queue.extend((each, depth - 1) for each in following)

    def add_scope(self, scope: dict[str, Any], *, deep: bool) -> None:
        """A module's variables. Unless `deep`, only they and the containers among them."""
        self.add([scope], 0)
        own = [value for name, value in scope.items() if not name.startswith("__")]
        self.add(own if deep else [v for v in own if type(v) in _CONTAINERS], _DEPTH * deep)

    def knows(self, tensor: Tensor) -> bool:
        return id(tensor) in self._tensors

    def note_tensor(self, tensor: Tensor) -> None:
        if id(tensor) in self._tensors:
            return
        self._tensors[id(tensor)] = tensor
        if tensor.is_leaf:
            if is_plain(tensor):
                with fake.now("no_modes", contextlib.nullcontext)():
                    kept = type(tensor), dict(vars(tensor)), tensor.data
                self._always.append(partial(_put_tensor, tensor, *kept))
            for name in ("requires_grad", "grad"):
                self._always.append(partial(_put_attribute, tensor, name, getattr(tensor, name)))
            if tensor.grad is not None:
                self.note_tensor(tensor.grad)
        self._always.append(keep_version(tensor))

    def keep_values(self, most_bytes: int) -> bool:
        """Copy the tensors too, for trials that really run. False if they take too much room."""
        tensors = [t for t in self._tensors.values() if not (is_lazy(t) or t.is_meta or is_fake(t))]
        if sum(t.numel() * t.element_size() for t in tensors) > most_bytes:
            return False
        self._always += [partial(Copy(tensor).put_back, tensor) for tensor in tensors]
        return True

    def restore(self) -> None:
        _run(self._generators.restore, *chain(*self._undo.values()), *self._always)

    def restore_where(self, is_spoiled: Callable[[list[object], set[int]], bool]) -> None:
        """Only tensors, and the objects whose new contents `is_spoiled` finds fault with."""
        older, spoiled = set(self._seen), set[int]()
        for key, then in self._held.items():
            now = _contents(self._seen[key])
            if len(now) != len(then) or not all(map(operator.is_, now, then)):
                spoiled.update([key] if is_spoiled(now, older) else ())
        for value in self._seen.values():
            # A length beside a cached buffer has to go back with it.
            if issubclass(type(value), nn.Module):
                tables = {
                    id(vars(value)),
                    *(id(v) for v in vars(value).values() if type(v) is dict),
                }
                spoiled |= tables if tables & spoiled else set()
        _run(*chain(*(self._undo.get(key, ()) for key in spoiled)), *self._always)

    def _attribute(self, owner: object, name: str) -> object:
        try:
            value = getattr(owner, name)
        except (AttributeError, ValueError):
            value = _ABSENT
        self._current.append(partial(_put_attribute, owner, name, value))
        return value

    def _note(self, value: Any) -> Iterator[object]:
        """Records one object, and yields those that it leads to."""
        kind, undo = type(value), self._current.append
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
        elif kind is CACHED:
            # Single entries cannot be taken out, and a fake tensor must not stay in.
            misses = value.cache_info().misses
            undo(lambda: value.cache_info().misses == misses or value.cache_clear())
        elif kind in _BOUND:
            yield from gc.get_referents(value)
        elif kind is types.FunctionType:
            yield from self._note_function(value)
        elif issubclass(kind, type):
            for base in value.__mro__:
                if not is_foreign(base.__module__):
                    undo(partial(_put_class, base, dict(vars(base))))
                    yield from vars(base).values()
        elif issubclass(kind, (*_TRAINING, types.SimpleNamespace)) or not is_foreign(
            kind.__module__
        ):
            yield kind
            if kind.__dictoffset__:
                yield object.__getattribute__(value, "__dict__")
            for name, member in vars(kind).items():
                if isinstance(member, types.MemberDescriptorType):
                    yield self._attribute(value, name)

    def _note_function(self, function: types.FunctionType) -> Iterator[object]:
        yield vars(function).get("__wrapped__")
        scope = function.__globals__
        if is_foreign(scope.get("__name__")):
            return
        yield from (function.__defaults__, function.__kwdefaults__, vars(function))
        yield from (self._attribute(cell, "cell_contents") for cell in function.__closure__ or ())
        names = _names(function.__code__)
        self._current += [partial(scope.pop, name, None) for name in names - scope.keys()]
        for name in names & scope.keys():
            value = scope[name]
            self._current.append(partial(scope.__setitem__, name, value))
            yield value
            if type(value) is types.ModuleType and not is_foreign(value.__name__):
                yield from (vars(value)[each] for each in names & vars(value).keys())


def _run(*steps: Undo) -> None:
    for undo in steps:
        with contextlib.suppress(Exception):
            undo()


def _contents(value: Any) -> list[object]:
    if type(value) is types.FunctionType:
        return gc.get_referents(*value.__closure__ or ())
    return list(vars(value).values()) if issubclass(type(value), type) else gc.get_referents(value)


def _put_class(kind: type, members: dict[str, object]) -> None:
    for name in vars(kind).keys() - members.keys():
        delattr(kind, name)
    for name, value in members.items():
        if vars(kind).get(name, _ABSENT) is not value:
            setattr(kind, name, value)
