"""Keeps the plugin's own code out of torch.compile, without importing the compiler."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch

_F = TypeVar("_F", bound=Callable[..., Any])


def _skip(function: _F, callees: str) -> _F:
    with contextlib.suppress(AttributeError):
        frames: Any = torch._C._dynamo.eval_frame
        action = frames._FrameAction
        strategy = frames._FrameExecStrategy(action.SKIP, getattr(action, callees))
        frames.set_code_exec_strategy(function.__code__, strategy)
    return function


def hidden(function: _F) -> _F:
    """Neither this function nor anything that it calls is compiled."""
    return _skip(function, "SKIP")


def see_through(function: _F) -> _F:
    """This wrapper is not compiled, but the user's code that it calls still is."""
    return _skip(function, "DEFAULT")


def is_busy() -> bool:
    """Whether the compiler is at work in this thread."""
    guards = sys.modules.get("torch._guards")
    return guards is not None and guards.CompileContext.try_get() is not None


def _in_fx() -> bool:
    """Newer versions of torch have only the function, and older ones only the flag."""
    fx = sys.modules.get("torch.fx._symbolic_trace")
    ask = getattr(fx, "is_fx_symbolic_tracing", None)
    return bool(ask() if ask else getattr(fx, "_is_fx_tracing_flag", False))


def is_tracing() -> bool:
    """Whether torch is running the user's code in order to trace or transform it."""
    return bool(
        is_busy()
        or torch.compiler.is_compiling()
        or torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
        or _in_fx()
    )


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1
