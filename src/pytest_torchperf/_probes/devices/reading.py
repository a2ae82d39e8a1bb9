"""Reading a device's tensors without upsetting the work that is measured."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch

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
