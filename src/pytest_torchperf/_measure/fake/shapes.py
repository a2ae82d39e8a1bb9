"""The results of an operator, from the shapes of its arguments.

torch's fake mode is asked once for each distinct call. A model repeats its layers and a test its
steps, so nearly all calls are answered from memory, at a fraction of the cost.
"""

from __future__ import annotations

import functools
import logging
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._probes.operators.calls import describe, is_dense
from ..._probes.torch_private import fake
from .tensors import Layout, is_fake, new_fake, new_storage, shape_mode
from .values import Untraceable

_PLAIN = (bool, int, float, complex, str, torch.dtype, torch.device, torch.layout)
_MOST_REMEMBERED = 20_000
_LOCK = threading.RLock()


class Placed(NamedTuple):
    """A tensor. The storages of a call are numbered, those of its arguments first."""

    layout: Layout
    slot: int


class Given(NamedTuple):
    """A result that is one of the arguments."""

    place: int


class Answer(NamedTuple):
    out: Any
    #: Bytes of each storage afterwards, and which of them are new.
    sizes: tuple[int, ...]
    first_new: int
    #: The arguments whose shape or storage has changed.
    moved: tuple[tuple[int, Placed], ...]
    #: Bytes of the new storages that hold floating-point numbers, and of the others.
    floats: int
    others: int


_ANSWERS: dict[Any, Answer] = {}


def mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([mapped(each, kind, change) for each in value])
    return value


def has_fractions(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


@functools.cache
def _ignores_floats(func: Any) -> bool:
    """Whether no float among its arguments can change a shape. Optimizers' differ at each step."""
    return torch.Tag.pointwise in func.tags or describe(func).name.startswith("_foreach_")


class Question:
    """One call."""

    def __init__(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self._func, self._args, self._kwargs = func, args, kwargs
        self._tensors: list[Tensor] = []
        self._storages: dict[torch.UntypedStorage, int] = {}
        self._blurs, self._is_plain = _ignores_floats(func), True
        given = self._key(args), tuple(kwargs), self._key(list(kwargs.values()))
        sizes = tuple([storage.nbytes() for storage in self._storages])
        key = func, given, sizes, torch.get_default_dtype()
        if (answer := _ANSWERS.get(key)) is None:
            answer = self._ask()
            if len(_ANSWERS) > _MOST_REMEMBERED:
                _ANSWERS.clear()
            if self._is_plain:
                _ANSWERS[key] = answer
        self.answer = answer

    def _key(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            if not is_dense(value):
                raise Untraceable("it uses a sparse, quantized or nested tensor")
            self._tensors.append(value)
            slot = self._storages.setdefault(value.untyped_storage(), len(self._storages))
            return Layout.of(value), slot
        if isinstance(value, (list, tuple)):
            return tuple([self._key(each) for each in value])
        if isinstance(value, torch.Generator) or (self._blurs and isinstance(value, float)):
            return type(value)
        if value is None or isinstance(value, (*_PLAIN, torch.memory_format)):
            return type(value), value
        self._is_plain = False
        return None

    def _ask(self) -> Answer:
        storages = [new_storage(each.nbytes()) for each in self._storages]
        first_new, twins = len(storages), list[Any]()

        def twin(tensor: Tensor) -> Any:
            meta = Layout.of(tensor).on(storages[self._storages[tensor.untyped_storage()]])
            twins.append(fake.Tensor(shape_mode(), meta, tensor.device))
            return twins[-1]

        def placed(tensor: Tensor) -> Placed:
            if not is_dense(tensor):
                raise Untraceable(f"`{describe(self._func).name}` gives a sparse or nested tensor")
            if not any(tensor.untyped_storage() is each for each in storages):
                storages.append(tensor.untyped_storage())
                made[has_fractions(tensor.dtype)] += storages[-1].nbytes()
            return Placed(Layout.of(tensor), storages.index(tensor.untyped_storage()))

        def result(tensor: Tensor) -> Placed | Given:
            found = (Given(place) for place, each in enumerate(twins) if each is tensor)
            return (None if self._func.is_view else next(found, None)) or placed(tensor)

        made, log = [0, 0], logging.getLogger(fake.Mode.__module__)
        with _LOCK, fake.no_modes(), torch.inference_mode(False), torch.no_grad():
            args, values = mapped((self._args, list(self._kwargs.values())), Tensor, twin)
            before = list(map(placed, twins))
            disabled, log.disabled = log.disabled, True
            try:
                with warnings.catch_warnings(), fake.no_autocast(), shape_mode():
                    warnings.simplefilter("ignore")
                    out = self._func(*args, **dict(zip(self._kwargs, values, strict=True)))
            finally:
                log.disabled = disabled
            out = mapped(out, Tensor, result)
            moved = [each for each in enumerate(map(placed, twins)) if each[1] != before[each[0]]]
        sizes = tuple(each.nbytes() for each in storages)
        return Answer(out, sizes, first_new, tuple(moved), floats=made[1], others=made[0])

    def faked(self) -> Any:
        """The call's results, as fake tensors."""
        answer, given = self.answer, self._tensors
        storages = [*self._storages, *map(new_storage, answer.sizes[answer.first_new :])]

        def build(each: Placed | Given) -> Tensor:
            if isinstance(each, Given):
                return given[each.place]
            if each.slot >= answer.first_new:
                return new_fake(each.layout, storages[each.slot])
            storage = storages[each.slot]
            if storage.device.type != "meta":
                storage = new_storage(storage.nbytes())
            # Autograd gives a view its base's version, which an inference tensor cannot take.
            if given[0].is_inference() == torch.is_inference_mode_enabled():
                return new_fake(each.layout, storage)
            with torch.inference_mode(given[0].is_inference()):
                return new_fake(each.layout, storage)

        for place, now in answer.moved:
            if not is_fake(given[place]):
                raise Untraceable(f"`{describe(self._func).name}` resizes a tensor that has data")
            if storages[now.slot].nbytes() < answer.sizes[now.slot]:
                storages[now.slot].resize_(answer.sizes[now.slot])
            given[place].data = build(now)
        return mapped(answer.out, (Placed, Given), build)  # type: ignore[arg-type]
