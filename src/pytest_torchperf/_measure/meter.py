"""One test's instruments and measurements."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Protocol

import torch

from .._checks.limits import judge
from .._checks.same_fault import merge_repeats
from .._checks.unused_limits import doubt_meta
from .._model.errors import ProbeErrors
from .._model.metrics import METRICS
from .._model.pacing import Pacer
from .._model.record import Record
from .._model.settings import Settings
from .._probes import models
from .._probes.clock import Clock, Mark, NetClock
from .._probes.devices import Devices
from .._probes.growth.graphs import Graphs
from .._probes.growth.levels import LevelSampler
from .._probes.growth.owners import Search
from .._probes.growth.references import Root, global_roots, running_frames
from .._probes.modules import ModuleCalls
from .._probes.operators.inspector import Inspector
from .._probes.operators.tally import python_generators
from .._probes.optimizers import Optimizers
from .._probes.patching import Listening, Thread
from .._probes.system import host, machine_load
from .._probes.timing.importlib_bootstrap import booking_imports
from .._probes.timing.stacks import Sampler

#: Work that runs outside the test's body, as in a fixture, never finds its frame.
_FRAME_SEARCHES = 200
_LATEST_LOOPS = 4


class Unfinished(Protocol):
    """A measurement that can only be completed when the test's body has ended."""

    def finish(self) -> None: ...


class Watching(Protocol):
    def paused(self) -> contextlib.AbstractContextManager[None]: ...

    def end(self) -> None: ...


class Meter:
    def __init__(
        self,
        settings: Settings,
        *,
        pacer: Pacer | None = None,
        test_code: CodeType | None = None,
        time_limit: Callable[[Record], float | None] = lambda _: None,
        announce: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.settings, self.pacer, self.time_limit = settings, pacer or Pacer(), time_limit
        self.records: list[Record] = []
        #: The records' names, and for each base the lowest number that may be free.
        self._taken: set[str] = set()
        self._numbers: dict[str, int] = {}
        self.unfinished: list[Unfinished] = []
        self.errors, self.clock, self.thread = ProbeErrors(), NetClock(), Thread()
        self.listening = Listening(self.clock, self.errors, self.thread)
        self.calls = ModuleCalls(self.listening)
        self.inspector = Inspector(self.listening, self.calls)
        self.sampler = Sampler(self.listening, announce)
        self.sampler.keen = settings.limits_any("peak_ram")
        self.devices = Devices(self.clock.book_startup)
        self.sampler.accelerated = self.devices.running
        self.graphs = Graphs()
        self.optimizers = Optimizers(self.listening)
        self.models = models.Models()
        #: The `id` of each model whose weights some measurement has scanned.
        self.scanned: set[int] = set()
        #: How many of `unfinished` are scans of a loaded model.
        self.late_scans = 0
        #: Steps of all loops together.
        self.steps = 0
        #: The most memory that any loop's workers took.
        self.workers_ram = 0
        self.samplers: list[LevelSampler] = []
        self.watch: Watching | None = None
        self.generators = python_generators()
        self.began = machine_load.usage()
        #: What each open measurement holds.
        self.holders: set[contextlib.ExitStack] = set()
        #: Released when the test ends, however it ends.
        self.resources = contextlib.ExitStack()
        self._training_taps = contextlib.ExitStack()
        self._test_code, self._searches = test_code, _FRAME_SEARCHES
        self._frame: FrameType | None = None
        self._started = self._closed = False

    def start(self) -> None:
        """Put the taps in place that last for the whole test."""
        if self._started or self._closed:
            return
        self._started = True
        self.resources.callback(self.sampler.stop)
        self.resources.callback(self.inspector.close)
        self.resources.callback(self._training_taps.close)
        for tap in (booking_imports(self.clock, self.thread), self.devices.watching()):
            self.errors.guard("starting to measure", self.resources.enter_context, tap)
        self._tap_training()

    def _tap_training(self) -> None:
        # Both `backward` and `grad` go through the first, however they were imported.
        name = next(n for n in ("_engine_run_backward", "backward") if hasattr(torch.autograd, n))
        backward = self.listening.tap(torch.autograd, name, self.graphs.on_backward)
        for tap in (self.optimizers.watching(), backward):
            self.errors.guard("starting to measure", self._training_taps.enter_context, tap)

    def free_name(self, base: str) -> str:
        for number in itertools.count(self._numbers.get(base, 1)):
            if (name := f"{base}{number if number > 1 else ''}") not in self._taken:
                break
        self._numbers[base] = number
        return name

    def rename(self, record: Record, base: str) -> None:
        self._release(record)
        record.name = self.free_name(base)
        self._taken.add(record.name)

    def _release(self, record: Record) -> None:
        self._taken.discard(record.name)
        for end in range(len(record.name.rstrip("0123456789")), len(record.name) + 1):
            if (base := record.name[:end]) in self._numbers:
                self._numbers[base] = min(self._numbers[base], int(record.name[end:] or 1) or 1)

    def forget(self) -> None:
        for each in (self.records, self.unfinished, self._taken, self._numbers):
            each.clear()

    def record(self, kind: str, name: str | None = None) -> Record:
        """Begin a measurement. Its name gets a number if it is taken."""
        if self._closed:
            raise RuntimeError("torchperf cannot measure after its test's body has ended")
        self.start()
        self.find_frame()
        self.read_lows()
        self.records.append(Record(self.free_name(name or kind), kind))
        self._taken.add(self.records[-1].name)
        return self.records[-1]

    def read_lows(self) -> None:
        """Call before new work allocates, so that it is not taken for what a loop left behind."""
        for sampler in self.samplers[-_LATEST_LOOPS:]:
            if sampler.steps:
                self.errors.guard("reading memory and handles", sampler.read_low)

    def drop(self, record: Record) -> None:
        self._release(record)
        self.records = [each for each in self.records if each is not record]

    def mark(self) -> Mark:
        """The clock once the devices have caught up. Call it inside `with clock`."""
        started = Clock.now()
        self.errors.guard("waiting for the devices", self.devices.synchronize)
        self.clock.give_back(Clock.now() - started)
        return self.clock.mark()

    def find_frame(self) -> None:
        """A frame that is held keeps its variables after it returns, so they can be searched."""
        if self._frame is None and self._test_code is not None and self._searches:
            self._searches -= 1
            frame: FrameType | None = sys._getframe(1)
            while frame is not None and frame.f_code is not self._test_code:
                frame = frame.f_back
            self._frame = frame

    def search(self, device: str | None = None, *also: Root) -> Search:
        own, libraries = running_frames(self._frame)
        known = [Root(models.label(model), "", model) for model in self.models.roots()]
        return Search([[*own, *also], global_roots(), libraries, known], device)

    def pause_watching(self) -> contextlib.AbstractContextManager[None]:
        return self.watch.paused() if self.watch else contextlib.nullcontext()

    @contextlib.contextmanager
    def unwatched(self) -> Iterator[None]:
        """Lets something else time the test's code undisturbed."""
        resting, self.sampler.resting = self.sampler.resting, True
        try:
            with self.pause_watching():
                self._training_taps.close()
                yield
        finally:
            self.sampler.resting = resting
            if self._started and not self._closed:
                self._tap_training()

    def finish(self) -> list[Record]:
        """Complete and judge every measurement."""
        with self.clock, host.collector_paused():
            if self.watch is not None:
                self.errors.guard("completing the test", self.watch.end)
            while self.unfinished:
                self.errors.guard("completing a measurement", self.unfinished.pop().finish)
        for record, metric in itertools.product(self.records, reversed(METRICS)):
            rule = functools.partial(judge, record, metric, self.settings)
            found = self.errors.guard(f"judging {metric}", rule, crowded=self.pacer.crowded)
            record.findings[:0] = found or ()
        for record in self.records:
            doubt_meta(record)
        self.errors.guard("merging findings", merge_repeats, self.records, self.settings)
        return self.records

    def close(self) -> None:
        self._closed = True
        self.unfinished.clear()
        try:
            while self.holders:
                self.holders.pop().close()
            self.resources.close()
        finally:
            self.thread.ident = self._frame = self.watch = None
