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

Undo = Callable[[], object]


def keep_version(tensor: torch.Tensor) -> Undo:
    """Otherwise backward on an earlier result would refuse to run."""
    if tensor.is_inference():
        return lambda: None
    return partial(private.autograd.set_versions, (tensor,), (private.autograd.version(tensor),))


@own_copies()
def torch_generators(arguments: Iterable[object]) -> list[Undo]:
    """What puts torch's random generators back where they are now."""
    generators = [default_generator, *(g for g in arguments if type(g) is torch.Generator)]
    for backend in (torch.cuda, torch.xpu):
        # Reading a generator creates no context, but the first use of a backend does.
        if backend.is_initialized():
            generators += backend.default_generators
    restores: list[Undo] = [partial(g.set_state, g.get_state()) for g in generators]
    if has_mps() and torch.mps.current_allocated_memory():
        restores.append(partial(torch.mps.set_rng_state, torch.mps.get_rng_state()))
    return restores


class SavedState:
    @own_copies()
    def __init__(self, modules: Iterable[nn.Module], arguments: Iterable[object] = ()) -> None:
        # A call that cannot be undone is not to be repeated.
        _ = private.autograd.set_versions, private.module.children
        self._restores = torch_generators(arguments)
        self._restores += [partial(setstate, getstate()), partial(set_state, get_state())]
        for module in modules:
            buffers = getattr(module, private.module.buffers)
            for name, buffer in buffers.items():
                if buffer is not None and is_plain(buffer):
                    self._restores.append(partial(buffers.__setitem__, name, buffer))
                    self._restores += [partial(Copy(buffer).put_back, buffer), keep_version(buffer)]

    @own_copies()
    def restore(self) -> None:
        with contextlib.ExitStack() as all_of_them:  # also when one raises
            for restore in reversed(self._restores):
                all_of_them.callback(restore)
