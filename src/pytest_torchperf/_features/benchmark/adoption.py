"""Adds our checks and a synchronized timer to one test's `benchmark` fixture.

pytest-benchmark refuses a fixture of another type, so three private methods of the instance are
wrapped: `_raw`, `_raw_pedantic` and `_make_runner`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..._measure.forward import measure_forward
from ..._measure.pedantic import Rounds, undisturbed
from ..._probes.devices.backends import built_in
from ..._session.run import TestRun
from .entries import BENCHMARK

_Function = Callable[..., Any]


class _Adopted:
    def __init__(self, fixture: Any, trial: TestRun) -> None:
        self._trial, self._meter = trial, trial.meter
        self._raw, self._raw_pedantic = fixture._raw, fixture._raw_pedantic
        self._make_runner, self._timer = fixture._make_runner, fixture._timer
        self._rounds: Rounds | None = None
        #: Asking the devices costs a fraction of a microsecond, which CPU work is spared.
        self._waits = bool(built_in())

    def _synchronized(self) -> Any:
        self._meter.devices.synchronize()
        return self._timer()

    def make_runner(self, target: _Function, args: Any, kwargs: Any) -> _Function:
        runner: _Function = self._make_runner(target, args, kwargs)
        if self._waits:
            runner = functools.partial(runner, timer=self._synchronized)
        rounds, clock = self._rounds, self._meter.clock
        if rounds is None:
            return runner

        def followed(loops: range | None) -> Any:
            __tracebackhide__ = True
            start = clock.mark()
            outcome = runner(loops)
            rounds.add(start, clock.mark(), outcome if loops else outcome[0])
            return outcome

        return followed

    def _is_late(self) -> bool:
        """A fixture's teardown may use `benchmark` after the test has been judged."""
        return self._trial.payload is not None

    def raw(self, target: _Function, /, *args: Any, **kwargs: Any) -> Any:
        """`benchmark(...)` calls as often as it likes, so a few calls more change nothing."""
        __tracebackhide__ = True
        if self._is_late():
            return self._raw(target, *args, **kwargs)
        self._trial.stop_watching()
        # Ours go first, to see the cold call and to learn which devices to wait for.
        measure_forward(self._meter, target, args, kwargs, name=BENCHMARK)
        self._waits = bool(
            self._meter.errors.guard("finding devices", self._meter.devices.describe)
        )
        with undisturbed(self._meter, BENCHMARK):
            return self._raw(target, *args, **kwargs)

    def raw_pedantic(self, target: _Function, **plan: Any) -> Any:
        """`benchmark.pedantic(...)` promises an exact number of calls, so its own are followed."""
        __tracebackhide__ = True
        numbers = {key: plan[key] for key in ("warmup_rounds", "iterations")}
        if self._is_late() or not all(isinstance(each, int) for each in numbers.values()):
            return self._raw_pedantic(target, **plan)
        self._trial.stop_watching()
        meter, setup, teardown = self._meter, plan["setup"], plan["teardown"]
        rounds = self._rounds = Rounds(meter, BENCHMARK, **numbers)
        given = (plan["args"], plan["kwargs"] or {})
        rounds.given(target, *given[0], *given[1].values())
        made = None

        def noted_setup() -> Any:
            __tracebackhide__ = True
            # The last arguments are kept for the scan: they may be all that holds the model.
            nonlocal made
            made = None
            made = setup()
            if made:
                rounds.given(*made[0], *made[1].values())
            return made

        try:
            with undisturbed(meter, BENCHMARK):
                result = self._raw_pedantic(target, **{**plan, "setup": setup and noted_setup})
        finally:
            self._rounds = None
        with meter.clock:
            meter.errors.guard("completing a measurement", rounds.settle)
        if rounds.needs_inspection:
            args, kwargs = (setup and setup()) or given
            rounds.inspect(target, tuple(args), kwargs)
            if teardown is not None:
                teardown(*args, **kwargs)
        return result


def _wrap(fixture: Any, trial: TestRun) -> None:
    adopted = _Adopted(fixture, trial)
    fixture._raw, fixture._raw_pedantic = adopted.raw, adopted.raw_pedantic
    fixture._make_runner = adopted.make_runner


def adopt(fixture: object, trial: TestRun) -> None:
    """If its methods are not the expected ones, the test is watched as usual, with a note."""
    trial.meter.errors.guard("joining pytest-benchmark's fixture", _wrap, fixture, trial)
