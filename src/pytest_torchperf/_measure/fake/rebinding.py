"""Lets `x.data = y` and `Module.to` go from real tensors to fake ones, and back."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..._probes.patching import Assigned, Patch, Replaced
from ..._probes.torch_private import fake
from .tensors import TRACERS, DryTensor, Layout, is_fake, new_fake

_DATA: Any = Tensor.data


def exchange(one: Tensor, other: Tensor) -> None:
    """`swap_tensors`, which would refuse a tensor that has weak references or views."""
    one.__class__, other.__class__ = other.__class__, one.__class__
    one.__dict__, other.__dict__ = other.__dict__, one.__dict__
    fake.swap(one, other)


def _set_data(tensor: Tensor, data: Tensor) -> None:
    if not isinstance(data, Tensor) or not (is_fake(tensor) or is_fake(data)):
        _DATA.__set__(tensor, data)
    elif is_fake(tensor) and not data.is_meta:
        _DATA.__set__(tensor, data if is_fake(data) else new_fake(Layout.of(data)))
        tensor.fake_device = data.device  # type: ignore[attr-defined]
    else:
        if TRACERS:
            TRACERS[-1].on_weight(tensor)
        twin, lazy = data.detach(), nn.parameter.is_lazy(tensor)
        if isinstance(tensor, nn.Parameter):
            twin = nn.Parameter(twin, tensor.requires_grad)
        vars(twin).update({} if is_fake(tensor) else vars(tensor))
        exchange(tensor, twin)
        if lazy:  # `materialize` goes on to set the class
            tensor.cls_to_become = DryTensor  # type: ignore[attr-defined]


@contextlib.contextmanager
def rebinding() -> Iterator[None]:
    swap = Patch.SWAP.find()

    def swap_tensors(one: Tensor, other: Tensor) -> None:
        if is_fake(one) and is_fake(other):
            # As for real weights, the object keeps its attributes, hooks and ties.
            kept = one.detach()
            one.data, other.data = other, kept
        elif is_fake(one) or is_fake(other):
            TRACERS[-1].on_weight(one)
            exchange(one, other)
        else:
            swap(one, other)

    with (
        Replaced(Patch.SWAP, swap_tensors),
        Assigned(torch.Tensor, "data", property(_DATA.__get__, _set_data)),
        contextlib.ExitStack() as undo,
    ):
        # Optimizers and gradient clipping choose their kernels by a tensor's exact type.
        for kinds in (fake.optimized_types, fake.clipped_types):
            kinds.append(DryTensor)
            undo.callback(kinds.remove, DryTensor)
        yield
