"""Where the denormals are: in which weights, layers or optimizer state."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from ..._checks.denormals import NOTABLE_SHARE
from ..._model.evidence import DenormalCount, Group
from .. import models
from ..operators.calls import Call, tensors
from ..operators.storages import Storages, key_of
from . import bits as denormals
from .bits import Count

_MOST_PLACES = 40
#: Fused operators return scratch space after their first result.
_FIRST_RESULT_ONLY = ("rnn", "attention", "batch_norm", "ctc")


class Values:
    """Denormals in what a call reads from outside, and in what it computes."""

    def __init__(self) -> None:
        #: By storage: the count in the largest part of it that was read, and that part's shape.
        self.outside: dict[int, tuple[Count, tuple[int, ...]]] = {}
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


def _census(
    group: Group, counts: Iterable[tuple[str, Count]], off_cpu: bool
) -> DenormalCount | None:
    found: Counter[str] = Counter()
    totals: Counter[str] = Counter()
    for name, count in counts:
        found[name] += count.found
        totals[name] += count.total
    if not totals:
        return None
    share = sum(found.values()) / sum(totals.values())
    places = tuple((name, n, totals[name]) for name, n in found.most_common(_MOST_PLACES) if n)
    counted = DenormalCount(group, share, places)
    if share > NOTABLE_SHARE and (off_cpu or denormals.every_thread_flushes()):
        return replace(counted, harmless="on a GPU" if off_cpu else "flushed")
    return counted


def named_tensors(owners: list[nn.Module]) -> Iterator[tuple[str, Tensor]]:
    for model, prefix in zip(owners, models.prefixes(owners), strict=True):
        for path, part in model.named_modules():
            for name, tensor in models.own_tensors(part):
                yield prefix + models.clean(f"{path}.{name}".lstrip(".")), tensor


def _written(count: Count) -> Count:
    """A cache, or a weight that was never initialized, may hold memory that was never written."""
    return Count(0, count.total) if count.leftovers else count


def of_weights(
    owners: list[nn.Module], values: Values | None = None, *, rough: bool = False
) -> DenormalCount | None:
    """The models' tensors, and whatever else an inspected call read from outside."""
    counts, seen, keys, off_cpu = [], set(), set(), bool(values and values.on_accelerator)
    for name, tensor in named_tensors(owners):
        count = None if id(tensor) in seen else denormals.count(tensor, rough=rough)
        seen.add(id(tensor))
        if count is not None:
            counts.append((name, _written(count)))
            keys.add(key_of(tensor))
            off_cpu |= bool(count.found) and not tensor.is_cpu
    for key, (count, shape) in values.outside.items() if values else ():
        if key not in keys:
            counts.append((f"an input or other tensor of shape {list(shape)}", _written(count)))
    return _census("weights", counts, off_cpu)


def of_trained(optimizers: list[torch.optim.Optimizer]) -> DenormalCount | None:
    """Weights that belong to no model."""
    weights = [w for each in optimizers for group in each.param_groups for w in group["params"]]
    counts = ((f"the weight of shape {list(w.shape)}", denormals.count(w)) for w in weights)
    found = [(name, count) for name, count in counts if count is not None]
    return _census("weights", found, not all(weight.is_cpu for weight in weights))


def of_activations(values: Values, names: Mapping[int | str, str]) -> DenormalCount | None:
    counts = (
        (names[owner] or f"{operator}()", Count(values.found[owner, operator], total))
        for (owner, operator), total in values.total.items()
    )
    return _census("activations", counts, values.on_accelerator)


def of_optimizers(
    optimizers: list[torch.optim.Optimizer], owners: list[nn.Module]
) -> DenormalCount | None:
    names = {id(tensor): name for name, tensor in named_tensors(owners)}
    counts, off_cpu = [], False
    for weight, state in [item for each in optimizers for item in each.state.items()]:
        for name, value in state.items() if isinstance(state, dict) else ():
            is_moment = isinstance(value, Tensor) and value.dim()
            if is_moment and (count := denormals.count(value, rough=True)) is not None:
                counts.append((f"{name} of {names.get(id(weight), 'a weight')}", count))
                off_cpu |= not value.is_cpu
    return _census("optimizer state", counts, off_cpu)


def weight_decay(optimizers: list[torch.optim.Optimizer]) -> float:
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return max((float(group.get("weight_decay") or 0) for group in groups), default=0.0)
