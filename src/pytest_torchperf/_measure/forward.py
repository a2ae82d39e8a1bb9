"""`torchperf.forward`: the first call, warm-up, inspection, then steady timing."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch

from .._checks.growth.rules import MIN_STEPS
from .._model.observation import Evidence
from .._probes.clock import Clock
from .._probes.devices.reading import lasting
from .._probes.growth.probe import GrowthProbe
from .._probes.growth.roots import Root
from .._probes.system import capacity, debuggers, host
from .._probes.timing.timers import StepTimer
from .._probes.timing.times import Steady
from . import experiments, plans
from .caller import Caller
from .recorder import Recorder
from .recording import Recording
from .saved_state import SavedState
from .timed import Timed

Action = Callable[[], object]
Experiment = Callable[[Recorder, Caller], Iterator[Action]]

_MIN_CALLS = MIN_STEPS + 6
#: A call this long is repeated only `SLOW_SAMPLES` times.
SLOW_CALL_S = 1.0
SLOW_SAMPLES = 3
#: A round of timing takes the shorter of these, or the longer while its median is unsure.
_ROUND_S = (0.15, 0.3)
_HURRIED_S = 0.04
_ROUND_CALLS = 2000
_SURE = 0.01
_EXTRA_ROUNDS = 2
#: Growth is followed until it levels off, or one of these is spent.
_GROWTH_S = 3.0
_GROWTH_CALLS = 2500
_GROWTH_BYTES = 2**30


def graph_of(result: object) -> Evidence:
    """Whether the call recorded an autograd graph."""
    parts = (
        dict.values(result)
        if isinstance(result, dict)
        else result
        if isinstance(result, (list, tuple))
        else [result]
    )
    recorded = any(isinstance(each, torch.Tensor) and each.requires_grad for each in parts)
    return Evidence(recorded_graph=recorded)


class Forward:
    def __init__(
        self, recording: Recording, recorder: Recorder, caller: Caller, most_calls: int | None
    ) -> None:
        self._recording, self._tools = recording, recording.tools
        self._recorder, self._scope = recorder, recorder.scope
        self._caller, self._most_calls = caller, most_calls
        self._scope.profile.status = lambda: f"at call {caller.calls}"
        self._check_at, self._sure = 0, False
        #: What is inspected and timed: the whole call, unless a subclass divides it.
        self.parts = self._turns = [Timed(recorder)]

    def _call(self) -> None:
        __tracebackhide__ = True
        self._caller.call(self._recorder)

    def goes_on(self, steady: Steady, done: int, elapsed_s: float) -> bool:
        """Whether a round that has made `done` calls makes another."""
        least_s = _HURRIED_S if self._scope.plan.hurried else _ROUND_S[0]
        if elapsed_s > least_s and steady.count > self._check_at:
            self._sure, self._check_at = steady.uncertainty() < _SURE, int(steady.count * 1.2)
        slow = not steady.count or steady.fastest_s >= SLOW_CALL_S
        if done >= SLOW_SAMPLES and elapsed_s / done >= SLOW_CALL_S and slow:
            return False
        enough = self._sure or elapsed_s > _ROUND_S[1] or done >= _ROUND_CALLS
        return self._caller.calls < _MIN_CALLS or done < 10 or not enough

    def turn(self, *, first: bool) -> bool | None:
        """The parts take turns with another version of the code, one part after the other."""
        while self._turns:
            part = self._turns[0]
            told = self._tools.pacer.turn(part.name, None if first else part.last_s)
            if told is not False:
                return told
            self._turns, first = self._turns[1:], True
        return False

    def _last_timed_call(self) -> float:
        """Under a cap, a profile gets half of the calls that are left, if timing can spare them."""
        if self._most_calls is None or not self._scope.plan.profiled:
            return math.inf
        half = (self._most_calls - self._caller.calls) // 2
        return self._most_calls - half if half > experiments.PROFILED_CALLS else math.inf

    def _round(self, timer: StepTimer) -> Iterator[Action]:
        self._check_at, self._sure, started = 0, False, Clock.now()
        self._turns, last_call = self.parts, self._last_timed_call()
        with contextlib.ExitStack() as rounds:
            for part in self.parts:
                rounds.enter_context(part.round(SLOW_SAMPLES))
            for done in itertools.count():
                elapsed_s = Clock.now() - started
                wanted = self.goes_on(timer.steady, done, elapsed_s) or (
                    done < _ROUND_CALLS and any(part.lacks_tail(elapsed_s) for part in self.parts)
                )
                with self._tools.clock:
                    told = self.turn(first=not done)
                if not (wanted if told is None else told) or self._caller.calls >= last_call:
                    return
                yield self._call

    def _growth(self, probe: GrowthProbe) -> Iterator[Action]:
        scope, started = self._scope, Clock.now()
        ceiling = host.resident_set() + min(_GROWTH_BYTES, capacity.of_host().free // 8)
        while scope.steps < _GROWTH_CALLS and self._tools.errors.guard(probe.doing, probe.is_open):
            for _ in range(max(5, scope.steps // 3)):
                if Clock.now() - started > _GROWTH_S or host.resident_set() > ceiling:
                    return
                yield self._call

    def _experiment(self, experiment: Experiment, part: Recorder) -> Iterator[Action]:
        return experiment(part, self._caller)

    def _profile(self) -> Iterator[Action]:
        """The calls that show where the time goes, if that is asked for."""
        for part in self.parts if self._scope.plan.profiled else ():
            yield from self._experiment(experiments.module_times, part.recorder)
            yield from self._experiment(experiments.sampled_closely, part.recorder)

    def _actions(self) -> Generator[Action, None, None]:
        recorder, plan, sampler = self._recorder, self._scope.plan, self._tools.sampler
        parts = [part.recorder for part in self.parts]
        while self._scope.steps < plan.cold or any(part.is_inspecting for part in parts):
            yield self._call
        if (timer := recorder.probe(StepTimer)) is None:
            return
        sampler.resting = True
        yield from self._round(timer)
        yield from self._profile()
        if plan.brief:
            return
        # A time over its limit is measured again, and the best round stands.
        for _ in range(_EXTRA_ROUNDS):
            if not any([part.is_over() for part in self.parts]):  # noqa: C419 (each reads its bound)
                break
            sampler.resting = False
            yield from self._round(timer)
        for part in self.parts:
            part.freeze()
        if (growth := recorder.probe(GrowthProbe)) is not None:
            self._scope.counted[:] = [each for part in parts for each in part.scope.counted]
            yield from self._growth(growth)
        for each in parts:
            yield from self._experiment(experiments.denormal_slowdown, each)

    def _repeat(self) -> None:
        __tracebackhide__ = True
        actions, tools = self._actions(), self._tools
        try:
            while True:
                capped = self._most_calls is not None and self._caller.calls >= self._most_calls
                action = (
                    None
                    if capped
                    else tools.errors.guard("repeating the call", next, actions, None)
                )
                with tools.clock:
                    if not tools.pacer.agree(self._scope.name, action is not None):
                        return
                (action or self._call)()
        finally:
            actions.close()

    def enter(self, module: torch.nn.Module, *_: object) -> None:
        self._scope.models.add(module)

    def leave(self, *_: object) -> None:
        pass

    def _save_state(self, nearby: list[torch.nn.Module]) -> SavedState:
        used = self._scope.models
        for model in used.roots():
            self._tools.models.add(model)
        parts = (*(part for model in nearby for part in model.modules()), *used.alive())
        given = (value for _, value in self._caller.given())
        return SavedState({id(part): part for part in parts}.values(), given)

    def _read(self, result: Any) -> None:
        for part in self.parts:
            part.recorder.supply(graph_of(result))

    def _finish(self, recorder: Recorder) -> None:
        recorder.cancel()
        recorder.end_pass()
        self._tools.errors.guard("completing a measurement", recorder.finish)

    def _close(self) -> None:
        self._finish(self._recorder)

    def run(self) -> Any:
        """Returns the first call's result."""
        __tracebackhide__ = True
        tools, caller, recorder = self._tools, self._caller, self._recorder
        guard, kind = tools.errors.guard, self._scope.plan.kind
        with tools.clock:
            nearby = guard("finding the model", caller.models) or []
            for model in nearby:
                tools.models.add(model)
            if (owner := caller.own_model()) is not None:
                self._scope.models.add(owner)
            self._scope.roots = [Root(name, f"given to {kind}", v) for name, v in caller.given()]
            recorder.open()
        saved, resting = None, tools.sampler.resting
        try:
            with tools.calls.followed_by(self):
                result = caller.call(recorder, keep=True)[0]
            with tools.clock:
                guard("reading the result", self._read, result)
                kept = guard("keeping the result", lasting, result)
                result, kept = result if kept is None else kept, None
                saved = guard("saving buffers", self._save_state, nearby)
                if saved is None:  # further calls could not be undone
                    self._most_calls = 1
            debuggers.run_untraced(self._repeat)
            return result
        finally:
            with tools.clock:
                tools.sampler.resting = resting
                self._close()
                if saved is not None:
                    guard("restoring buffers", saved.restore)


def measure_forward(
    recording: Recording,
    caller: Caller,
    name: str | None,
    most_calls: int | None = None,
    items: int | None = None,
) -> Any:
    __tracebackhide__ = True
    with recording.pause_watching():
        with recording.tools.clock:
            recorder = recording.record(plans.forward(most_calls), name)
        recorder.scope.items = items
        return Forward(recording, recorder, caller, most_calls).run()
