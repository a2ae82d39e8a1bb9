"""Books lazy imports as start-up.

The file's name matters: `warnings` skips frames whose path holds "importlib" and "_bootstrap",
so a warning raised during an import still points at the importing line.
"""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator
from threading import get_ident
from typing import Any

from ..._model.mistakes import SlowImport
from .. import dynamo
from ..clock import Clock, Mark, NetClock, lap
from ..mistakes.origins import origin
from ..patching import Patch, Replaced, Thread
from .frames import TORCH, in_stdlib, is_ours

_SLOW_S = 0.25


class _Parts:
    """The time in each package's own code during one import; in the imported one, by module."""

    @dynamo.hidden
    def __init__(self, name: str) -> None:
        self._package, self._running = name.partition(".")[0], [name]
        self._since = Clock.now()
        self.seconds = defaultdict[str, float](float)

    @dynamo.hidden
    def enter(self, name: str) -> None:
        self._book()
        package = name.partition(".")[0]
        self._running.append(name if package == self._package else package)

    @dynamo.hidden
    def leave(self) -> None:
        self._book()
        self._running.pop()

    def _book(self) -> None:
        since, self._since = self._since, Clock.now()
        self.seconds[self._running[-1]] += self._since - since


@dynamo.hidden
def _stop_counting(clock: NetClock) -> Mark:
    """An import's calls are in no count, and hearing of them would double its time."""
    if clock.hook is not None:
        clock.hook.pause()
    return clock.mark()


@dynamo.hidden
def _resume_counting(clock: NetClock) -> None:
    if clock.hook is not None:
        clock.hook.resume()


@contextlib.contextmanager
def booking_imports(
    clock: NetClock, thread: Thread, slow: list[tuple[float, SlowImport]]
) -> Iterator[None]:
    """`slow` gets each slow import, after the clock's `startup_s` at its end."""
    load, under_way = Patch.IMPORT.find(), list[_Parts]()
    dynamo.is_busy()  # if torch cannot tell, that must not come out in the user's import

    @dynamo.see_through
    def timed_import(name: str, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if clock.busy or thread.ident != get_ident():
            return load(name, *args, **kwargs)
        if under_way:
            under_way[0].enter(name)
            try:
                return load(name, *args, **kwargs)
            finally:
                under_way[0].leave()
        if dynamo.is_busy():
            return load(name, *args, **kwargs)
        parts, began = _Parts(name), _stop_counting(clock)
        thread.importing, under_way[:] = True, [parts]
        try:
            module = load(name, *args, **kwargs)
        finally:
            _resume_counting(clock)
            thread.importing, under_way[:] = False, []
        # An import that fails is searched for again each time, so it is no start-up.
        parts.leave()
        slow.extend(_book(clock, name, began, parts))
        for listener in thread.after_import:
            listener()
        return module

    with Replaced(Patch.IMPORT, timed_import):
        yield


def _is_for_torch() -> bool:
    """What torch imports for itself, as an optimizer does its compiler, nobody can avoid."""
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        code = frame.f_code
        if not (is_ours(code) or in_stdlib(code) or code.co_filename.startswith("<")):
            return code.co_filename.startswith(TORCH)
    return False


@dynamo.hidden
def _book(clock: NetClock, name: str, began: Mark, parts: _Parts) -> list[tuple[float, SlowImport]]:
    seconds = lap(began, clock.mark()).net_s
    # `import_module` comes this way for loaded modules too, in microseconds.
    if seconds > 1e-4:
        clock.book_startup(seconds, f"importing `{name}`")
    if seconds < _SLOW_S or name.partition(".")[0] == "torch" or _is_for_torch():
        return []
    slowest = tuple(sorted(parts.seconds.items(), key=lambda part: -part[1]))
    return [(clock.startup_s, SlowImport(name, origin(), seconds, slowest))]
