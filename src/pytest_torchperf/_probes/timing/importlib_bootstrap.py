"""Books lazy imports as start-up.

The file's name matters: `warnings` skips frames whose path holds "importlib" and "_bootstrap",
so a warning raised during an import still points at the importing line.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from threading import get_ident
from typing import Any

from .. import dynamo
from ..clock import Clock, NetClock
from ..patching import Patch, Thread, replaced


@contextlib.contextmanager
def booking_imports(clock: NetClock, thread: Thread) -> Iterator[None]:
    load = Patch.IMPORT.find()
    dynamo.is_busy()  # if torch cannot tell, that must not come out in the user's import

    @dynamo.see_through
    def timed_import(name: str, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if clock.busy or thread.importing or thread.ident != get_ident() or dynamo.is_busy():
            return load(name, *args, **kwargs)
        thread.importing = True
        started, accounted = Clock.now(), clock.own_s + clock.startup_s
        try:
            module = load(name, *args, **kwargs)
        finally:
            thread.importing = False
        # An import that fails is searched for again each time, so it is no start-up.
        _book(clock, name, Clock.now() - started + accounted)
        for listener in thread.after_import:
            listener()
        return module

    with replaced(Patch.IMPORT, timed_import):
        yield


@dynamo.hidden
def _book(clock: NetClock, name: str, seconds: float) -> None:
    seconds -= clock.own_s + clock.startup_s
    # `import_module` comes this way for loaded modules too, in microseconds.
    if seconds > 1e-4:
        clock.book_startup(seconds, f"importing `{name}`")
