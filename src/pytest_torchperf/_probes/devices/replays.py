"""Results of compiled code that replays a CUDA graph. Each replay takes their memory back."""

from __future__ import annotations

import sys
from typing import Any

import torch

from .. import torch_private as private

_CUDA: Any = torch.cuda


def _graph_pools() -> list[range]:
    """The addresses that belong to graphs, which allocate from pools of their own."""
    return [
        range(segment["address"], segment["address"] + segment["total_size"])
        for segment in _CUDA.memory_snapshot()
        if any(segment.get("segment_pool_id", ()))
    ]


def lasting(result: Any) -> Any:
    """`result`, with copies in place of the tensors that the next call would overwrite."""
    if private.GRAPH_REPLAYS not in sys.modules or not _CUDA.is_initialized():
        return result
    pools = _graph_pools() if _CUDA.get_allocator_backend() == "native" else []

    def fleeting(value: Any) -> bool:
        on_card = (
            type(value) is torch.Tensor and value.is_cuda and private.tensor.has_storage(value)
        )
        return on_card and any(value.data_ptr() in pool for pool in pools)

    if not any(map(fleeting, private.tree.leaves(result))):
        return result
    return private.tree.map_only(fleeting, torch.Tensor.clone, result)
