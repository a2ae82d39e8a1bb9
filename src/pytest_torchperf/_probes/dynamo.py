"""Keeps the plugin's own code out of torch.compile, without importing the compiler."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from .torch_private import MissingName, autograd, frames, tracing

_F = TypeVar("_F", bound=Callable[..., Any])


def _skip(function: _F, callees: str) -> _F:
    with contextlib.suppress(MissingName):  # it runs at import
        strategy = frames.Strategy(frames.Action.SKIP, getattr(frames.Action, callees))
        frames.set_strategy(function.__code__, strategy)
    return function


def hidden(function: _F) -> _F:
    """Neither this function nor anything that it calls is compiled."""
    return _skip(function, "SKIP")


def see_through(function: _F) -> _F:
    """This wrapper is not compiled, but the user's code that it calls still is."""
    return _skip(function, "DEFAULT")


@hidden
def is_busy() -> bool:
    """Whether the compiler is at work in this thread."""
    return tracing.compilation() is not None


def is_tracing() -> bool:
    """Whether torch is running the user's code in order to trace or transform it."""
    return bool(
        is_busy()
        or torch.compiler.is_compiling()
        or tracing.by_jit()
        or tracing.by_functorch()
        or tracing.by_fx()
    )


def in_backward() -> bool:
    return autograd.task() != -1  # type: ignore[no-any-return]
