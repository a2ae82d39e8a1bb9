"""One measurement's rounds of timing, and the limits that can ask for more of them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from .._model.serving import TAIL_SAMPLES, p95
from .._probes.timing.timers import StepTimer
from .._probes.timing.times import Steady
from .recorder import Recorder

#: A limit on `p95` gets the calls that it needs, unless they would take longer than this.
_TAIL_S = 120.0


class Timed:
    def __init__(self, recorder: Recorder, limited_as: str | None = None) -> None:
        self.recorder, self._tools = recorder, recorder.scope.tools
        self.name = limited_as or recorder.scope.name
        self._time_s, self._tail_s, self._rate = map(self.limit, ("time", "p95", "throughput"))
        #: The time past which a reference would fail it.
        self._saved_s: float | None = None

    def limit(self, metric: str) -> float | None:
        limit = self._tools.settings.limit(metric, self.name)
        return None if limit is None else limit.value

    @property
    def steady(self) -> Steady:
        timer = self.recorder.probe(StepTimer)
        return timer.steady if timer else Steady()

    @property
    def last_s(self) -> float | None:
        """The time of the latest step, if that was a steady one."""
        return self.recorder.step.spent.net_s if self.recorder.step.steady else None

    def lacks_tail(self, elapsed_s: float) -> bool:
        if self._tail_s is None:
            return False
        count = self.steady.count
        return count < TAIL_SAMPLES and elapsed_s * TAIL_SAMPLES < _TAIL_S * count

    def excess(self, steady: Steady) -> float:
        """How many times its limits the times are, by the tightest of them."""
        items, rate = self.recorder.scope.items, self._rate
        bounds = (self._time_s, self._saved_s, items / rate if items and rate else None)
        held = [(steady.median_s, each) for each in bounds if each is not None and steady.count]
        if self._tail_s is not None and steady.count >= TAIL_SAMPLES:
            held.append((p95(steady.seconds), self._tail_s))
        return max((time / max(bound, 1e-12) for time, bound in held), default=0.0)

    def is_over(self) -> bool:
        """Whether the times so far would fail a limit, the user's or a reference's."""
        tools = self._tools
        with tools.clock:
            self._saved_s = tools.errors.guard("comparing", tools.time_limit, self.recorder.observe)
        return self.excess(self.steady) > 1

    @contextlib.contextmanager
    def round(self, least_samples: int) -> Iterator[None]:
        """It replaces an earlier round if it is better, and long enough."""
        if self._tail_s is not None and self.steady.count >= TAIL_SAMPLES:
            least_samples = TAIL_SAMPLES
        timer = self.recorder.probe(StepTimer)
        if timer:
            timer.begin_round()
        try:
            yield
        finally:
            if timer:
                timer.end_round(least_samples, lambda each: (self.excess(each), each.median_s))

    def freeze(self) -> None:
        if timer := self.recorder.probe(StepTimer):
            timer.freeze()
