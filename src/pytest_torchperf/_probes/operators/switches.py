"""How the work of one inspected step was set up: what a line of code switches on or off."""

from __future__ import annotations

import os
import re
import sys
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from .. import torch_private as private
from ..timing.frames import TORCH
from .calls import is_dense

#: torch's own, and those of DeepSpeed, Megatron and FairScale.
_CHECKPOINTING = re.compile(r"[\\/]checkpoint(ing|_activations)?\.py$|tensor_parallel.random\.py$")
#: A compiled graph runs in one of these, or is the code that fx wrote for it.
_GRAPH_RUNNERS = (
    os.path.join(TORCH, "_inductor", "output_code.py"),
    os.path.join(TORCH, "_functorch", "_aot_autograd"),
    "<eval_with_key>",
)
_COMPILER = os.path.join(TORCH, private.COMPILER_FOLDER)
_ON_IMAGES = ("convolution", "mkldnn_convolution", "cudnn_convolution")
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")
_NAMES = 8


def _files() -> list[str]:
    return [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1))]


def _in_compiled_graph() -> bool:
    files = _files()
    in_graph = any(path.startswith(_GRAPH_RUNNERS) for path in files)
    return in_graph and any(path.startswith(_COMPILER) for path in files)


def _some(names: Iterable[str]) -> str:
    ordered = sorted(set(names))
    return ", ".join(ordered[:_NAMES] + ["..."] * (len(ordered) > _NAMES))


def _outermost(names: Iterable[str], others: Iterable[str]) -> set[str]:
    """The shortest paths that hold `names` and none of `others`. N stands for any index."""
    mixed = {".".join(n.split(".")[:end]) for n in others for end in range(1, n.count(".") + 2)}
    found = set()
    for name in names:
        parts = name.split(".")
        paths = (".".join(parts[:end]) for end in range(1, len(parts) + 1))
        found.add(next((path for path in paths if path not in mixed), name))
    return {_INDEX.sub("N", path) for path in found}


def _weights(path: str, module: nn.Module, ran: set[int]) -> Iterator[tuple[str, Tensor]]:
    """Its own, and those of parts that it uses without calling them."""
    own = vars(module)
    for name, weight in own.get(private.module.parameters, {}).items():
        if weight is not None:
            yield f"{path}.{name}", weight
    for name, part in own.get(private.module.children, {}).items():
        if part is not None and id(part) not in ran:
            ran.add(id(part))
            yield from _weights(f"{path}.{name}", part, ran)


def _frozen(modules: Mapping[str, nn.Module]) -> str | None:
    """How many parameters are frozen, and the shorter way to say where: "4 in layers.N.base"."""
    by_flag: dict[bool, list[str]] = {False: [], True: []}
    ran = set(map(id, modules.values()))
    for path, module in modules.items():
        for name, weight in _weights(path, module, ran):
            by_flag[weight.requires_grad].append(name)
    frozen, learning = by_flag[False], by_flag[True]
    if not frozen or not learning:
        return "all" if frozen else "none" if learning else None
    inside, outside = _outermost(frozen, learning), _outermost(learning, frozen)
    where = f"in {_some(inside)}" if len(inside) <= len(outside) else f"outside {_some(outside)}"
    return f"{len(frozen)} {where}"


class Switches:
    def __init__(self) -> None:
        self._recomputes = self.compiled = False
        #: Looking at the stack for each operator is worth it only once this has an entry.
        is_loaded = private.COMPILER in sys.modules
        self._compiler_log = private.compiler_logs.now("spent_ns", None) if is_loaded else None
        self._modes: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}
        self._synced: Counter[bool] = Counter()
        self._backward = False
        self._layouts: set[str] = set()
        self._updates: set[str] = set()

    def enter(self, module: nn.Module) -> None:
        own, kind = vars(module), type(module)
        # Nobody puts a loss, or an activation that is made on the spot, in eval mode.
        if not kind.__module__.endswith((".loss", ".activation")) and "training" in own:
            self._modes[bool(own["training"])][kind.__name__] += 1
        if isinstance(module, DistributedDataParallel) and torch.is_grad_enabled():
            self._synced[bool(own.get("require_backward_grad_sync", True))] += 1

    def add(self, name: str, results: list[Tensor], node: Any, *, in_optimizer: bool) -> None:
        """An operator has run; in backward, for the autograd `node`."""
        if in_optimizer:
            kind = name.split("_")[1] if name.startswith(("_fused_", "_foreach_")) else "plain"
            self._updates.add(kind)
        elif node is not None:
            self._backward = True
            if not self._recomputes and torch.is_grad_enabled():
                self._recomputes = any(map(_CHECKPOINTING.search, _files()))
        elif self._compiler_log and not self.compiled:
            self.compiled = _in_compiled_graph()
        if name in _ON_IMAGES and results and is_dense(out := results[0]) and out.dim() > 3:
            last = torch.channels_last if out.dim() == 4 else torch.channels_last_3d
            if out.is_contiguous() != out.is_contiguous(memory_format=last):
                self._layouts.add("contiguous" if out.is_contiguous() else "channels_last")

    def _mode(self) -> str | None:
        evaluating, training = self._modes[False], self._modes[True]
        if evaluating and training:
            if evaluating.total() < training.total():
                return f"train, but eval in {_some(evaluating)}"
            return f"eval, but train in {_some(training)}"
        return "eval" if evaluating else "train" if training else None

    def found(self, modules: Mapping[str, nn.Module], *, autocast: bool) -> dict[str, str]:
        """`modules` ran, by path. What does not apply to this work is left out."""
        skipped = self._synced[False] / max(self._synced.total(), 1)
        found = {
            "autocast": "on" if autocast else "off",
            "checkpointing": ("on" if self._recomputes else "off") if self._backward else None,
            "compile": "compiled" if self.compiled else "eager",
            "frozen": _frozen(modules) if self._backward else None,
            "layout": " and ".join(sorted(self._layouts)),
            "mode": self._mode(),
            "no_sync": f"{skipped:.0%}" if self._synced and self._backward else None,
            "optimizer": next((k for k in ("fused", "foreach", "plain") if k in self._updates), ""),
        }
        return {name: value for name, value in found.items() if value}
