"""`torchperf.forward`: the first call, warm-up, inspection, then steady timing."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

from .._checks.growth.rules import MIN_STEPS
from .._probes import models
from .._probes.clock import Clock
from .._probes.denormals import census
from .._probes.devices import replays
from .._probes.growth.references import Root
from .._probes.system import capacity, debuggers, host, machine_load
from .._probes.timing.times import Steady, Times
from . import counts, experiments, repeated
from .account import Account
from .caller import Caller
from .leaks import Leaks
from .meter import Meter
from .saved_state import SavedState
from .scans import report, scan_weights

Action = Callable[[], object]

#: Calls before inspection. It is a fixed number, so that a stateful call counts the same each run.
_COLD_CALLS = 3
_EARLY_CALLS = 10
_MOST_INSPECTIONS = 7
_MIN_CALLS = MIN_STEPS + 6
#: A call this long is repeated only `_SLOW_SAMPLES` times.
_SLOW_CALL_S = 1.0
_SLOW_SAMPLES = 3
#: A round of timing takes the shorter of these, or the longer while its median is unsure.
_ROUND_S = (0.15, 0.3)
_ROUND_CALLS = 2000
_SURE = 0.01
_EXTRA_ROUNDS = 2
#: Growth is followed until it levels off, or one of these is spent.
_GROWTH_S = 3.0
_GROWTH_CALLS = 2500
_GROWTH_BYTES = 2**30


class _Forward:
    def __init__(self, meter: Meter, caller: Caller, name: str | None, cap: int | None) -> None:
        self._meter, self._caller, self._cap = meter, caller, cap
        self.record = meter.record("forward", name)
        self._account = Account(meter, self.record)
        self._account.profile.status = lambda: f"at call {caller.calls}"
        self._cold = _COLD_CALLS if cap is None or cap >= 8 else 1
        self._times = Times(_EARLY_CALLS, self._cold)
        self._leaks = Leaks(meter, self.record, calls=True)
        self._counted: list[counts.Counted] = []
        self._leaks.counted = self._counted
        self._device_s = Steady()
        self._used = models.Models()
        self._updates = meter.optimizers.steps
        self._usage = dict.fromkeys(("first", "warm", "start", "last"), machine_load.usage())
        self._last_s: float | None = None
        self._follows_growth = not meter.pacer.paired

    def _call(self, *, keep: bool = False) -> Any:
        __tracebackhide__ = True
        result, start, end, device_s = self._caller.call(keep=keep)
        with self._meter.clock:
            spent = self._account.add(start, end)
            steady = self._times.add(self._caller.calls, spent)
            self._last_s = spent.net_s if steady else None
            if steady and device_s is not None:
                self._device_s.add(self._caller.calls, device_s)
            if self._follows_growth:
                self._leaks.step()
        return result

    def _inspect(self, *, keep: bool = False) -> Any:
        __tracebackhide__ = True
        meter = self._meter
        compile_s = meter.clock.mark().compile_s
        self._caller.inspect_next(scan=not self._counted)
        result = self._call(keep=keep)
        tally = self._caller.take_tally()
        compiled = meter.clock.mark().compile_s > compile_s
        if tally is not None and (not compiled or self._cap == 1):
            with meter.clock:
                meter.errors.guard("counting operators", self._take, tally)
        return result

    def _take(self, tally: Any) -> None:
        counted = counts.count(self._meter, tally, self._caller.inputs)
        self._counted += [counted] if counted and not (tally.skipped and self._cap != 1) else []
        if tally.values is not None:
            weights = scan_weights(self._meter, self._used.alive(), tally.values)
            optimizers = self._meter.optimizers.since(self._updates)
            state = census.of_optimizers(optimizers, self._used.roots())
            report(self.record, [weights, counted.activations if counted else None, state])

    def _inspections(self) -> Iterator[Action]:
        cap, counted = self._cap, self._counted
        most = _MOST_INSPECTIONS if cap is None or cap >= 16 else 2 if cap >= 8 else 1
        for _ in range(most if self._meter.pacer.inspects and cap != 1 else 0):
            settled = len(counted) >= 2 and not counts.differ(counted[-1], counted[-2])
            if settled and not counted[-1].steered:
                return
            yield self._inspect

    def _round(self) -> Iterator[Action]:
        steady, pacer, started = self._times.steady, self._meter.pacer, Clock.now()
        self._usage["start"] = machine_load.usage()
        self._last_s, check_at, sure = None, 0, False
        for done in itertools.count():
            elapsed_s = Clock.now() - started
            if elapsed_s > _ROUND_S[0] and steady.count > check_at:
                sure, check_at = steady.uncertainty() < _SURE, int(steady.count * 1.2)
            if (
                done >= _SLOW_SAMPLES
                and elapsed_s / done >= _SLOW_CALL_S
                and (not steady.count or steady.fastest_s >= _SLOW_CALL_S)
            ):
                wanted = False
            else:
                enough = sure or elapsed_s > _ROUND_S[1] or done >= _ROUND_CALLS
                wanted = self._caller.calls < _MIN_CALLS or done < 10 or not enough
            with self._meter.clock:
                self._account.yardstick.read()
                told = pacer.turn(self.record.name, self._last_s)
            if not (wanted if told is None else told):
                return
            yield self._call

    def _settle_time(self) -> None:
        usage = (self._usage["start"], self._usage["last"])
        repeated.settle_time(
            self._meter,
            self._account,
            self._times,
            usage,
            traced=self._caller.calls == 1,
        )

    def _is_over(self) -> bool:
        meter, record = self._meter, self.record
        limit = meter.settings.limit("time", record.name)
        saved = meter.errors.guard("comparing", meter.time_limit, record)
        bounds = (limit.value if limit else None, saved)
        return any(b is not None and record.metrics.get("time", 0.0) > b for b in bounds)

    def _again(self) -> Iterator[Action]:
        """A time over its limit is measured again, and the best round stands."""
        for _ in range(_EXTRA_ROUNDS):
            if not self._times.steady.count or not self._is_over():
                return
            self._meter.sampler.resting, self._account.profile.part = False, "steady"
            best, best_usage = self._times.steady, dict(self._usage)
            self._times.steady = Steady()
            yield from self._round()
            self._usage["last"] = machine_load.usage()
            if (
                self._times.steady.count < _SLOW_SAMPLES
                or self._times.steady.median_s > best.median_s
            ):
                self._times.steady, self._usage = best, best_usage
            self._settle_time()

    def _growth(self) -> Iterator[Action]:
        sampler, started = self._leaks.sampler, Clock.now()
        ceiling = host.resident_set() + min(_GROWTH_BYTES, capacity.of_host().free // 8)
        while sampler.steps < _GROWTH_CALLS and self._meter.errors.guard(
            "judging", self._leaks.is_open
        ):
            for _ in range(max(5, sampler.steps // 3)):
                if Clock.now() - started > _GROWTH_S or host.resident_set() > ceiling:
                    return
                yield self._call

    def _plan(self) -> Generator[Action, None, None]:
        meter = self._meter
        yield from itertools.repeat(self._call, self._cold - 1)
        yield from self._inspections()
        self._usage["warm"] = machine_load.usage()
        meter.sampler.resting = True
        yield from self._round()
        with meter.clock:
            self._usage["last"] = machine_load.usage()
            self._settle_time()
            counts.apply(meter, self.record, self._counted)
            self._account.describe()
        if meter.pacer.paired:
            if meter.pacer.profiled:
                yield from experiments.module_times(meter, self._caller, self.record)
            return
        yield from self._again()
        self._account.profile.part = None
        yield from self._growth()
        yield from experiments.denormal_slowdown(meter, self._caller, self.record)

    def _repeat(self) -> None:
        __tracebackhide__ = True
        plan, agree = self._plan(), self._meter.pacer.agree
        try:
            while True:
                capped = self._cap is not None and self._caller.calls >= self._cap
                action = None if capped else next(plan, None)
                with self._meter.clock:
                    if not agree(self.record.name, action is not None):
                        return
                (action or self._call)()
        finally:
            plan.close()

    def _first(self) -> Any:
        __tracebackhide__ = True
        meter = self._meter
        self._account.profile.part = "early"
        with meter.calls.followed_by(self):
            return self._inspect(keep=True) if self._cap == 1 else self._call(keep=True)

    def enter(self, module: Any, *_: object) -> None:
        self._used.add(module)

    def leave(self, *_: object) -> None:
        pass

    def _save_state(self) -> SavedState:
        for model in self._used.roots():
            self._meter.models.add(model)
        nearby = {id(part): part for model in self._nearby for part in model.modules()}
        modules = {**nearby, **{id(part): part for part in self._used.alive()}}
        return SavedState(modules.values(), (value for _, value in self._caller.given()))

    def run(self) -> Any:
        __tracebackhide__ = True
        meter, caller = self._meter, self._caller
        with meter.clock:
            self._nearby = meter.errors.guard("finding the model", caller.models) or []
            for model in self._nearby:
                meter.models.add(model)
            if (owner := caller.own_model()) is not None:
                self._used.add(owner)
            self._leaks.roots = [Root(name, "given to forward", v) for name, v in caller.given()]
            self._account.open()
            self._usage = dict.fromkeys(self._usage, machine_load.usage())
        saved, resting = None, meter.sampler.resting
        try:
            result = self._first()
            with meter.clock:
                self.record.recorded_graph = repeated.requires_grad(result)
                self._usage["warm"] = machine_load.usage()
                kept = meter.errors.guard("keeping the result", replays.lasting, result)
                result, kept = result if kept is None else kept, None
                saved = meter.errors.guard("saving buffers", self._save_state)
            debuggers.run_untraced(self._repeat)
            with meter.clock:
                meter.errors.guard("completing forward", self._settle)
            return result
        finally:
            with meter.clock:
                meter.sampler.resting = resting
                self._account.close()
                if saved is not None:
                    meter.errors.guard("restoring buffers", saved.restore)
                self._leaks.roots, self._nearby = [], []

    def _settle(self) -> None:
        meter, record, account = self._meter, self.record, self._account
        account.read_peak()
        account.settle()
        if "time" not in record.metrics:
            self._usage["last"] = machine_load.usage()
            self._settle_time()
        if self._device_s.count:
            record.metrics["device_time"] = self._device_s.median_s
        repeated.settle_warmup(
            meter, account, self._times, (self._usage["first"], self._usage["warm"])
        )
        counts.apply(meter, record, self._counted)
        if self._follows_growth:
            self._leaks.settle(ended=True)
        meter.unfinished.append(repeated.Advice(meter, record))


def measure_forward(
    meter: Meter,
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    *,
    name: str | None = None,
    setup: Callable[[], object] | None = None,
    calls: int | None = None,
) -> Any:
    """Returns the first call's result."""
    __tracebackhide__ = True
    with meter.pause_watching():
        with meter.clock:
            forward = _Forward(meter, Caller(meter, fn, args, kwargs, setup), name, calls)
        return forward.run()
