"""What becomes of gradients: seen at a few optimizer steps, while they still exist."""

from __future__ import annotations

import timeit
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..._model.mistakes import Accumulation, AnomalyMode, Origin, UnusedGradients
from .. import dynamo, models
from .. import torch_private as private
from ..clock import Clock
from ..growth.collectives import is_grouped
from ..growth.graphs import count_nodes
from ..operators.storages import storage_of
from .origins import origin

#: The optimizer steps of a test at which gradients are looked at. The next one confirms a find.
_LOOKS = (2, 16, 128)
#: Fewer passes under anomaly detection are a test of it, or a hunt for a NaN.
_LEFT_ON_PASSES = 3


class _Outsider(NamedTuple):
    """A parameter that has a gradient and is in no optimizer."""

    name: str
    size: int
    values: int
    version: int
    #: Its gradient's storage and version, of which a backward pass changes one.
    gradient: tuple[weakref.ref[Any], int]


def _parameters(optimizer: Optimizer) -> Iterator[Tensor]:
    return (weight for group in optimizer.param_groups for weight in group["params"])


def _bytes(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size()


class Gradients:
    def __init__(self, find_models: Callable[[], list[nn.Module]]) -> None:
        self._find_models = find_models
        self._steps = self._passes = 0
        self._optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        #: By `id`: the parameters of every optimizer so far, and those that seem to be in none.
        self._optimized: set[int] = set()
        self._suspects: dict[int, _Outsider] = {}
        self._unused: dict[int, _Outsider] = {}
        self._stepped_at: Origin = ()
        self._backward_at: Origin = ()
        self.accumulation: Accumulation | None = None
        self._anomaly_at: Origin = ()
        self._anomalous = 0
        self._anomaly_cost: tuple[Origin, int, float] | None = None

    def on_anomaly_switch(self, args: tuple[Any, ...], _: object) -> None:
        if args and args[0] is True and not torch.is_anomaly_enabled():
            self._anomaly_at = origin()

    def on_backward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._passes += 1
        if self._passes == 2 and not self._backward_at and is_grouped():
            self._backward_at = origin()
        if torch.is_anomaly_enabled():
            self._anomalous += 1
            if self._anomalous == _LEFT_ON_PASSES:
                self._price_anomaly_mode(args[0] if args else kwargs["tensors"])

    def _price_anomaly_mode(self, outputs: Any) -> None:
        """It formats the Python stack for each node, so that is timed here, at a like depth."""
        seen: set[Any] = set()
        outputs = outputs if isinstance(outputs, (list, tuple)) else [outputs]
        nodes = sum(count_nodes(each.grad_fn, seen) for each in outputs if isinstance(each, Tensor))
        each_s = min(timeit.repeat(traceback.format_stack, timer=Clock.now, repeat=3, number=1))
        self._anomaly_cost = origin(), nodes, nodes * each_s

    def on_step(self, optimizer: Optimizer) -> None:
        if optimizer not in self._optimizers:
            self._optimizers.add(optimizer)
            self._optimized.update(map(id, _parameters(optimizer)))
        # A wrapper's step, or a second optimizer's, follows with no pass between.
        if not self._passes or dynamo.in_backward():
            return
        self._steps += 1
        passes, self._passes = self._passes, 0
        if passes > 1 and self._backward_at and self.accumulation is None:
            size = sum(_bytes(each) for each in _parameters(optimizer) if each.requires_grad)
            self.accumulation = Accumulation(passes, size, self._backward_at)
        if self._suspects:
            self._confirm()
        elif self._steps in _LOOKS and not self._unused:
            self._suspects = self._outsiders()

    def _outsiders(self) -> dict[int, _Outsider]:
        trained = {id(w): w for each in self._optimizers for w in _parameters(each)}
        self._optimized.update(trained)
        found, version, roots = {}, private.autograd.version, self._find_models()
        with private.tensor.no_overrides():
            for model, prefix in zip(roots, models.prefixes(roots), strict=True):
                for path, part in model.named_modules():
                    for name, weight in models.own_tensors(part):
                        trained.pop(id(weight), None)
                        if id(weight) in self._optimized or not weight.is_leaf:
                            continue
                        grad = weight.grad if weight.requires_grad else None
                        if grad is not None and (storage := storage_of(grad)) is not None:
                            found[id(weight)] = _Outsider(
                                prefix + models.clean(f"{path}.{name}".lstrip(".")),
                                _bytes(grad),
                                weight.numel(),
                                version(weight),
                                (weakref.ref(storage), version(grad)),
                            )
            # An optimizer may work on copies of the weights: wider ones, or flat ones.
            copied = sum(weight.numel() for weight in trained.values())
        return {} if copied >= sum(each.values for each in found.values()) else found

    def _confirm(self) -> None:
        """Not a gradient left from earlier work, nor a weight that is updated by hand."""
        before, self._suspects = self._suspects, {}
        for key, now in self._outsiders().items():
            if (then := before.get(key)) and now.version == then.version:
                (storage, version), (old_storage, old_version) = now.gradient, then.gradient
                if storage() is not old_storage() or version != old_version:
                    self._unused[key] = now
        self._stepped_at = origin()

    def unused(self) -> UnusedGradients | None:
        """An optimizer that first stepped later has taken its own out."""
        left = [each for key, each in self._unused.items() if key not in self._optimized]
        left.sort(key=lambda each: -each.size)
        sizes = tuple((each.name, each.size) for each in left)
        return UnusedGradients(sizes, self._stepped_at) if sizes else None

    def anomaly(self) -> AnomalyMode | None:
        if self._anomaly_cost is None:
            return None
        backward, nodes, seconds = self._anomaly_cost
        return AnomalyMode(self._anomaly_at, backward, self._anomalous, nodes, seconds)
