"""`torchperf.compare`: rounds of two variants, repeated as `forward` repeats a call."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..._checks.serving import speedup
from ..._model.evidence import Work
from ..._model.observation import Evidence
from ..._model.variants import Compared, Variant
from ..._probes.timing.times import Steady
from .. import experiments, plans
from ..caller import Caller
from ..forward import Action, Experiment, graph_of
from ..recorder import Recorder
from ..recording import Recording
from ..timed import Timed
from .alternating import ROLES, Alternating, Side
from .divided import Divided, named

#: Each look at the interval is a chance to err, so the rounds grow by this much between looks.
_LOOK_AFTER = 1.25


class Comparison(Divided):
    def __init__(
        self,
        recording: Recording,
        callers: Sequence[Caller],
        name: str | None,
        most_calls: int | None,
        items: int | None,
    ) -> None:
        plan = plans.comparison(most_calls)
        parts = [recording.record(plans.part(role, plan), named(name, role)) for role in ROLES]
        joined = replace(plans.sweep(), kind="compare")  # it has no steps of its own either
        self._both = both = recording.record(joined, named(name, "compare"))
        for part in parts:
            part.scope.items = items
        agree = None if most_calls else partial(recording.tools.pacer.agree, both.scope.name)
        self._rounds = Alternating(list(map(Side, ROLES, callers, parts)), agree)
        super().__init__(recording, plan, self._rounds, most_calls, parts, grows=both)
        self._scope.profile.status = lambda: f"at round {self._rounds.calls}"
        self._least, self._look_at = Timed(both).limit("speedup"), 0.0

    def goes_on(self, steady: Steady, done: int, elapsed_s: float) -> bool:
        rounds = self._rounds.rounds
        if super().goes_on(steady, done, elapsed_s):
            return True
        if not self._rounds.keeping:
            return False
        if len(rounds) > speedup.SURE_ROUNDS and done < self._look_at:
            return True
        self._look_at = done * _LOOK_AFTER
        waited_s = sum(side.waited_s for side in self._rounds.sides)
        return speedup.wants_more(rounds, self._least, elapsed_s, waited_s)

    def _trying(self, experiment: Experiment, sides: Sequence[Side]) -> Iterator[Action]:
        for side in sides:
            side.experiment = experiment(side.recorder, side.caller)
        try:
            while any([side.has_trials() for side in sides]):  # noqa: C419 (each takes its next)
                yield self._call
        finally:
            for side in sides:
                side.end_experiment()

    def _experiment(self, experiment: Experiment, part: Recorder) -> Iterator[Action]:
        return self._trying(experiment, [s for s in self._rounds.sides if s.recorder is part])

    def _profile(self) -> Iterator[Action]:
        self._rounds.keeping = False
        if self._scope.plan.brief or self._scope.plan.profiled:
            return super()._profile()
        return self._trying(experiments.module_times, self._rounds.sides)

    def _read(self, result: Any) -> None:
        for part, own in zip(self.parts, result, strict=True):
            part.recorder.supply(graph_of(own))

    def _conclude(self) -> None:
        seen = [part.recorder.observe() for part in self.parts]
        found = speedup.estimate(self._rounds.rounds) if self._rounds.rounds else None
        metrics, rounds = ({"speedup": found.speedup}, found.rounds) if found else ({}, ())
        old, new = (each.metrics.get("total_memory") for each in seen)
        if old and new is not None:
            metrics["memory_ratio"] = new / old
        times_s = [
            statistics.median([getattr(each, f"{role}_s") for each in rounds] or [0.0])
            for role in ROLES
        ]
        reference, candidate = (
            Variant(each.name, time_s, each.timing, each.module_times, each.work or Work())
            for each, time_s in zip(seen, times_s, strict=True)
        )
        interval, busy = found.interval if found else None, not all(each.calm for each in rounds)
        compared = Compared(reference, candidate, interval, len(rounds), busy)
        self._both.supply(Evidence(metrics, compared=compared))


def measure_comparison(
    recording: Recording,
    callers: Sequence[Caller],
    name: str | None,
    most_calls: int | None,
    items: int | None,
) -> Any:
    __tracebackhide__ = True
    with recording.pause_watching():
        with recording.tools.clock:
            comparison = Comparison(recording, callers, name, most_calls, items)
        return comparison.run()
