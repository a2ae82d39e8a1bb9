"""Which module is running. Global hooks would disable fused paths, and warn under torch.compile."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from threading import get_ident
from typing import Any, Protocol

from torch import nn
from torch.compiler import is_compiling, is_dynamo_compiling

from . import dynamo
from . import torch_private as private
from .patching import RAISED, Listening, Patch, Replaced


class ModuleListener(Protocol):
    """Told of every module call, nested ones too."""

    def enter(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None: ...

    def leave(self, module: nn.Module, raised: bool) -> None: ...


class ModuleCalls:
    def __init__(self, listening: Listening) -> None:
        self._listening = listening
        self.thread = listening.thread
        #: Told of outermost calls only.
        self.top: ModuleListener | None = None
        self.followers: list[ModuleListener] = []
        self.depth = 0
        #: Counts outermost calls; `top` is not told of the next `quiet` ones.
        self.outermost = self.quiet = 0
        self._holders = 0
        self._installed = contextlib.ExitStack()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """The tap is in place while anyone holds it."""
        if not self._holders:
            self._listening.errors.guard("watching modules", self._install)
        self._holders += 1
        try:
            yield
        finally:
            self._holders -= 1
            if not self._holders:
                self._installed.close()

    @contextlib.contextmanager
    def followed_by(self, follower: ModuleListener) -> Iterator[None]:
        with self.held():
            self.followers.append(follower)
            try:
                yield
            finally:
                self.followers.remove(follower)

    def _install(self) -> None:
        _ = private.module.call  # `_call` spells it out, since a look-up would slow every module
        self._installed.enter_context(Replaced(Patch.MODULE_CALL, _call))
        _CURRENT.append(self)
        self._installed.callback(_CURRENT.remove, self)

    def _enter(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if self.followers and private.tracing.by_jit():  # reading a shape would enter the trace
            return False
        if not self.depth and self.top is not None:
            self.top.enter(module, args, kwargs)
        for follower in self.followers:
            follower.enter(module, args, kwargs)
        return True

    def _leave(self, module: nn.Module, raised: bool) -> None:
        for follower in self.followers:
            follower.leave(module, raised)
        if not self.depth and self.top is not None:
            self.top.leave(module, raised)


_CURRENT: list[ModuleCalls] = []


@dynamo.see_through
def _call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    run: Callable[..., Any] = module._call_impl
    if is_dynamo_compiling() or not _CURRENT:
        return run(*args, **kwargs)
    calls = _CURRENT[-1]
    if (calls.depth and not calls.followers) or calls.thread.ident != get_ident() or is_compiling():
        return run(*args, **kwargs)
    calls.outermost += not calls.depth
    if calls.quiet and not calls.followers:
        calls.quiet -= 1
        calls.depth += 1
        try:
            return run(*args, **kwargs)
        finally:
            calls.depth -= 1
    tell = calls._listening.tell
    if not tell("watching modules", calls._enter, module, args, kwargs):
        return run(*args, **kwargs)
    calls.depth += 1
    result = RAISED
    try:
        result = run(*args, **kwargs)
        return result
    finally:
        calls.depth -= 1
        tell("watching modules", calls._leave, module, result is RAISED)
