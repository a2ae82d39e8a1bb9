"""Reading a device's tensors without upsetting the work that is measured."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from .. import torch_private as private

_CUDA: Any = torch.cuda


def _set_sync_debug_mode(mode: int) -> None:
    with warnings.catch_warnings():  # that the mode is a prototype
        warnings.simplefilter("ignore")
        _CUDA.set_sync_debug_mode(mode)


@contextlib.contextmanager
def own_copies() -> Iterator[None]:
    """A test that forbids synchronizing calls means its own, not the plugin's."""
    mode = _CUDA.get_sync_debug_mode() if _CUDA.is_initialized() else 0
    if mode:
        _set_sync_debug_mode(0)
    try:
        yield
    finally:
        if mode:
            _set_sync_debug_mode(mode)


def on_host(tensor: torch.Tensor) -> torch.Tensor | None:
    """None while a graph is captured: its tensors hold no values, and a copy would end it."""
    if tensor.device.type == "cpu":
        return tensor
    module = getattr(torch, tensor.device.type, None)
    if getattr(module, "is_current_stream_capturing", bool)():
        return None
    with own_copies():
        return tensor.cpu()


def _graph_pools() -> list[range]:
    """The addresses that belong to graphs, which allocate from pools of their own."""
    return [
        range(segment["address"], segment["address"] + segment["total_size"])
        for segment in _CUDA.memory_snapshot()
        if any(segment.get("segment_pool_id", ()))
    ]


def lasting(result: Any) -> Any:
    """`result`, with copies in place of the tensors whose memory a graph's replay takes back."""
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
