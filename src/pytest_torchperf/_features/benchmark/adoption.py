"""Adds our checks and a synchronized timer to one test's `benchmark` fixture.

pytest-benchmark refuses a fixture of another type, so three private methods of the instance are
wrapped: `_raw`, `_raw_pedantic` and `_make_runner`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..._measure.caller import Caller
from ..._measure.forward import measure_forward
from ..._measure.pedantic import Rounds, undisturbed
from ..._probes.devices.backends import built_in
from ..._session.run import TestRun
from .entries import BENCHMARK

__tracebackhide__ = True
_Function = Callable[..., Any]


class Adopted:
    def __init__(self, fixture: Any, run: TestRun) -> None:
        self._run = run
        self._raw, self._raw_pedantic = fixture._raw, fixture._raw_pedantic
        self._make_runner, self._timer = fixture._make_runner, fixture._timer
        self._rounds: Rounds | None = None
        #: Asking the devices costs a fraction of a microsecond, which CPU work is spared.
        self._waits = bool(built_in())
        fixture._raw, fixture._raw_pedantic = self.raw, self.raw_pedantic
        fixture._make_runner = self.make_runner

    def _synchronized(self) -> Any:
        self._run.recording.tools.devices.synchronize()
        return self._timer()

    def make_runner(self, target: _Function, args: Any, kwargs: Any) -> _Function:
        runner: _Function = self._make_runner(target, args, kwargs)
        if self._waits:
            runner = functools.partial(runner, timer=self._synchronized)
        rounds, clock = self._rounds, self._run.recording.tools.clock
        if rounds is None:
            return runner

        def followed(loops: range | None) -> Any:
            start = clock.mark()
            outcome = runner(loops)
            rounds.add(start, clock.mark(), outcome if loops else outcome[0])
            return outcome

        return followed

    def _is_late(self) -> bool:
        """A fixture's teardown may use `benchmark` after the test has been judged."""
        return self._run.payload is not None

    def raw(self, target: _Function, /, *args: Any, **kwargs: Any) -> Any:
        """`benchmark(...)` calls as often as it likes, so a few calls more change nothing."""
        if self._is_late():
            return self._raw(target, *args, **kwargs)
        recording = self._run.stop_watching()
        tools = recording.tools
        # Ours go first, to see the cold call and to learn which devices to wait for.
        measure_forward(recording, Caller(tools, target, args, kwargs), BENCHMARK)
        self._waits = bool(tools.errors.guard("finding devices", tools.devices.describe))
        with undisturbed(recording, BENCHMARK):
            return self._raw(target, *args, **kwargs)

    def raw_pedantic(self, target: _Function, **plan: Any) -> Any:
        """`benchmark.pedantic(...)` promises an exact number of calls, so its own are followed."""
        numbers = {key: plan[key] for key in ("warmup_rounds", "iterations")}
        if self._is_late() or not all(isinstance(each, int) for each in numbers.values()):
            return self._raw_pedantic(target, **plan)
        recording, setup = self._run.stop_watching(), plan["setup"]
        teardown = plan.get("teardown")  # pytest-benchmark 5.1 has none
        rounds = self._rounds = Rounds(recording, BENCHMARK, **numbers)
        given = (plan["args"], plan["kwargs"] or {})
        rounds.given(target, *given[0], *given[1].values())
        made = None

        def noted_setup() -> Any:
            # The last arguments are kept for the scan: they may be all that holds the model.
            nonlocal made
            made = None
            made = setup()
            if made:
                rounds.given(*made[0], *made[1].values())
            return made

        try:
            with undisturbed(recording, BENCHMARK):
                result = self._raw_pedantic(target, **{**plan, "setup": setup and noted_setup})
        finally:
            self._rounds = None
        if rounds.needs_inspection:
            args, kwargs = (setup and setup()) or given
            rounds.inspect(Caller(recording.tools, target, tuple(args), kwargs))
            if teardown is not None:
                teardown(*args, **kwargs)
        rounds.finish()
        return result
