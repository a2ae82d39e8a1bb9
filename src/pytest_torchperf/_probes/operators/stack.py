"""Dispatch modes of the plugin's own, and their place on torch's stack of modes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from .. import dynamo
from ..torch_private import dispatcher, modes
from .calls import as_called


class _Forwarding:
    """A mixin, because torch wraps a mode's own handler in code that imports the compiler."""

    supports_higher_order_operators = True
    handle: Callable[..., Any]
    transparent: bool

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Otherwise a compiled function that is called under the mode stays eager for good.
        return True

    @dynamo.hidden
    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        __tracebackhide__ = True
        return self.handle(func, types, as_called(func, args), kwargs or {})


@functools.cache
def _joined(base: type) -> type:
    return type("Mode", (_Forwarding, base), {})


def new_mode(
    handle: Callable[[Any, Any, Any, dict[str, Any]], Any], *, transparent: bool = False
) -> Any:
    """It passes each operator to `handle(func, types, args, kwargs)`.

    Work under a `transparent` mode is inspected as if there were none.
    """
    mode = _joined(modes.Mode)()
    mode.handle, mode.transparent = handle, transparent
    return mode


def settle_keys(*_: object) -> None:
    """Leaving `inference_mode` restores the keys from before a push or pop that happened inside."""
    for key in (dispatcher.Key.Python, dispatcher.Key.PythonTLSSnapshot):
        dispatcher.set_included(key, modes.depth() > 0)


def entered() -> list[Any]:
    return [modes.at(i) for i in range(modes.depth())]


def opaque() -> list[Any]:
    return [each for each in entered() if not (isinstance(each, _Forwarding) and each.transparent)]


@contextlib.contextmanager
def pushed(mode: object) -> Iterator[None]:
    """Holds the mode, too: torch 2.10 crashes in popping one that nothing else refers to."""
    modes.push(mode)
    try:
        yield
    finally:
        modes.pop(None)


# `with mode` also saves and restores global flags, which only works in strict order.
def insert(mode: object, beneath: list[Any]) -> None:
    """Below the modes that have been entered since. torch's own keep their fixed places."""
    above = [each for each in entered() if each not in beneath and not each.is_infra_mode()]
    for _ in above:
        modes.pop(None)
    for each in (mode, *above):
        modes.push(each)


def remove(mode: object) -> list[Any] | None:
    """Returns the modes beneath it, or None if it was not on in this thread."""
    stack = entered()
    if mode not in stack:
        return None
    place = stack.index(mode)
    for _ in stack[place:]:
        modes.pop(None)
    for each in stack[place + 1 :]:
        modes.push(each)
    return stack[:place]
