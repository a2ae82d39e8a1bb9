"""`torchperf.batches` and `torchperf.epochs`: the user's own loop, measured from inside."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable, Iterator, Sized
from typing import Any, Generic, TypeVar

from .._checks.growth import RULES
from .._probes import host
from .._probes.clock import Mark, lap
from .._probes.operators.tally import signature
from .loop import Loop
from .meter import Meter

_T = TypeVar("_T")
_END: Any = object()


def book_workers(meter: Meter, start: Mark) -> None:
    """What has passed since `start` was a loader's workers starting for the first time."""
    meter.ledger.book_startup(
        lap(start, meter.ledger.mark()).net_s, "starting the loader's workers"
    )


class Batches(Generic[_T]):
    """Iterates as the wrapped iterable does, and lends its length and attributes."""

    def __init__(self, meter: Meter, loop: Loop, iterable: Iterable[_T]) -> None:
        self._meter, self._loop, self._iterable = meter, loop, iterable

    def __len__(self) -> int:
        return len(self._iterable)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return True if type(self._iterable).__name__ == "DataLoader" else bool(self._iterable)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._iterable, name)

    def _fetch(self, iterator: list[Iterator[_T]]) -> _T:
        __tracebackhide__ = True
        meter, loop, first = self._meter, self._loop, not iterator
        if not (first or loop.timed or meter.inspector.active):
            return next(iterator[0], _END)
        with meter.ledger:
            before = set(host.worker_ids()) if first else set()
            loop.fetching()
            start = meter.ledger.mark()
        meter.inspector.paused += 1
        try:
            if first:
                iterator.append(iter(self._iterable))
            item = next(iterator[0], _END)
        finally:
            meter.inspector.paused -= 1
        with meter.ledger:
            started = first and bool(set(host.worker_ids()) - before)
            if started and not loop.steps:
                book_workers(meter, start)
            spent = lap(start, meter.ledger.mark())
            loop.fetched(spent, first=first)
            meter.guard.run("reading shapes", loop.leaks.takes_input, item)
            if started and loop.steps:
                loop.waits.restarted(spent.net_s)
            if loop.schedule.inspecting and not loop.schedule.inputs:
                loop.schedule.inputs = meter.guard.run("reading shapes", signature, item) or ""
        return item

    def __iter__(self) -> Iterator[_T]:
        __tracebackhide__ = True
        meter, loop = self._meter, self._loop
        if meter.thread.ident is None:  # the test has ended, or this is a forked child
            yield from self._iterable
            return
        with meter.ledger:
            meter.find_frame()
            loop.end_pass()
            if not loop.steps and _is_single(self._iterable) and loop.schedule.first:
                loop.schedule.first = 1
            loop.leaks.reads_from(getattr(self._iterable, "dataset", None))
            loop.begin_pass()
        own_pass = loop.leaks.sampler.pass_count
        iterator: list[Iterator[_T]] = []

        def is_current() -> bool:
            return loop.running and loop.leaks.sampler.pass_count == own_pass

        exhausted = False
        try:
            # Held in a list, so that this frame does not keep the batch alive.
            while (held := [self._fetch(iterator)])[0] is not _END:
                yield held.pop()
                if is_current() and meter.thread.ident is not None:
                    with meter.ledger:
                        meter.guard.run("measuring a step", loop.end_step)
            exhausted = True
        finally:
            if is_current() and meter.thread.ident is not None:
                with meter.ledger:
                    meter.guard.run("ending a pass", loop.end_pass if exhausted else loop.cut_short)


def _is_single(iterable: object) -> bool:
    try:
        return isinstance(iterable, Sized) and len(iterable) == 1
    except TypeError:
        return False


class Loops:
    """Passes over one loader, or from one line, are one measurement."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._by_place: dict[Hashable, Loop] = {}
        #: For each loop and the name asked for, the latest iterable or a weak reference to it.
        self._latest: dict[Loop, tuple[str | None, object]] = {}

    def _known(self, iterable: object, name: str | None) -> Loop | None:
        for loop, (asked, held) in self._latest.items():
            if asked == name and (held() if isinstance(held, weakref.ref) else held) is iterable:
                return loop
        return None

    def batches(self, iterable: Iterable[_T], place: Hashable, name: str | None) -> Batches[_T]:
        meter, key = self._meter, name or place
        with meter.ledger:
            loop = self._by_place.get(key) or self._known(iterable, name)
            if loop is None:
                loop = Loop(meter, meter.record("batches", name))
            self._by_place[key] = loop
            try:
                self._latest[loop] = (name, weakref.ref(iterable))
            except TypeError:
                self._latest[loop] = (name, iterable)
        return Batches(meter, loop, iterable)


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
    with meter.ledger:
        loop = _Epochs(meter, meter.record("epochs", name), inspect_from=None, warms_up=False)
        loop.paced, loop.leaks.quiet = False, True
        loop.account.profile.status = lambda: f"in epoch {loop.steps + 1} of {count}"
        loop.begin_pass()
    try:
        for epoch in range(count):
            yield epoch
            with meter.ledger:
                meter.guard.run("measuring an epoch", loop.end_step, last=epoch == count - 1)
    finally:
        if meter.thread.ident is not None:
            with meter.ledger:
                meter.guard.run("ending the epochs", loop.cut_short)
