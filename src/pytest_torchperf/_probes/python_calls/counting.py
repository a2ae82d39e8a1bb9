"""A test's one counter, and what it costs."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable

from .. import dynamo
from ..clock import INSPECTION_S_PER_OP, Clock, NetClock
from ..patching import Patch
from .counter import CallCounter, Count, Site, seconds_per_call

_COUNTERS: weakref.WeakSet[CallCounter] = weakref.WeakSet()


def _after_fork() -> None:
    """A loader's worker would keep the hook, and be slow for good."""
    for counter in _COUNTERS:
        counter.close()


if hasattr(os, "register_at_fork"):
    Patch.FORK.find()(after_in_child=_after_fork)


@functools.lru_cache(maxsize=1)
def _cost_s(now: Callable[[], float]) -> float:
    return seconds_per_call(now, dynamo.hidden)


class Counting:
    """Keeps its cost off the clock, and marks the times that it bent."""

    def __init__(self, clock: NetClock) -> None:
        self._clock, self._cost_s = clock, _cost_s(Clock.now)
        self.counter = CallCounter(clock, dynamo.hidden, frozenset({"is_compiling"}))
        _COUNTERS.add(self.counter)
        self._booked = 0
        #: What it has added to `clock.inspected_ops`.
        self.doubt = 0

    def start(self) -> Count:
        self._clock.before_mark = self._book
        return self.counter.start()

    def stop(self, count: Count) -> dict[Site, int]:
        calls = self.counter.stop(count)
        if not self.counter.open:
            self._clock.before_mark, self._booked = None, self.counter.calls
        return calls

    def _book(self) -> None:
        before, self._booked = self._booked, self.counter.calls
        seconds = (self._booked - before) * self._cost_s
        doubt = 1 + int(seconds / INSPECTION_S_PER_OP)
        self._clock.own_s += seconds
        self._clock.inspected_ops += doubt
        self.doubt += doubt
