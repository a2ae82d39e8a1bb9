"""One test's instruments, which all its measurements share."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from .._model.errors import ProbeErrors
from .._model.observation import Observation
from .._model.pacing import Pacer
from .._model.settings import Settings
from . import dynamo
from .clock import Clock, Mark, NetClock
from .devices import Devices
from .growth.graphs import Graphs
from .growth.roots import TestFrame
from .growth.succession import Succession
from .mistakes.habits import HabitTaps
from .models import Models
from .modules import ModuleCalls
from .operators.draws import python_generators
from .operators.inspector import Inspector
from .optimizers import Optimizers
from .patching import Listening, Patch, Thread
from .python_calls.counting import Counting
from .system import machine_load
from .timing.importlib_bootstrap import booking_imports
from .timing.stacks import Sampler
from .torch_private import MISSED


class Instruments:
    """Its parts refer back to it weakly. Cycles would bring on collections in later tests."""

    def __init__(
        self,
        settings: Settings,
        pacer: Pacer | None = None,
        test_code: CodeType | None = None,
        announce: Callable[[str], None] = lambda _: None,
    ) -> None:
        MISSED.clear()
        self.settings, self.pacer = settings, pacer or Pacer()
        self.errors, self.clock, self.thread = ProbeErrors(), NetClock(), Thread()
        self.listening = Listening(self.clock, self.errors, self.thread)
        self.calls = ModuleCalls(self.listening)
        self.inspector = Inspector(self.listening, self.calls)
        self.devices = Devices(self.clock.book_startup)
        self.sampler = Sampler(self.listening, announce)
        self.sampler.keen = settings.limits_any("peak_ram")
        self.sampler.accelerated = self.devices.running
        self.graphs, self.optimizers = Graphs(), Optimizers(self.listening)
        self.models, self.frame = Models(), TestFrame(test_code)
        self.habits = HabitTaps(weakref.proxy(self))
        #: The saved limit on the time of a measurement, if it has one. It is told how to observe.
        self.time_limit: Callable[[Callable[[], Observation]], float | None] = lambda _: None
        #: A baseline or a ref will judge the counts, or they are being recorded.
        self.compared = False
        #: By a measurement's name, what its baseline holds for each environment.
        self.stored: Callable[[str], list[Observation]] = lambda _: []
        #: How often weights were loaded.
        self.loads = 0
        #: By a model's `id`, its weak reference, in a list that is emptied when it is scanned.
        self.unscanned: dict[int, list[Callable[[], object]]] = {}
        self.generators = python_generators()
        self.began = self._usage = machine_load.usage()
        #: Released when the test ends, however it ends.
        self.resources = contextlib.ExitStack()
        self._training_taps = contextlib.ExitStack()
        #: What each open measurement holds.
        self.held: dict[object, contextlib.ExitStack] = {}
        #: Told of each measurement that is about to open.
        self.before_open: Callable[[Any], None] = lambda _: None
        self._started = self.ended = False

    @functools.cached_property
    def succession(self) -> Succession:
        succession = Succession(weakref.proxy(self))
        self.resources.callback(succession.members.clear)
        return succession

    @functools.cached_property
    def counting(self) -> Counting:
        counting = Counting(self.clock)
        self.resources.callback(counting.counter.close)
        return counting

    @property
    def closed(self) -> bool:
        """The test has ended, or this is a forked child."""
        return self.thread.ident is None

    def start(self) -> None:
        """Put the taps in place that last for the whole test."""
        if self._started:
            return
        self._started = True
        for release in (self.sampler.stop, self.inspector.close, self._training_taps.close):
            self.resources.callback(self.errors.guard, "ending", release)
        imports = booking_imports(self.clock, self.thread, self.habits.imports)
        for tap in (imports, self.devices.watching()):
            self.errors.guard("timing start-up", self.resources.enter_context, tap)
        self._tap_training()
        self.habits.start()

    def _on_backward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not (dynamo.in_backward() or dynamo.is_busy()):
            self.graphs.on_backward(args, kwargs)
            self.habits.gradients.on_backward(args, kwargs)

    def _tap_training(self) -> None:
        # Both `backward` and `grad` go through it, however they were imported.
        backward = self.listening.tap(Patch.BACKWARD, self._on_backward)
        for tap in (self.optimizers.watching(), backward):
            self.errors.guard("watching training", self._training_taps.enter_context, tap)

    @contextlib.contextmanager
    def withdrawn(self) -> Iterator[None]:
        """Nothing of ours samples stacks or walks autograd graphs, so another tool can time."""
        self.sampler.stop()  # even at rest its thread wakes, and takes the GIL
        self._training_taps.close()
        try:
            yield
        finally:
            if not self.closed:
                self._tap_training()
                self.sampler.resume()

    def mark(self) -> Mark:
        """The clock once the devices have caught up. Call it inside `with clock`."""
        started = Clock.now()
        self.errors.guard("waiting for the devices", self.devices.synchronize)
        self.clock.give_back(Clock.now() - started)
        return self.clock.mark()

    def usage(self) -> machine_load.Usage:
        self._usage = machine_load.usage(self._usage)
        return self._usage

    def mark_scanned(self, model: object) -> None:
        pending = self.unscanned.get(id(model))
        if pending and pending[0]() is model:  # a dead model may have had its address
            pending.clear()

    def note_missed_names(self) -> None:
        for error in MISSED.values():
            self.errors.note("looking up a private name", error)

    def close(self) -> None:
        self.ended = True
        try:
            while self.held:
                self.held.popitem()[1].close()
            self.resources.close()
        finally:
            self.thread.ident = self.frame.held = None
            self.before_open = lambda _: None
