"""Puts back what repeating a call would otherwise move: random generators and module buffers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from functools import partial

# Bound at import, so that a test's mocks see none of the plugin's calls.
from random import getstate, setstate

import torch
from numpy.random import get_state, set_state
from torch import default_generator, nn
from torch.backends.mps import is_available as has_mps

from .._probes import torch_private as private
from .._probes.denormals.bits import is_plain
from .._probes.devices.reading import own_copies
from .buffer_copies import Copy


def _generators() -> list[Callable[[], object]]:
    restores: list[Callable[[], object]] = [
        partial(setstate, getstate()),
        partial(set_state, get_state()),
        partial(default_generator.set_state, default_generator.get_state()),
    ]
    for backend in (torch.cuda, torch.xpu):
        # Reading a generator creates no context, but the first use of a backend does.
        if backend.is_initialized():
            restores += [partial(g.set_state, g.get_state()) for g in backend.default_generators]
    return restores


def _restore(module: nn.Module, name: str, buffer: torch.Tensor, saved: Copy, version: int) -> None:
    getattr(module, private.module.buffers)[name] = buffer
    with torch.inference_mode(buffer.is_inference()), torch.no_grad():
        saved.put_back(buffer)
    # With the values goes their version, so that backward on the first result still works.
    if not buffer.is_inference():
        private.autograd.set_versions((buffer,), (version,))


class SavedState:
    @own_copies()
    def __init__(self, modules: Iterable[nn.Module], arguments: Iterable[object] = ()) -> None:
        # A call that cannot be undone is not to be repeated.
        _ = private.autograd.set_versions, private.module.children
        self._restores = _generators()
        own = (each for each in arguments if type(each) is torch.Generator)
        self._restores += [partial(each.set_state, each.get_state()) for each in own]
        if has_mps() and torch.mps.current_allocated_memory():
            self._restores.append(partial(torch.mps.set_rng_state, torch.mps.get_rng_state()))
        for module in modules:
            for name, buffer in getattr(module, private.module.buffers).items():
                if buffer is not None and is_plain(buffer):
                    version = 0 if buffer.is_inference() else private.autograd.version(buffer)
                    saved = Copy(buffer), version
                    self._restores.append(partial(_restore, module, name, buffer, *saved))

    @own_copies()
    def restore(self) -> None:
        with contextlib.ExitStack() as all_of_them:  # also when one raises
            for restore in reversed(self._restores):
                all_of_them.callback(restore)
