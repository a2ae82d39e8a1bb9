"""`torchperf.batches` and `torchperf.epochs`: the user's own loop, measured from inside."""

from __future__ import annotations

import contextlib
import operator
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sized
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from torch.utils.data import IterableDataset

from .._checks.growth.rules import RULES
from .._probes.clock import Mark, lap
from .._probes.operators.tally import signature
from .._probes.system import host
from .loop import Loop
from .meter import Meter
from .wrappers import Batches, wrap

_T = TypeVar("_T")
_END: Any = object()


def book_workers(meter: Meter, start: Mark, booked_s: float = 0.0) -> None:
    """What has passed since `start` was a loader's workers starting for the first time.

    `booked_s` is an earlier part of it, which is already counted but not yet named.
    """
    seconds = lap(start, meter.clock.mark()).net_s + booked_s
    meter.clock.startup_s -= booked_s
    meter.clock.book_startup(seconds, "starting the loader's workers")


@dataclass
class _Opening:
    """What `iter` cost, which is booked with the first batch."""

    start: Mark
    end: Mark
    #: The workers that ran before, and the part of the cost that went on starting the first ones.
    workers: set[int]
    booked_s: float


class _Passes:
    """Takes one loop through iterables."""

    def __init__(self, meter: Meter, loop: Loop) -> None:
        self._meter, self._loop = meter, loop

    def begin(self, iterable: Any) -> tuple[Any, Callable[[], Iterator[Any]]]:
        """A loader draws its seed and starts its workers in `iter`, so that is not put off."""
        __tracebackhide__ = True
        meter = self._meter
        if meter.thread.ident is None:  # the test has ended, or this is a forked child
            iterator = iter(iterable)
            return iterator, partial(self.through, iterator)
        with meter.clock:
            meter.errors.guard("beginning a pass", self._prepare, iterable)
            workers, start = set(host.worker_ids()), meter.clock.mark()
        meter.inspector.paused += 1
        try:
            iterator = iter(iterable)
        finally:
            meter.inspector.paused -= 1
        with meter.clock:
            started = set(host.worker_ids()) - workers and not self._loop.steps
            booked_s = lap(start, meter.clock.mark()).net_s if started else 0.0
            meter.clock.startup_s += booked_s
            openings = [_Opening(start, meter.clock.mark(), workers, booked_s)]
        return iterator, lambda: self.through(iterator, openings.pop() if openings else None)

    def _prepare(self, iterable: Any) -> None:
        loop = self._loop
        self._meter.find_frame()
        if not loop.steps and _is_single(iterable) and loop.schedule.first:
            loop.schedule.first = 1
        loop.leaks.reads_from(getattr(iterable, "dataset", None))

    def through(self, iterator: Any, opening: _Opening | None = None) -> Iterator[Any]:
        __tracebackhide__ = True
        meter, loop = self._meter, self._loop
        if meter.thread.ident is None:
            while (held := [next(iterator, _END)])[0] is not _END:
                yield held.pop()
            return
        with meter.clock:
            loop.end_pass()
            loop.begin_pass()
        own_pass = loop.leaks.sampler.pass_count

        def is_current() -> bool:
            running = loop.running and meter.thread.ident is not None
            return running and loop.leaks.sampler.pass_count == own_pass

        exhausted, first = False, True
        try:
            # Held in a list, so that this frame does not keep the batch alive.
            while (held := [self._fetch(iterator, first, opening)])[0] is not _END:
                first, opening = False, None
                yield held.pop()
                if is_current():
                    with meter.clock:
                        meter.errors.guard("measuring a step", loop.end_step)
            exhausted = True
        finally:
            if is_current():
                with meter.clock:
                    meter.errors.guard(
                        "ending a pass", loop.end_pass if exhausted else loop.cut_short
                    )

    def _fetch(self, iterator: Any, first: bool, opening: _Opening | None) -> Any:
        __tracebackhide__ = True
        meter, loop = self._meter, self._loop
        if not (first or loop.timed or meter.inspector.active):
            return next(iterator, _END)
        with meter.clock:
            meter.inspector.paused += 1
            loop.fetching()
            start = meter.clock.mark()
        try:
            item = next(iterator, _END)
        finally:
            meter.inspector.paused -= 1
        with meter.clock:
            if opening is not None:
                meter.errors.guard("measuring a step", self._opened, opening, start)
            loop.fetched(lap(start, meter.clock.mark()), first=first)
            meter.errors.guard("reading shapes", loop.leaks.takes_input, item)
            if loop.schedule.inspecting and not loop.schedule.inputs:
                loop.schedule.inputs = meter.errors.guard("reading shapes", signature, item) or ""
        return item

    def _opened(self, opening: _Opening, start: Mark) -> None:
        """The first batch has come, after a wait since `start`."""
        clock, loop = self._meter.clock, self._loop
        loop.account.add(opening.start, opening.end)
        if not set(host.worker_ids()) - opening.workers:
            return
        if loop.steps:
            waits = lap(opening.start, opening.end), lap(start, clock.mark())
            loop.waits.restarted(sum(wait.net_s for wait in waits))
        else:
            book_workers(self._meter, start, opening.booked_s)


def _is_single(iterable: object) -> bool:
    # Asking a stream's loader for its length makes it warn when it yields more.
    streams = isinstance(getattr(iterable, "dataset", iterable), IterableDataset)
    with contextlib.suppress(Exception):  # the user's `__len__` may refuse in any way
        return not streams and isinstance(iterable, Sized) and len(iterable) == 1
    return False


def _witness(batch: object, depth: int = 3) -> weakref.ref[Any] | None:
    """A weak reference to the batch, or to the first thing in it that takes one."""
    try:
        return weakref.ref(batch)
    except TypeError:
        if not depth or not isinstance(batch, (list, tuple, dict)):
            return None
        parts = batch.values() if isinstance(batch, dict) else batch
        return next(filter(None, (_witness(part, depth - 1) for part in islice(parts, 4))), None)


def _recognizer(iterable: Any) -> Callable[[Any], bool]:
    """Tells this iterable from others, without keeping it or its tensors alive."""
    address = id(iterable)
    if type(iterable) in (list, tuple) and iterable and (witness := _witness(iterable[0])):
        # A list takes no weak reference, and a new one may get its address.
        kind, length = type(iterable), len(iterable)
        return lambda other: (
            (id(other), type(other)) == (address, kind)
            and len(other) == length
            and any(_witness(batch) is witness for batch in other)
        )
    try:
        reference = weakref.ref(iterable)
    except TypeError:
        # Holding an iterator would keep its loader's workers running.
        return (
            (lambda _: False) if isinstance(iterable, Iterator) else partial(operator.is_, iterable)
        )
    return lambda other: other is reference()


class Loops:
    """Passes over one loader, or from one line, are one measurement."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._by_place: dict[Hashable, Loop] = {}
        #: For each loop, the name asked for and a test for its latest iterable.
        self._latest: dict[Loop, tuple[str | None, Callable[[Any], bool]]] = {}

    def _known(self, iterable: object, name: str | None) -> Loop | None:
        for loop, (asked, is_same) in self._latest.items():
            if asked == name and is_same(iterable):
                return loop
        return None

    def batches(self, iterable: Iterable[_T], place: Hashable, name: str | None) -> Batches[_T]:
        meter, key = self._meter, name or place
        with meter.clock:
            loop = self._by_place.get(key) or self._known(iterable, name)
            if loop is None:
                loop = Loop(meter, meter.record("batches", name))
            self._by_place[key] = loop
            self._latest[loop] = (name, _recognizer(iterable))
            return wrap(iterable, _Passes(meter, loop))


class _Epochs(Loop):
    def settle(self, *, ended: bool = False) -> None:
        self.leaks.quiet = self._covered()
        super().settle(ended=ended)
        if self._covered():
            self.record.details.memory.clear()
            for metric in RULES:
                self.record.growth.pop(metric, None)
                self.record.metrics.pop(metric, None)

    def _covered(self) -> bool:
        """The loops inside judge growth far better, unless a limit asks for it here."""
        asked = any(
            name == self.record.name for m, name, _ in self._meter.settings.required() if m in RULES
        )
        return self.leaks.other_steps > 0 and not asked


def epochs(meter: Meter, count: int, name: str | None) -> Iterator[int]:
    __tracebackhide__ = True
    with meter.clock:
        loop = _Epochs(meter, meter.record("epochs", name), inspect_from=None, warms_up=False)
        loop.paced, loop.leaks.quiet = False, True
        loop.account.profile.status = lambda: f"in epoch {loop.steps + 1} of {count}"
        loop.begin_pass()
    try:
        for epoch in range(count):
            yield epoch
            with meter.clock:
                meter.errors.guard("measuring an epoch", loop.end_step, last=epoch == count - 1)
    finally:
        if meter.thread.ident is not None:
            with meter.clock:
                meter.errors.guard("ending the epochs", loop.cut_short)
