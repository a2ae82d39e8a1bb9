"""Listening to calls of torch's functions, without changing what they do."""

from __future__ import annotations

import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterator
from threading import get_ident
from typing import Any

from torch.compiler import is_compiling

from .._model.errors import ProbeErrors
from . import dynamo
from .clock import NetClock
from .stand_ins import standing_in

_ABSENT = object()
#: What `after` gets in place of a result.
RAISED = object()
_THREADS: weakref.WeakSet[Thread] = weakref.WeakSet()


class Thread:
    """The measuring thread. Taps ignore every other, and all of a forked child."""

    def __init__(self) -> None:
        self.ident: int | None = get_ident()
        self.importing = False
        _THREADS.add(self)


def _after_fork() -> None:
    for thread in _THREADS:
        thread.ident = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextlib.contextmanager
def replaced(owner: object, name: str, replacement: object) -> Iterator[None]:
    """If the user patches over it meanwhile, their patch is left in place."""
    original = vars(owner).get(name, _ABSENT)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if vars(owner).get(name) is replacement:
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


class Listening:
    """Runs listeners on the measuring thread only, off the clock, and never lets them raise."""

    def __init__(self, clock: NetClock, errors: ProbeErrors, thread: Thread) -> None:
        self.clock, self.errors, self.thread = clock, errors, thread

    @dynamo.hidden
    def tell(self, doing: str, listener: Callable[..., Any], *args: Any) -> Any:
        if self.thread.ident != get_ident() or self.clock.busy or self.thread.importing:
            return None
        with self.clock:
            try:
                return listener(*args)
            except Exception as error:
                self.errors.note(doing, error)
                return None

    @contextlib.contextmanager
    def tap(
        self,
        owner: object,
        name: str,
        before: Callable[[tuple[Any, ...], dict[str, Any]], Any],
        after: Callable[[Any, Any], object] | None = None,
    ) -> Iterator[None]:
        """`before(args, kwargs)`; then `after(token, result)` if that returned a token."""
        original = getattr(owner, name)
        doing = f"watching {name}"
        # Code that took a reference to the wrapper keeps it, so it has to go quiet.
        listeners: list[Any] = [self.tell, before, after]

        @dynamo.see_through
        def tapped(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if is_compiling() or not listeners:
                return original(*args, **kwargs)
            tell, first, last = listeners
            token = tell(doing, first, args, kwargs)
            if token is None or last is None:
                return original(*args, **kwargs)
            result = RAISED
            try:
                result = original(*args, **kwargs)
                return result
            finally:
                tell(doing, last, token, result)

        functools.update_wrapper(tapped, original)
        try:
            with standing_in(tapped, owner, name), replaced(owner, name, tapped):
                yield
        finally:
            listeners.clear()
            del self, before, after
