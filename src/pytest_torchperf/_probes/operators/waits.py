"""Operators at which the host waits for a device, or one rank for the others."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .calls import Call, describe, tensors
from .stack import new_mode
from .storages import bytes_of, pieces

_MASKS = (torch.bool, torch.uint8)


def _masks(call: Call) -> list[Tensor]:
    """A mask that lies on the host is turned into indices there."""
    device = call.inputs[0].device
    return [
        each for each in tensors(call.args[1]) if each.dtype in _MASKS and each.device == device
    ]


def _puts_by_mask(call: Call) -> bool:
    """One number under one mask is written by `masked_fill_`, which needs no indices."""
    indices, values = tensors(call.args[1]), call.args[2]
    accumulates = call.args[3] if len(call.args) > 3 else call.kwargs.get("accumulate")
    fills = len(indices) == 1 and values.numel() == 1 and values.is_cpu and not accumulates
    return bool(_masks(call)) and not fills


def _is_fetched(source: Tensor, target: Tensor, non_blocking: object) -> bool:
    return target.is_cpu and not (source.is_cpu or source.is_meta or non_blocking)


#: By name, whether a call waits. Most must learn the size of their result.
WAITS: dict[str, Callable[[Call], bool]] = {
    **dict.fromkeys(("nonzero", "masked_select", "bincount"), lambda _: True),
    **dict.fromkeys(("_unique", "_unique2", "unique_dim"), lambda _: True),
    **dict.fromkeys(("unique_consecutive", "unique_dim_consecutive"), lambda _: True),
    "_linalg_check_errors": lambda _: True,
    "repeat_interleave": lambda call: call.kwargs.get("output_size") is None,
    "index": lambda call: bool(_masks(call)),
    **dict.fromkeys(("index_put", "index_put_", "_index_put_impl_"), _puts_by_mask),
    "_to_copy": lambda call: _is_fetched(call.args[0], call.out, call.kwargs.get("non_blocking")),
    "copy_": lambda call: (
        isinstance(call.args[1], Tensor)
        and _is_fetched(call.args[1], call.args[0], any(call.args[2:]))
    ),
}


def is_on_host(call: Call) -> bool:
    return all(tensor.is_cpu for tensor in call.inputs)


def whole_bytes(args: tuple[Any, ...], out: Any) -> int:
    """Of a collective: the larger side, which is what it gathers into or scatters from."""
    sides = (*args, *out) if isinstance(out, tuple) else (*args, out)
    return max(sum(bytes_of(p) for each in tensors(side) for p in pieces(each)) for side in sides)


def has_dtensor(types: tuple[type, ...]) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return any(kind is getattr(module, "DTensor", None) for kind in types)


def _listen(heard: list[Call], func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    if has_dtensor(types):
        return NotImplemented  # so that it runs its local operators under this mode
    out = func(*args, **kwargs)
    if (operator := describe(func)).communicates:
        heard.append(Call(operator, args, kwargs, tensors(args), out))
    return out


def inside_dtensor(heard: list[Call]) -> Any:
    """A mode that hears the collectives with which one operator redistributes its arguments."""
    return new_mode(functools.partial(_listen, heard))
