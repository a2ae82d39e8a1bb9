"""A test's one counter, and what it costs."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

from .. import dynamo
from ..clock import INSPECTION_S_PER_OP, Clock, NetClock
from ..patching import Patch
from .counter import MOST_BRANCHES, CallCounter, Count, Site, Tree

_COUNTERS: weakref.WeakSet[CallCounter] = weakref.WeakSet()


def _after_fork() -> None:
    """A loader's worker would keep the hook, and be slow for good."""
    for counter in _COUNTERS:
        counter.close()


if hasattr(os, "register_at_fork"):
    Patch.FORK.find()(after_in_child=_after_fork)


@functools.lru_cache(maxsize=1)
def _cost_s(now: Callable[[], float]) -> float:
    """What counting adds to a call on this machine."""

    class Idle:
        busy = 0

    source = "def least():\n for _ in range(150):\n  (lambda: len(()))()"
    scope: dict[str, Any] = {}
    exec(compile(source, "<calibration>", "exec"), scope)

    def least_s() -> float:
        moments = [(now(), scope["least"](), now()) for _ in range(3)]
        return min(end - start for start, _, end in moments) / 300

    counter, plain_s = CallCounter(Idle(), dynamo.hidden), least_s()
    counter.start()
    try:
        return max(0.0, least_s() - plain_s)
    finally:
        counter.close()


@functools.cache
def _tree() -> Tree:
    return Tree()


class Counting:
    """Keeps its cost off the clock, and marks the times that it bent."""

    def __init__(self, clock: NetClock) -> None:
        self._clock, self._cost_s = clock, _cost_s(Clock.now)
        if _tree().branches > MOST_BRANCHES:
            _tree.cache_clear()
        asked = frozenset({"is_compiling", "is_dynamo_compiling"})
        self.counter = CallCounter(clock, dynamo.hidden, asked, _tree(), clock.user_s)
        _COUNTERS.add(self.counter)
        self._booked = 0
        #: What it has added to `clock.inspected_ops`.
        self.doubt = 0

    def start(self, *, skips_caches: bool) -> Count:
        self._clock.before_mark, self._clock.hook = self._book, self.counter
        count = self.counter.start(skips_caches=skips_caches)
        if self._clock.busy:
            self.counter.pause()
        return count

    def stop(self, count: Count) -> dict[Site, int]:
        calls = self.counter.stop(count)
        if not self.counter.open:
            self._clock.before_mark = self._clock.hook = None
            self._booked, self.counter.branching_s = self.counter.calls, 0.0
        return calls

    def _book(self) -> None:
        before, self._booked = self._booked, self.counter.calls
        seconds = (self._booked - before) * self._cost_s
        doubt = 1 + int(seconds / INSPECTION_S_PER_OP)
        self._clock.own_s += seconds + self.counter.branching_s
        self.counter.branching_s = 0.0
        self._clock.inspected_ops += doubt
        self.doubt += doubt
