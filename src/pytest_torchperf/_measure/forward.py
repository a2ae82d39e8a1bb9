"""`torchperf.forward`: the first call, warm-up, inspection, then steady timing."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch

from .._checks.growth.rules import MIN_STEPS
from .._model.observation import Evidence
from .._model.serving import TAIL_SAMPLES, p95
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

Action = Callable[[], object]
#: Says whether a round goes on, given its steady times, its calls so far and its seconds.
Round = Callable[[Steady, int, float], bool]

_MIN_CALLS = MIN_STEPS + 6
#: A call this long is repeated only `SLOW_SAMPLES` times.
SLOW_CALL_S = 1.0
SLOW_SAMPLES = 3
#: A round of timing takes the shorter of these, or the longer while its median is unsure.
_ROUND_S = (0.15, 0.3)
_ROUND_CALLS = 2000
_SURE = 0.01
_EXTRA_ROUNDS = 2
#: A limit on `p95` gets the calls that it needs, unless they would take longer than this.
_TAIL_S = 120.0
#: Growth is followed until it levels off, or one of these is spent.
_GROWTH_S = 3.0
_GROWTH_CALLS = 2500
_GROWTH_BYTES = 2**30


def _requires_grad(result: object) -> bool:
    parts = (
        dict.values(result)
        if isinstance(result, dict)
        else result
        if isinstance(result, (list, tuple))
        else [result]
    )
    return any(isinstance(each, torch.Tensor) and each.requires_grad for each in parts)


class Forward:
    def __init__(
        self, recording: Recording, recorder: Recorder, caller: Caller, most_calls: int | None
    ) -> None:
        self._recording, self._tools = recording, recording.tools
        self._recorder, self._scope = recorder, recorder.scope
        self._caller, self._most_calls = caller, most_calls
        self._scope.profile.status = lambda: f"at call {caller.calls}"
        self._check_at, self._sure = 0, False
        #: The time past which a reference would fail it.
        self._saved_s: float | None = None

    def _call(self) -> None:
        __tracebackhide__ = True
        self._caller.call(self._recorder)

    def goes_on(self, steady: Steady, done: int, elapsed_s: float) -> bool:
        """Whether a round that has made `done` calls makes another."""
        if elapsed_s > _ROUND_S[0] and steady.count > self._check_at:
            self._sure, self._check_at = steady.uncertainty() < _SURE, int(steady.count * 1.2)
        slow = not steady.count or steady.fastest_s >= SLOW_CALL_S
        if done >= SLOW_SAMPLES and elapsed_s / done >= SLOW_CALL_S and slow:
            return False
        enough = self._sure or elapsed_s > _ROUND_S[1] or done >= _ROUND_CALLS
        return self._caller.calls < _MIN_CALLS or done < 10 or not enough

    def _limit(self, metric: str) -> float | None:
        limit = self._tools.settings.limit(metric, self._scope.name)
        return None if limit is None else limit.value

    def _lacks_tail(self, steady: Steady, done: int, elapsed_s: float) -> bool:
        affordable = elapsed_s * TAIL_SAMPLES < _TAIL_S * steady.count and done < _ROUND_CALLS
        return steady.count < TAIL_SAMPLES and affordable and self._limit("p95") is not None

    def _excess(self, steady: Steady) -> float:
        """How many times its limits the times are, by the tightest of them."""
        time_s, tail_s, rate = map(self._limit, ("time", "p95", "throughput"))
        items = self._scope.items
        bounds = (time_s, self._saved_s, items / rate if items and rate else None)
        ratios = [steady.median_s / max(each, 1e-12) for each in bounds if each is not None]
        if tail_s is not None and steady.count >= TAIL_SAMPLES:
            ratios.append(p95(steady.seconds) / max(tail_s, 1e-12))
        return max(ratios, default=0.0)

    def turn(self, last_s: float | None) -> bool | None:
        return self._tools.pacer.turn(self._scope.name, last_s)

    def _round(self, timer: StepTimer) -> Iterator[Action]:
        self._check_at, self._sure, started = 0, False, Clock.now()
        # A round too short for `p95` does not replace one that was long enough.
        has_tail = timer.steady.count >= TAIL_SAMPLES and self._limit("p95") is not None
        timer.begin_round()
        try:
            for done in itertools.count():
                so_far, last = (timer.steady, done, Clock.now() - started), self._recorder.step
                wanted = self.goes_on(*so_far) or self._lacks_tail(*so_far)
                with self._tools.clock:
                    told = self.turn(last.spent.net_s if done and last.steady else None)
                if not (wanted if told is None else told):
                    return
                yield self._call
        finally:
            timer.end_round(TAIL_SAMPLES if has_tail else SLOW_SAMPLES, self._excess)

    def _is_over(self, timer: StepTimer) -> bool:
        """Whether the time so far would fail a limit, the user's or a reference's."""
        tools = self._tools
        with tools.clock:
            self._saved_s = tools.errors.guard(
                "comparing", self._recording.time_limit, self._recorder.observe
            )
        return timer.steady.count > 0 and self._excess(timer.steady) > 1

    def _growth(self, probe: GrowthProbe) -> Iterator[Action]:
        scope, started = self._scope, Clock.now()
        ceiling = host.resident_set() + min(_GROWTH_BYTES, capacity.of_host().free // 8)
        while scope.steps < _GROWTH_CALLS and self._tools.errors.guard(probe.doing, probe.is_open):
            for _ in range(max(5, scope.steps // 3)):
                if Clock.now() - started > _GROWTH_S or host.resident_set() > ceiling:
                    return
                yield self._call

    def _actions(self) -> Generator[Action, None, None]:
        recorder, plan, sampler = self._recorder, self._scope.plan, self._tools.sampler
        while self._scope.steps < plan.cold or recorder.is_inspecting:
            yield self._call
        if (timer := recorder.probe(StepTimer)) is None:
            return
        sampler.resting = True
        yield from self._round(timer)
        if plan.profiled:
            yield from experiments.module_times(recorder, self._caller)
        if plan.brief:
            return
        # A time over its limit is measured again, and the best round stands.
        for _ in range(_EXTRA_ROUNDS):
            if not self._is_over(timer):
                break
            sampler.resting = False
            yield from self._round(timer)
        timer.freeze()
        if (growth := recorder.probe(GrowthProbe)) is not None:
            yield from self._growth(growth)
        yield from experiments.denormal_slowdown(recorder, self._caller)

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

    def run(self) -> Any:
        """Returns the first call's result."""
        __tracebackhide__ = True
        tools, caller, recorder = self._tools, self._caller, self._recorder
        guard = tools.errors.guard
        with tools.clock:
            nearby = guard("finding the model", caller.models) or []
            for model in nearby:
                tools.models.add(model)
            if (owner := caller.own_model()) is not None:
                self._scope.models.add(owner)
            self._scope.roots = [Root(name, "given to forward", v) for name, v in caller.given()]
            recorder.open()
        saved, resting = None, tools.sampler.resting
        try:
            with tools.calls.followed_by(self):
                result = caller.call(recorder, keep=True)[0]
            with tools.clock:
                graph = guard("reading the result", _requires_grad, result)
                recorder.supply(Evidence(recorded_graph=bool(graph)))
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
                recorder.cancel()
                recorder.end_pass()
                guard("completing a measurement", recorder.finish)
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
