"""Tells which storages are weights, gradients and optimizer state, and whose the weights are."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ..._model.footprint import Kind, Stage
from .. import models
from .. import torch_private as private
from .calls import Call, tensors
from .footprint import NOBODY, Block
from .storages import Storages, bytes_of, pieces, storage_of


@dataclass(slots=True, eq=False)
class _Part:
    """A module, which may be gone by the end of the step."""

    module: weakref.ref[nn.Module]
    kind: type
    #: The class of its model, for want of a path.
    label: str
    parent: _Part | None
    ran: bool = False
    weights: list[Block] = field(default_factory=list)
    gradients: list[Block] = field(default_factory=list)


def _unpacked(value: Any, *, half: bool) -> int:
    """Bytes of what a quantized layer has packed. Weights in float16 come out in float32."""
    if isinstance(value, torch.ScriptObject):
        return _unpacked(value.__getstate__(), half=half) if hasattr(value, "__getstate__") else 0
    if isinstance(value, (list, tuple)):
        return sum(_unpacked(item, half=half) for item in value)
    if not isinstance(value, Tensor):
        return 0
    storage = storage_of(value) if value.is_quantized else None  # it may hold two values a byte
    size = bytes_of(value) if storage is None else storage.nbytes()
    return size // 2 if half and value.dim() > 1 else size


class Weights:
    def __init__(self, storages: Storages) -> None:
        self._storages = storages
        self._parts: list[_Part] = []
        self._by_id: dict[int, _Part] = {}
        #: Weights that show no storage: sparse ones by `id`, packed ones by their hash.
        self._opaque: dict[int, Block] = {}
        self._running: list[_Part] = []
        self._sharded = self.ran_backward = False
        #: A further batch has come, so a storage not yet seen may not have been there all along.
        self.refilled = False
        #: By the `id` of a weight that FSDP has gathered, this rank's shard of it.
        self._shards: dict[int, Tensor] = {}

    def _label(
        self, tensor: Tensor, kind: Kind, *, used: bool, gathered: bool = False
    ) -> list[Block]:
        blocks = self._storages.blocks(tensor, new=gathered, elastic=gathered)
        for piece in () if blocks or kind != "weights" else pieces(tensor):
            if not piece.is_meta:
                blocks.append(self._without_storage(id(piece), bytes_of(piece), str(piece.device)))
        for block in blocks:
            block.used |= used
            if block.kind != "weights":
                block.kind = kind
        return blocks

    def _without_storage(self, key: int, size: int, device: str) -> Block:
        if key not in self._opaque:
            self._opaque[key] = Block(size, device, NOBODY, 0, kind="weights")
            self._storages.ledger.gain(self._opaque[key], size)
        return self._opaque[key]

    def _part(self, module: nn.Module, parent: _Part | None = None) -> _Part:
        """Notes all under it at once, before a hook swaps shards for gathered weights."""
        part = self._by_id.get(id(module))
        if part is not None and part.module() is module:
            return part
        label = parent.label if parent else models.label(module)
        part = self._by_id[id(module)] = _Part(weakref.ref(module), type(module), label, parent)
        self._parts.append(part)
        if not models.is_built(module):
            return part
        if hasattr(type(module), private.FSDP_STATE):
            self._shards |= private.fsdp_shards(module)
        for _, registered in models.own_tensors(module):
            tensor = self._shards.get(id(registered), registered)
            part.weights += self._label(tensor, "weights", used=False)
            self._sharded |= hasattr(tensor, "placements")
            if tensor.requires_grad and tensor.is_leaf and tensor.grad is not None:
                part.gradients += self._label(tensor.grad, "gradients", used=False)
        for child in getattr(module, private.module.children).values():
            if isinstance(child, nn.Module):
                self._part(child, part)
        return part

    def enter(self, module: nn.Module) -> None:
        with private.tensor.no_overrides():
            part = self._part(module)
        part.ran = True
        self._running.append(part)

    def leave(self) -> None:
        del self._running[-1:]

    def read(self, call: Call, stage: Stage) -> None:
        """Notes an operator's arguments."""
        storages, gathered = self._storages, self._sharded and stage != "optimizer step"
        new = gathered or (self.refilled and stage == "forward")
        self.ran_backward |= stage == "backward"
        if self._sharded:
            self._storages.notice_emptied()
        for tensor in call.inputs:
            is_weight = type(tensor) is not Tensor and isinstance(tensor, nn.Parameter)
            if (known := storages.whole(tensor)) and (known.kind == "weights" or not is_weight):
                known.used = True
            elif is_weight:
                self._label(tensor, "weights", used=True, gathered=gathered)
            else:
                for block in storages.blocks(tensor, new=new, elastic=gathered):
                    block.used = True
        if call.operator.takes_packed:
            self._read_packed(call)
        elif call.operator.communicates and stage == "backward" and not self._sharded:
            # DDP's buckets.
            self.accumulated(call.inputs if "allreduce" in call.operator.name else ())

    def _read_packed(self, call: Call) -> None:
        for arg in call.args:
            for each in arg if isinstance(arg, list) else [arg]:
                if isinstance(each, torch.ScriptObject) and hash(each) not in self._opaque:
                    size = _unpacked(each, half="fp16" in call.operator.name)
                    block = self._without_storage(hash(each), size, "cpu")
                    block.used = True
                    if self._running:
                        self._running[-1].weights.append(block)

    def accumulated(self, gradients: Iterable[Tensor]) -> None:
        for tensor in gradients:
            self._label(tensor, "gradients", used=True)

    def stepped(self, optimizer: torch.optim.Optimizer) -> None:
        with private.tensor.no_overrides():
            for weight in tensors([group["params"] for group in optimizer.param_groups]):
                self._label(weight, "weights", used=True)
                self.accumulated(tensors(weight.grad if weight.is_leaf else None))
            for state in list(optimizer.state.values()):
                for tensor in tensors(list(state.values()) if isinstance(state, dict) else state):
                    self._label(tensor, "optimizer state", used=True)

    def _in_use(self) -> list[_Part]:
        """An expert or a dropped layer that chance passed over counts like the one beside it."""
        used = {p: None for p in self._parts if p.ran or any(block.used for block in p.weights)}
        alike = {
            (part.parent, part.kind)
            for part in used
            if part.parent and issubclass(part.parent.kind, (nn.ModuleList, nn.ModuleDict))
        }
        spare: set[_Part] = set()
        for part in self._parts:  # parents come first
            if part not in used and ((part.parent, part.kind) in alike or part.parent in spare):
                spare.add(part)
        return [part for part in self._parts if part in used or part in spare]

    def settle(self, known: list[nn.Module], paths: Mapping[int, str]) -> Counter[str]:
        """Once the step is over: the bytes of weights by module, each storage once."""
        with private.tensor.no_overrides():
            for model in models.roots(each for each in known if id(each) not in self._by_id):
                self._part(model)
        self._shards.clear()
        parts, owners = self._in_use(), dict[Block, str]()
        unnamed = (p.module() for p in parts if p.weights and id(p.module()) not in paths)
        if others := [module for module in unnamed if module is not None]:
            paths = {**models.paths(others, known), **paths}
        for part in parts:
            for block in part.weights:
                block.used = True
                owners.setdefault(block, paths.get(id(part.module()), part.label))
            # Those that an earlier test left on a shared model are no part of inference.
            for block in part.gradients:
                block.used |= self.ran_backward
        # Beside shards, a parameter that is in no module is a gathered copy.
        for block in () if self._sharded else self.alive():
            if block.kind == "weights" and block.used:
                owners.setdefault(block, "")
        sizes: Counter[str] = Counter()
        for block, name in owners.items():
            sizes[name] += block.size
        return +sizes

    def alive(self) -> list[Block]:
        return [*self._storages.alive(), *self._opaque.values()]
