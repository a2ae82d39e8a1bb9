"""Puts back what repeating a call would otherwise move: random generators and module buffers."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable
from functools import partial

import numpy
import torch
from torch import nn

from .denormals import is_plain
from .devices.reading import own_copies


def _generators() -> list[Callable[[], object]]:
    restores: list[Callable[[], object]] = [
        partial(random.setstate, random.getstate()),
        partial(numpy.random.set_state, numpy.random.get_state()),
        partial(torch.set_rng_state, torch.get_rng_state()),
    ]
    for backend in (torch.cuda, torch.xpu):
        # Reading a generator creates no context, but the first use of a backend does.
        if backend.is_initialized():
            restores += [partial(g.set_state, g.get_state()) for g in backend.default_generators]
    return restores


def _restore(module: nn.Module, name: str, buffer: torch.Tensor, saved: torch.Tensor) -> None:
    module._buffers[name] = buffer
    # Writing through `.data` keeps the version, so backward on the first result still works.
    with torch.inference_mode(buffer.is_inference()), torch.no_grad():
        if buffer.shape != saved.shape or buffer.dtype != saved.dtype:
            buffer.data = saved.to(buffer.device)
        elif not torch.equal(buffer.cpu(), saved):
            buffer.data.copy_(saved)


class SavedState:
    @own_copies()
    def __init__(self, modules: Iterable[nn.Module], arguments: Iterable[object] = ()) -> None:
        self._restores = _generators()
        own = (each for each in arguments if type(each) is torch.Generator)
        self._restores += [partial(each.set_state, each.get_state()) for each in own]
        if torch.backends.mps.is_available() and torch.mps.current_allocated_memory():
            self._restores.append(partial(torch.mps.set_rng_state, torch.mps.get_rng_state()))
        for module in modules:
            for name, buffer in module._buffers.items():
                if buffer is not None and is_plain(buffer):
                    # On the host, so that the copies do not count as device memory.
                    saved = buffer.detach().to("cpu", copy=True)
                    self._restores.append(partial(_restore, module, name, buffer, saved))

    @own_copies()
    def restore(self) -> None:
        for restore in self._restores:
            restore()
