"""One test's measurements, from the first to the moment at which they are all frozen."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from .._model.mistakes import NO_HABITS
from .._model.observation import NOTHING, Evidence, Observation
from .._model.plan import Plan
from .._probes.instruments import Instruments
from .._probes.system import collector
from .once_counts import OnceCounts
from .recorder import Recorder


class Watching(Protocol):
    def paused(self) -> contextlib.AbstractContextManager[None]: ...
    def end(self) -> None: ...


class Recording:
    def __init__(self, tools: Instruments, *, compared: bool = False) -> None:
        """If it is `compared`, one-offs are counted too."""
        self.tools, tools.compared = tools, compared
        self.once = OnceCounts(tools, wanted=compared)
        self.recorders: dict[str, Recorder] = {}
        #: Those that were not finished when last asked for.
        self._running: list[Recorder] = []
        #: For each name that was asked for, the lowest number that may be free.
        self._numbers: dict[str, int] = {}
        #: Run, the latest first, when every recorder has finished.
        self.at_end: list[Callable[[], None]] = []
        self.watch: Watching | None = None

    def free_name(self, base: str) -> str:
        for number in itertools.count(self._numbers.get(base, 1)):
            if (name := f"{base}{number if number > 1 else ''}") not in self.recorders:
                break
        self._numbers[base] = number
        return name

    def record(self, plan: Plan, name: str | None = None) -> Recorder:
        """Begin a measurement. Its name gets a number if it is taken."""
        tools = self.tools
        tools.start()
        tools.frame.find()
        tools.succession.read_lows()
        name = self.free_name(name or plan.kind)
        self.recorders[name] = recorder = Recorder(tools, plan, name)
        self._running.append(recorder)
        return recorder

    def running(self) -> list[Recorder]:
        self._running = [each for each in self._running if not each.scope.ended]
        return self._running

    def _arrange(self, recorders: list[Recorder]) -> None:
        self.recorders = {each.scope.name: each for each in recorders}
        self._numbers.clear()

    def insert(self, index: int, recorder: Recorder) -> None:
        recorders = list(self.recorders.values())
        self._arrange([*recorders[:index], recorder, *recorders[index:]])

    def rename(self, recorder: Recorder, kind: str) -> None:
        scope = recorder.scope
        scope.plan = replace(scope.plan, kind=kind)
        scope.name = scope.profile.name = self.free_name(kind)
        self._arrange(list(self.recorders.values()))

    def discard(self, recorder: Recorder) -> None:
        recorder.close(end_pass=False)
        recorder.scope.profile.status = None  # it leads back to the recorder
        self._running = [each for each in self._running if each is not recorder]
        self.tools.succession.steps -= recorder.scope.steps * (recorder.scope.plan.steps == "loop")
        self._arrange([each for each in self.recorders.values() if each is not recorder])

    def pause_watching(self) -> contextlib.AbstractContextManager[None]:
        return self.watch.paused() if self.watch else contextlib.nullcontext()

    def finish(self) -> list[Observation]:
        tools, guard = self.tools, self.tools.errors.guard
        with tools.clock, collector.paused():
            if self.watch is not None:
                guard("completing the test", self.watch.end)
            recorders = list(self.recorders.values())
            for recorder in reversed(recorders):
                guard("completing a measurement", recorder.finish)
            while self.at_end:
                guard("scanning weights", self.at_end.pop())
            loops = [each for each in recorders if each.scope in tools.succession.members]
            for last in loops[-1:]:
                across = guard("following memory across loops", tools.succession.finish, last.scope)
                last.supply(across or NOTHING)
            habits = guard("looking for known mistakes", tools.habits.finish) or NO_HABITS
            ending = Evidence(ran_backward=tools.graphs.backward_calls > 0, habits=habits)
            seen = (guard("completing a measurement", each.finish) for each in recorders)
            return [each.plus(ending) for each in seen if each is not None]

    def close(self) -> None:
        self.watch = None
        self.at_end.clear()
        self.tools.close()
