"""The counts of one inspected call or step."""

from __future__ import annotations

import bisect
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..._model.evidence import Work
from ..._model.footprint import Footprint, Stage
from .. import models
from .. import torch_private as private
from ..denormals.bits import is_plain
from ..denormals.census import Values
from ..devices.reading import on_host
from ..growth.collectives import is_grouped
from ..mistakes.decoding import ModelCalls
from . import formulas, waits
from .arguments import MOST_INPUTS, grad_mode, signature
from .calls import Call, is_dense, tensors
from .draws import python_generators
from .footprint import Maker
from .reads import Reads
from .sites import Sites
from .storages import Storages, key_of
from .switches import Switches
from .tables import share, tabulated
from .weights import Weights

_READS = frozenset(("_local_scalar_dense", "item", "equal", "allclose", "is_nonzero"))
_CPU = torch.device("cpu")
OPTIMIZER = "(optimizer)"
Column = dict[Maker, int]


def _is_dropout(name: str, results: list[Tensor]) -> bool:
    """Of an operator that draws. One coin, or a row of them, may be meant for Python to read."""
    masks = name == "bernoulli_" and results[0].dim() > 1
    return masks or "dropout" in name or "attention" in name


def is_accumulating() -> bool:
    """Whether autograd is storing a gradient."""
    return type(private.autograd.running_node()).__name__ == "AccumulateGrad"


class Tally:
    def __init__(self, *, scan: bool = False) -> None:
        self.ops: Column = defaultdict(int)
        self.flops: Column = defaultdict(int)
        self.allocated: Column = defaultdict(int)
        self.collectives: Column = defaultdict(int)
        self.collective_bytes: Column = defaultdict(int)
        #: Hidden syncs at operators on a device, and at those on the host.
        self._waits: tuple[Column, Column] = defaultdict(int), defaultdict(int)
        #: A read is under way, and its copy to the host is not counted again.
        self.reading = False
        self._sites = Sites()
        self.storages = Storages()
        self.weights = Weights(self.storages)
        self.reads = Reads()
        self.model_calls = ModelCalls(self.flops)
        self.switches = Switches()
        self.values = Values() if scan else None
        self.copies: dict[str, int] = defaultdict(int)
        self.devices: set[torch.device] = set()
        self.modules: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
        #: Bytes of tensors on the meta device, which have a size but take no memory.
        self.meta_bytes = 0
        #: An operator drew random values; and they were more than dropout's masks.
        self.random = self.drew = False
        #: Autocast was on at some time.
        self.autocast = False
        #: Shapes given to each outermost module call.
        self.inputs: list[str] = []
        self.generators = python_generators()
        #: Something went unseen, so the counts are not to be used.
        self.spoiled = False
        #: Asked at each operator whether that is part of the work.
        self.admits: Callable[[], bool] | None = None
        #: No typical work: GradScaler left out an optimizer's step, or DDP laid out its buckets.
        self.skipped = False
        #: The key of a DDP that has yet to do so, which it does once, in some forward.
        self._unsettled = -1
        #: The key of each module by its `id`, which a module made after its death may get again.
        self._keys: dict[int, int] = {}
        self._labels: list[str] = []
        self._dtypes: set[torch.dtype] = set()
        self._grad_modes: dict[str, int] = defaultdict(int)
        self._uncounted: set[str] = set()
        self._stack: list[int] = []
        self._ranges: list[bool] = []
        # Autograd numbers its nodes in order, which ties backward work to the module that made it.
        self._node_numbers: list[int] = []
        self._node_owners: list[int | str] = []

    def enter(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not self._stack and len(self.inputs) < MOST_INPUTS:
            self.inputs.append(signature(args, kwargs))
            self.model_calls.enter(module, self.inputs[-1])
        key = self._keys.get(id(module), -1)
        if self.modules.get(key) is not module:
            key = self._keys[id(module)] = len(self._labels)
            self.modules[key] = module
            label = self._labels[self._stack[0]] if self._stack else models.label(module)
            self._labels.append(label)
        self._stack.append(key)
        self.weights.enter(module)
        self.switches.enter(module)
        if vars(module).get(private.DDP_SETTLED) is False:
            self._unsettled = key
        self._note_owner()

    def leave(self, module: nn.Module, raised: bool) -> None:
        if self._stack:
            if self._stack.pop() == self._unsettled:
                self.skipped |= vars(module)[private.DDP_SETTLED]
            self.weights.leave()
            if not self._stack:
                self.model_calls.leave()
            self._note_owner()

    def fetched(self) -> None:
        self.weights.refilled = bool(self._labels)

    def _note_owner(self) -> None:
        number, owner = private.autograd.next_number(), self._stack[-1] if self._stack else ""
        if self._node_numbers and self._node_numbers[-1] >= number:
            self._node_owners[-1] = owner
        else:
            self._node_numbers.append(number)
            self._node_owners.append(owner)

    def _owner(self, node: Any) -> int | str:
        if self._stack:
            return self._stack[-1]
        if node is not None:
            number = getattr(node, private.autograd.number)()
            index = bisect.bisect_right(self._node_numbers, number)
            return self._node_owners[index - 1] if index else ""
        return OPTIMIZER if True in self._ranges else ""

    def add(self, call: Call) -> None:
        operator, name = call.operator, call.operator.name
        if not operator.counted and name not in ("lift_fresh", "detach"):
            if name.startswith("profiler::_record_function_enter"):
                self._ranges.append(str(call.args[0]).startswith("Optimizer.step"))
            elif name.startswith("profiler::_record_function"):
                del self._ranges[-1:]
            return
        if self.admits is not None and not self.admits():
            return
        node = private.autograd.running_node()
        if operator.counted or name == "lift_fresh":
            self._add_call(call, node)
        if node is not None and is_accumulating():
            self.weights.accumulated(tensors(call.out))

    def _add_call(self, call: Call, node: Any) -> None:
        operator = call.operator
        site = self._sites.now(node, in_module=bool(self._stack))
        maker = (self._owner(node), operator.name, site)
        stage: Stage = "optimizer step" if maker[0] == OPTIMIZER else "forward"
        self.storages.ledger.stage = stage if node is None else "backward"
        if self.values is not None and operator.computes and maker[0] != OPTIMIZER:
            if node is None:
                self.values.read(call, self.storages)
            self.values.computed(call, maker[0])
        results = [call.out] if type(call.out) is Tensor else tensors(call.out)
        self._add_memory(call, results, maker)
        if operator.counted:
            self._add_work(call, results, maker)
            self.switches.add(operator.name, results, node, in_optimizer=maker[0] == OPTIMIZER)
            if node is None and maker[0] != OPTIMIZER:
                self._grad_modes[grad_mode()] += 1

    def _add_memory(self, call: Call, results: list[Tensor], maker: Maker) -> None:
        name = call.operator.name
        # `torch.tensor` makes its storage first, then shows it through lift_fresh.
        if name != "lift_fresh":
            self.weights.read(call, self.storages.ledger.stage)
        if results and (inside := formulas.scratch(name, call.args)):
            self.storages.hold_briefly(str(results[0].device), inside, maker)
        for tensor in results:
            if gained := self.storages.add(tensor, maker):
                self.allocated[maker] += gained
            elif tensor.is_meta and is_dense(tensor):
                older = () if name == "lift_fresh" else map(key_of, call.inputs)
                self.meta_bytes += (key_of(tensor) not in older) * tensor.nbytes
            self.devices.add(_CPU if tensor.is_cpu else tensor.device)
            dtype = tensor.dtype
            if dtype not in self._dtypes and dtype.is_floating_point and tensor.dim():
                self._dtypes.add(dtype)
        if name in ("_to_copy", "copy_") and results and call.inputs:
            source, target = call.inputs[-1], results[0]
            if source.device != target.device:
                route = f"{source.device} -> {target.device}"
                self.copies[route] += target.numel() * target.element_size()

    def _add_work(self, call: Call, results: list[Tensor], maker: Maker) -> None:
        operator = call.operator
        self.ops[maker] += 1
        flops = formulas.flops(operator.name, operator.packet, call.args, call.kwargs, call.out)
        if flops is None:
            self._uncounted.add(operator.name)
        elif flops:
            self.flops[maker] += flops
        if operator.random:
            self.random = True
            self.drew |= not _is_dropout(operator.name, results)
        if (rule := waits.WAITS.get(operator.name)) and not self.reading and rule(call):
            self._waits[waits.is_on_host(call)][maker] += 1
        for each in (call,) if operator.communicates else call.inner:
            self._add_collective(each, (maker[0], each.operator.name, maker[2]))
        if operator.name == "_amp_update_scale_" and is_plain(call.args[2]):
            self.skipped |= bool(on_host(call.args[2]))
        if operator.name in _READS:
            self.reads.read(call.out)
        elif operator.dynamic and results and is_dense(results[0]):
            # Indexing is sized by its data only when it takes a mask.
            masked = any(tensor.dtype is torch.bool for tensor in call.inputs[1:])
            if operator.name != "index" or masked:
                self.reads.sized_by_data(results[0].numel())

    def _add_collective(self, call: Call, maker: Maker) -> None:
        self.collectives[maker] += 1
        if "barrier" not in call.operator.name:
            self.collective_bytes[maker] += waits.whole_bytes(call.args, call.out)

    def _columns(self) -> dict[str, Column]:
        """The counts that add up, by metric."""
        # Where the work has a device, what it does on the host would stay there.
        hosted = all(device.type in ("cpu", "meta") for device in self.devices)
        hidden = self._waits[0]
        if hosted and self._waits[1]:
            hidden = Counter(hidden) + Counter(self._waits[1])
        columns = {"ops": self.ops, "flops": self.flops, "allocated": self.allocated}
        if self.collectives or is_grouped():
            columns |= {"collectives": self.collectives, "collective_bytes": self.collective_bytes}
        return columns | {"hidden_syncs": hidden}

    def metrics(self, steps: int = 1) -> dict[str, float]:
        """Per step, for a tally that covers several."""
        totals = {metric: sum(column.values()) for metric, column in self._columns().items()}
        totals["syncs"] = sum(self.reads.lines.values())
        per_step = {name: share(total, steps) for name, total in totals.items()}
        return {**per_step, "peak_memory": max(self.storages.peaks.values(), default=0)}

    def names(self, paths: Mapping[int, str]) -> dict[int | str, str]:
        """A module that has been freed goes by the class of the outermost one that ran it."""
        alive = dict(self.modules)
        names: dict[int | str, str] = {"": "", OPTIMIZER: OPTIMIZER}
        for key, label in enumerate(self._labels):
            names[key] = paths.get(id(alive[key]), "") if key in alive else label
        return names

    def footprint(self, names: Mapping[int | str, str], unit: int) -> Footprint:
        return self.storages.ledger.footprint(self.weights.alive(), names, unit)

    def work(self, names: Mapping[int | str, str], weights: Mapping[str, int], steps: int) -> Work:
        """`weights` has the bytes of each module's own."""
        at_peak: Column = defaultdict(int)
        for block in self.storages.at_peak():
            at_peak[block.maker] += block.size
        ran = {names[key]: module for key, module in self.modules.items()}
        return replace(
            tabulated({**self._columns(), "peak_memory": at_peak}, names, weights, steps),
            syncs={line: share(times, steps) for line, times in self.reads.syncs().items()},
            dtypes=tuple(sorted(str(dtype).removeprefix("torch.") for dtype in self._dtypes)),
            devices=tuple(sorted({device.type for device in self.devices} - {"meta"})),
            grad_mode=max(self._grad_modes, key=self._grad_modes.__getitem__, default=""),
            uncounted=tuple(sorted(self._uncounted)),
            decisions=self.reads.decisions(),
            autocast=self.autocast,
            switches=self.switches.found(ran, autocast=self.autocast),
            meta_bytes=self.meta_bytes // steps,
        )
