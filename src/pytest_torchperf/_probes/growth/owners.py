"""Who holds the memory: a breadth-first search from the test's own variables."""

from __future__ import annotations

import collections
import gc
import itertools
import math
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import NonCallableMock

import numpy
import torch
from torch.utils.data import Dataset

from ..._model.growth import Holding, Owner
from .. import torch_private as private
from ..clock import Clock
from ..operators.storages import key_of, storage_of
from . import graphs
from .roots import Root, is_cache, references

_BUDGET_S = 2.0
_MOST_OBJECTS = 400_000
#: A long container is weighed by this many of its items.
_SAMPLE = 500
#: Inside a sample, a container needs far fewer. Otherwise one nested list uses up the search.
_INNER_SAMPLE = 8
#: Natural logarithms of the ratio between an object's size and the growth.
_GOOD_FIT = 0.6
_WORST_FIT = 1.7
_HEAVY_BYTES = 8192
#: An object whose size is within this share of an earlier one has not grown.
_SAME_SIZE = 0.05
_CONTAINERS = (list, dict, set, tuple, collections.deque)
_KV_CACHE = re.compile(r"past_(key_values?|kv)|(\b|_)(k|v|kv|key|value)_?caches?\b", re.IGNORECASE)

#: Bytes, graph nodes and items of the large objects, by `id` and by name.
Sizes = dict[int | str, tuple[float, int, int]]


@dataclass(slots=True)
class _Node:
    value: Any
    parent: _Node | None
    step: str
    #: How many objects it stands for, where its container was sampled.
    weight: float = 1.0
    place: str = ""
    tensors: float = 0.0
    arrays: float = 0.0
    objects: float = 0.0
    graph: int = 0
    items: int = 0

    def line(self) -> Iterator[_Node]:
        node: _Node | None = self
        while node is not None:
            yield node
            node = node.parent

    @property
    def name(self) -> str:
        return "".join(reversed([each.step for each in self.line()]))

    @property
    def size(self) -> float:
        return self.tensors + self.arrays + self.objects

    @property
    def holds(self) -> Holding:
        kinds: dict[Holding, float]
        kinds = {"tensors": self.tensors, "arrays": self.arrays, "Python objects": self.objects}
        return max(kinds, key=kinds.__getitem__)

    @property
    def in_dataset(self) -> bool:
        return any(issubclass(type(each.value), Dataset) for each in self.line())


class Search:
    def __init__(
        self, roots: Iterable[Iterable[Root]], device: str | None, earlier: dict[int, Sizes]
    ) -> None:
        """Each group of roots is searched before the next. `device` limits what is weighed."""
        #: Weighings, by how many steps ago. What was as large then is not taken for an owner.
        self.earlier = earlier
        self._device = device
        self._nodes: list[_Node] = []
        self._seen: set[int] = set()
        self._storages: set[int | None] = set()
        self._deadline = Clock.now() + _BUDGET_S
        with private.tensor.no_overrides():
            for group in roots:
                self._explore(group)
            self._weigh_graphs()
        for node in reversed(self._nodes):
            if (parent := node.parent) is not None:
                parent.tensors += node.tensors
                parent.arrays += node.arrays
                parent.objects += node.objects
                parent.graph += node.graph

    def _add(self, node: _Node) -> None:
        if id(node.value) not in self._seen:
            self._seen.add(id(node.value))
            self._nodes.append(node)

    def _explore(self, roots: Iterable[Root]) -> None:
        index = len(self._nodes)
        for root in roots:
            self._add(_Node(root.value, None, root.name, place=root.place))
        while index < min(len(self._nodes), _MOST_OBJECTS) and Clock.now() < self._deadline:
            node = self._nodes[index]
            index += 1
            try:
                self._weigh(node)
                most = _SAMPLE if node.weight == 1 else _INNER_SAMPLE
                length, children = references(node.value, most)
            except Exception:  # any object's own methods may raise
                continue
            node.items = length
            weight = node.weight * max(1.0, length / most)
            for step, child in children:
                self._add(_Node(child, node, step, weight))

    def _weigh(self, node: _Node) -> None:
        value, kind = node.value, type(node.value)
        if issubclass(kind, torch.Tensor):
            storage = storage_of(value)
            wanted = str(value.device) == (self._device or "cpu")
            if storage is not None and wanted and (key := key_of(value)) not in self._storages:
                self._storages.add(key)
                node.tensors = storage.nbytes() * node.weight
        elif self._device is not None:
            return
        elif issubclass(kind, numpy.ndarray):
            node.arrays = value.nbytes * node.weight if value.base is None else 0
        elif kind.__module__ == "mmap":
            node.arrays = len(value) * node.weight
        else:
            node.objects = sys.getsizeof(value) * node.weight

    def _weigh_graphs(self) -> None:
        held = [n for n in self._nodes if issubclass(type(n.value), torch.Tensor)]
        seen: set[Any] = set()
        # The latest loss reaches the same history as the state that keeps it, so it comes last.
        for node in sorted(held, key=lambda node: (node.value.dim() == 0, node.parent is None)):
            if Clock.now() < self._deadline + 1 and (root := node.value.grad_fn) is not None:
                node.graph = round(graphs.count_nodes(root, seen) * node.weight)

    def sizes(self) -> Sizes:
        large = [node for node in self._nodes if node.size > _HEAVY_BYTES or node.graph]
        # What a name leads to may be built anew at each step, and an object may have two names.
        return {
            k: (n.size, n.graph, n.items) for n in large for k in (id(n.value), n.place + n.name)
        }

    def _before(self, node: _Node) -> Iterator[tuple[float, int, int]]:
        keys = (id(node.value), node.place + node.name) if self.earlier else ()
        return (sizes[key] for sizes in self.earlier.values() for key in keys if key in sizes)

    def _has_grown(self, node: _Node) -> bool:
        return not any(
            math.isclose(size, node.size, rel_tol=_SAME_SIZE)
            and math.isclose(graph, node.graph, rel_tol=_SAME_SIZE)
            for size, graph, _ in self._before(node)
        )

    def _has_new_items(self, node: _Node) -> bool:
        return node.items > min((items for _, _, items in self._before(node)), default=0)

    def graph_owner(self, steps: int, *, grown: bool = False) -> Owner | None:
        """The innermost holder of most graph nodes, if there are enough for that many steps."""
        total = sum(node.graph for node in self._nodes if node.parent is None)
        holders = [node for node in self._nodes if node.graph >= max(steps, 0.1 * total, 1)]
        holders = [node for node in holders if not grown or self._has_grown(node)]
        holders = [node for node in holders if node.graph >= 0.4 * total] or holders
        if not holders:
            return None
        node = max(holders, key=lambda node: sum(1 for _ in node.line()))
        return self._owner(node, "an autograd graph")

    def memory_owner(self, expected: list[tuple[float, int]]) -> Owner | None:
        """The object that best fits one of the expected pairs of bytes and steps."""

        def misfit(node: _Node) -> float:
            best = math.inf
            for size, steps in expected:
                per_step = max(node.items, 1) / steps
                uneven = abs(per_step - round(per_step)) > 0.1 or per_step < 0.5
                best = min(best, abs(math.log(node.size / size)) + 0.3 * uneven)
            grown_by_joining = 0.0 if node.items else 0.5
            return best + grown_by_joining + 0.4 * node.in_dataset

        least = 0.25 * min(size for size, _ in expected)
        candidates = [node for node in self._nodes if node.size > least and _can_grow(node)]
        node = min(filter(self._has_grown, candidates), key=misfit, default=None)
        if node is None or misfit(node) > _WORST_FIT:
            return None
        owner = self._owner(node, node.holds)
        fits = any(abs(math.log(node.size / size)) < _GOOD_FIT for size, _ in expected)
        return replace(owner, guessed=not fits)

    def gaining_owner(self, rate: float) -> Owner | None:
        """A container that has gained about `rate` bytes a step, whatever it held before."""
        for ago, sizes in self.earlier.items():
            for node in self._nodes:
                size, _, items = sizes.get(id(node.value), (node.size, 0, node.items))
                fits = rate * ago / 2 < node.size - size < rate * ago * 2
                if fits and node.items - items >= max(3, ago / 2):
                    return self._owner(node, node.holds)
        return None

    def shared_owner(self, least: int) -> Owner | None:
        """The container that holds at least `least` tensors in shared memory."""
        counts: collections.Counter[int] = collections.Counter()
        for node in self._nodes:
            value = node.value
            if type(node.value) is torch.Tensor and value.is_cpu and value.is_shared():
                counts.update(id(each) for each in node.line())
        holders = [n for n in self._nodes if n.items and counts[id(n)] >= min(least, _SAMPLE)]
        return self._owner(holders[-1], "tensors") if holders else None

    def longest_in_dataset(self) -> Owner | None:
        inside = [node for node in self._nodes if node.items > 1000 and node.in_dataset]
        node = max(inside, key=lambda node: node.items, default=None)
        return self._owner(node, "Python objects") if node else None

    def likeliest_class(self, gained: float) -> tuple[str, int, int]:
        """The class of the roots that hold about so much, how many those are, and all bytes held.

        The roots may be garbage that earlier tests have left, as their mocks usually are.
        """
        roots = [node for node in self._nodes if node.parent is None]
        heavy = [node for node in roots if node.size > _HEAVY_BYTES]
        by_class: collections.Counter[str] = collections.Counter()
        for node in heavy:
            if type(node.value).__module__ != NonCallableMock.__module__:
                by_class[type(node.value).__name__] += round(node.size)
        name = min(by_class, key=lambda n: abs(math.log(by_class[n] / gained)), default="object")
        instances = sum(type(node.value).__name__ == name for node in heavy)
        return name, instances, round(sum(node.size for node in roots))

    def _owner(self, node: _Node, holds: Holding) -> Owner:
        line = list(node.line())
        cache = next((each for each in line if is_cache(each.value)), None)
        capacity = node.value.maxlen if isinstance(node.value, collections.deque) else None
        if cache is not None:
            node, line = cache, list(cache.line())
            _, _, capacity, node.items = cache.value.cache_info()
        return Owner(
            name=node.name,
            place=line[-1].place,
            holds=holds,
            items=node.items,
            size=round(node.size),
            capacity=capacity,
            in_dataset=node.in_dataset,
            memoized=cache is not None,
            of_models=any(each.parent is node and _is_model(each.value) for each in self._nodes),
            of_attention=any(map(_is_kv_cache, line)) and not self._has_new_items(node),
            excuse=next(filter(None, map(_excuse, line)), None),
            in_module=node.parent is not None and isinstance(node.parent.value, torch.nn.Module),
        )


def _is_model(value: Any) -> bool:
    """A module, or its state dict."""
    if issubclass(type(value), dict):
        names = itertools.islice(dict.keys(value), _SAMPLE)
        return any(type(name) is str and name.rpartition(".")[2] == "weight" for name in names)
    return issubclass(type(value), torch.nn.Module)


def _is_kv_cache(node: _Node) -> bool:
    """By its name, or by the method that all of Hugging Face's have."""
    return bool(_KV_CACHE.search(node.step)) or any(
        "get_seq_length" in vars(kind) for kind in type(node.value).__mro__
    )


def _excuse(node: _Node) -> str | None:
    holder = type(node.parent.value) if node.parent else object
    if issubclass(holder, NonCallableMock):
        return "a mock records the arguments of its calls"
    if issubclass(holder, torch.optim.Optimizer) and node.step == ".state":
        return "an optimizer's state is bounded"
    if (holder.__name__, node.step) == ("_PredictionLoop", "._predictions"):
        return "Lightning's `predict` returns them all, unless return_predictions=False"
    return None


def _can_grow(node: _Node) -> bool:
    kind = type(node.value)
    if _is_kv_cache(node):
        return True
    if issubclass(kind, _CONTAINERS) or is_cache(node.value):
        return node.items >= 3
    return kind in (torch.Tensor, numpy.ndarray, bytes, bytearray, str)


def uncollected(gained: float) -> tuple[str, int, int]:
    """Runs the collector. Returns `Search.likeliest_class` of its garbage."""
    flags, start = gc.get_debug(), len(gc.garbage)
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        gc.collect()
        garbage = gc.garbage[start:]
    finally:
        gc.set_debug(flags)
        del gc.garbage[start:]
    # Instances come first, so that what they hold is booked to them and not to a dict of theirs.
    instances = [each for each in garbage if type(each).__module__ not in ("builtins", "torch")]
    groups = [(Root("", "", each) for each in group) for group in (instances, garbage)]
    return Search(groups, None, {}).likeliest_class(gained)
