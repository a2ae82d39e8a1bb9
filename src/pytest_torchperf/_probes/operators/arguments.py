"""What tells one call from another: its tensors' shapes and sizes, and the mode it runs in."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .. import torch_private as private

MOST_INPUTS = 12
#: The first spares most calls the slow second.
_MAPPINGS = (dict, Mapping)


def signature(*values: Any, depth: int = 3) -> str:
    """The shapes of the tensors among some arguments."""
    shapes: list[str] = []
    for value in values:
        if isinstance(value, Tensor):
            with private.tensor.no_overrides():
                shapes.append("ragged" if value.is_nested else str(list(value.shape)))
        elif depth and isinstance(value, (list, tuple)):
            shapes.append(signature(*value[:MOST_INPUTS], depth=depth - 1))
        elif depth and isinstance(value, _MAPPINGS):
            shapes.append(signature(*list(value.values())[:MOST_INPUTS], depth=depth - 1))
    return " ".join(filter(None, shapes))


def values_in(value: Any, depth: int = 3) -> int:
    """The size of the first tensor among some arguments."""
    if type(value) is Tensor:
        return value.numel()
    is_sequence = isinstance(value, (list, tuple))
    if depth and (is_sequence or isinstance(value, _MAPPINGS)):
        for item in value[:MOST_INPUTS] if is_sequence else value.values():
            if size := values_in(item, depth - 1):
                return size
    return 0


def grad_mode() -> str:
    if torch.is_inference_mode_enabled():
        return "inference_mode"
    return "grad" if torch.is_grad_enabled() else "no_grad"
