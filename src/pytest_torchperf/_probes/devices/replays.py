"""Results of compiled code that replays a CUDA graph. Each replay takes their memory back."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

_CUDA: Any = torch.cuda


def _graph_pools() -> list[range]:
    """The addresses that belong to graphs, which allocate from pools of their own."""
    return [
        range(segment["address"], segment["address"] + segment["total_size"])
        for segment in _CUDA.memory_snapshot()
        if any(segment.get("segment_pool_id", ()))
    ]


def _is_on_card(value: object) -> bool:
    return type(value) is torch.Tensor and value.is_cuda and torch._C._has_storage(value)


def lasting(result: Any) -> Any:
    """`result`, with copies in place of the tensors that the next call would overwrite."""
    if "torch._inductor.cudagraph_trees" not in sys.modules or not _CUDA.is_initialized():
        return result
    pools = _graph_pools() if _CUDA.get_allocator_backend() == "native" else []

    def fleeting(value: Any) -> bool:
        return _is_on_card(value) and any(value.data_ptr() in pool for pool in pools)

    if not any(map(fleeting, tree_leaves(result))):
        return result
    return tree_map(lambda value: value.clone() if fleeting(value) else value, result)
