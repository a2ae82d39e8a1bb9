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

from torch import Tensor
from torch.utils.data import IterableDataset

from .._probes.clock import Mark, lap
from .._probes.instruments import Instruments
from .._probes.operators.storages import storage_of
from .._probes.system import host
from . import plans
from .recorder import Recorder
from .recording import Recording
from .wrappers import Batches, wrap

_T = TypeVar("_T")
_END: Any = object()


def book_workers(tools: Instruments, start: Mark, booked_s: float = 0.0) -> None:
    """What has passed since `start` was a loader's workers starting for the first time.

    `booked_s` is an earlier part of it, which is already counted but not yet named.
    """
    seconds = lap(start, tools.clock.mark()).net_s + booked_s
    tools.clock.startup_s -= booked_s
    tools.clock.book_startup(seconds, "starting the loader's workers")


def _workers(tools: Instruments) -> set[int]:
    return set(tools.errors.guard("finding the loader's workers", host.worker_ids) or ())


def _dataset(iterable: Any) -> object:
    with contextlib.suppress(Exception):  # the user's `__getattr__` may refuse in any way
        return iterable.dataset
    return None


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

    def __init__(self, tools: Instruments, loop: Recorder) -> None:
        self._tools, self._loop = tools, loop

    def begin(self, iterable: Any) -> tuple[Any, Callable[[], Iterator[Any]]]:
        """A loader draws its seed and starts its workers in `iter`, so that is not put off."""
        __tracebackhide__ = True
        tools = self._tools
        if tools.closed:
            iterator = iter(iterable)
            return iterator, partial(self.through, iterator)
        with tools.clock:
            tools.errors.guard("beginning a pass", self._prepare, iterable)
            workers, start = _workers(self._tools), tools.clock.mark()
        tools.inspector.pause(1)
        try:
            iterator = iter(iterable)
        finally:
            tools.inspector.pause(-1)
        with tools.clock:
            started = _workers(self._tools) - workers and not self._loop.scope.steps
            booked_s = lap(start, tools.clock.mark()).net_s if started else 0.0
            tools.clock.startup_s += booked_s
            openings = [_Opening(start, tools.clock.mark(), workers, booked_s)]
        return iterator, lambda: self.through(iterator, openings.pop() if openings else None)

    def _prepare(self, iterable: Any) -> None:
        self._tools.frame.find()
        self._loop.scope.reads_from(_dataset(iterable))
        self._loop.scope.loaders.see(iterable)

    def through(self, iterator: Any, opening: _Opening | None = None) -> Iterator[Any]:
        __tracebackhide__ = True
        tools, loop = self._tools, self._loop
        if tools.closed:
            while (held := [next(iterator, _END)])[0] is not _END:
                yield held.pop()
            return
        with tools.clock:
            loop.close()
            loop.open()
            loop.begin()
        own_pass = loop.passes

        def is_current() -> bool:
            return loop.is_open and loop.passes == own_pass and not tools.closed

        exhausted, first = False, True
        try:
            # Held in a list, so that this frame does not keep the batch alive.
            while (held := [self._fetch(iterator, first, opening)])[0] is not _END:
                first, opening = False, None
                yield held.pop()
                if is_current():
                    with tools.clock:
                        loop.advance()
            exhausted = True
        finally:
            if is_current():
                with tools.clock:
                    loop.close(cut_short=not exhausted)

    def _fetch(self, iterator: Any, first: bool, opening: _Opening | None) -> Any:
        __tracebackhide__ = True
        tools, loop = self._tools, self._loop
        if not (first or loop.step.timed or tools.inspector.active):
            return next(iterator, _END)
        with tools.clock:
            tools.inspector.pause(1)
            loop.fetching()
            start = tools.clock.mark()
        try:
            item = next(iterator, _END)
        finally:
            tools.inspector.pause(-1)
        with tools.clock:
            if opening is not None:
                tools.errors.guard("measuring a step", self._opened, opening, start)
            loop.fetched(item, lap(start, tools.clock.mark()), first=first)
        return item

    def _opened(self, opening: _Opening, start: Mark) -> None:
        """The first batch has come, after a wait since `start`."""
        clock, loop = self._tools.clock, self._loop
        loop.include(opening.start, opening.end)
        if not _workers(self._tools) - opening.workers:
            return
        if loop.scope.steps:
            waits = lap(opening.start, opening.end), lap(start, clock.mark())
            loop.scope.restarts.append(sum(wait.net_s for wait in waits))
        else:
            book_workers(self._tools, start, opening.booked_s)


def _is_single(iterable: object) -> bool:
    # Asking a stream's loader for its length makes it warn when it yields more.
    if not any(isinstance(each, IterableDataset) for each in (iterable, _dataset(iterable))):
        with contextlib.suppress(Exception):  # the user's `__len__` may refuse in any way
            return isinstance(iterable, Sized) and len(iterable) == 1
    return False


def _witness(batch: object, depth: int = 3) -> weakref.ref[Any] | None:
    """A weak reference to the batch, or to the first thing in it that takes one."""
    try:
        # One to a tensor would stop `swap_tensors`.
        return weakref.ref(storage_of(batch) if isinstance(batch, Tensor) else batch)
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


class BatchLoops:
    """Passes over one loader, or from one line, are one measurement."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._by_place: dict[Hashable, Recorder] = {}
        #: For each loop, the name asked for and a test for its latest iterable.
        self._latest: dict[Recorder, tuple[str | None, Callable[[Any], bool]]] = {}

    def _known(self, iterable: object, name: str | None) -> Recorder | None:
        for loop, (asked, is_same) in self._latest.items():
            if asked == name and is_same(iterable):
                return loop
        return None

    def batches(
        self, iterable: Iterable[_T], place: Hashable, name: str | None, items: int | None
    ) -> Batches[_T]:
        tools, key = self._recording.tools, name or place
        with tools.clock:
            loop = self._by_place.get(key) or self._known(iterable, name)
            if loop is None:
                first = 1 if _is_single(iterable) else 2
                loop = self._recording.record(
                    plans.loop("batches", tools.settings, inspect_from=first), name
                )
            self._by_place[key] = loop
            loop.scope.items = items
            self._latest[loop] = (name, _recognizer(iterable))
            return wrap(iterable, _Passes(tools, loop))


class Epochs:
    """Like a range, it has a length and can be run again. `next` works on it too."""

    def __init__(
        self, recording: Recording, count: int, name: str | None, items: int | None
    ) -> None:
        self._recording, self._count, self._name, self._items = recording, count, name, items
        self._stepped: Iterator[int] | None = None

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[int]:
        if self._recording.tools.ended:
            return self._stepped or iter(range(self._count))
        return self._stepped or _epochs(self._recording, self._count, self._name, self._items)

    def __next__(self) -> int:
        self._stepped = iter(self)
        return next(self._stepped)


def _epochs(recording: Recording, count: int, name: str | None, items: int | None) -> Iterator[int]:
    __tracebackhide__ = True
    tools = recording.tools
    with tools.clock:
        loop = recording.record(plans.epochs(tools.settings), name)
        loop.scope.items = items
        loop.scope.profile.status = lambda: f"in epoch {loop.scope.steps + 1} of {count}"
        loop.open()
    try:
        for epoch in range(count):
            with tools.clock:
                loop.begin()
            yield epoch
            with tools.clock:
                loop.end()
    finally:
        if not tools.closed:
            with tools.clock:
                loop.close(cut_short=True)
