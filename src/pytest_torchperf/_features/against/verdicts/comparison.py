"""One test's evidence from its pairs of processes, and which of its questions are still open."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, field, replace

from ...._checks.references.comparable import new_inputs
from ...._model.metrics import METRICS, Tolerance
from ...._model.observation import ONE_OFFS, Observation
from ...._model.settings import Settings
from .decision import Decision, Reading, Round, decide, read_rounds
from .upgrade import Upgrade

#: Default tolerances of what a process can do only once, and so cannot be interleaved.
ONE_OFF_TOLERANCES = {
    name: row.once_tolerance for name, row in METRICS.items() if row.once_tolerance
}
#: With fewer rounds a loop is too short to interleave, and counts as a one-off.
LEAST_ROUNDS = 3
_LEAST_OFFSET_S = 1e-4
#: More profiles than this would add little to a failure's cause.
_PROFILED_PAIRS = 6


@dataclass
class PairRun:
    """What one pair of processes measured in one test. The reference comes first throughout."""

    rounds: dict[str, list[Round]]
    snapshots: tuple[dict[str, Observation], dict[str, Observation]]
    #: Both ran the test to its end, so their one-offs are whole.
    complete: bool = True

    @property
    def is_rewritten(self) -> bool:
        """The sides share no measurement, or only one of them is a watched test."""
        before, after = self.snapshots
        watched = {any(each.kind == "test" for each in side.values()) for side in self.snapshots}
        return bool(after) and (before.keys().isdisjoint(after) or len(watched) > 1)


@dataclass
class MetricComparison:
    """Is one clock of one measurement slower?"""

    steady: bool
    tolerance: Tolerance
    readings: list[Reading] = field(default_factory=list)
    befores: list[float] = field(default_factory=list)
    decision: Decision | None = None
    #: No second pair has been added yet.
    first: bool = True

    @property
    def open(self) -> bool:
        known = self.decision
        return known is None or (known.verdict == "inconclusive" and not known.hopeless)

    @property
    def before(self) -> float:
        return statistics.median(self.befores)

    @property
    def offset(self) -> float:
        """Added to both times, this turns "25% and 10 ms" into a plain ratio, and admits zero."""
        if self.steady:
            return 0.0
        relative, absolute = self.tolerance
        return max(absolute / relative if relative else absolute, _LEAST_OFFSET_S)

    @property
    def allowed(self) -> float:
        limit = self.tolerance.limit(self.before)
        return math.log((limit + self.offset) / (self.before + self.offset))

    def add_once(self, before: float, after: float, *, bent: bool = False) -> None:
        """One pair's seconds, for what a process does only once. `bent`: the first was counted."""
        # The side that led the first pair filled the caches on disk, such as Inductor's, for
        # both. Left in, that one reading would hold the verdict open for a dozen pairs.
        if self.first and self.readings:
            self.first = False
            if bent or abs(self.readings[0].change) > self.allowed:
                self.readings, self.befores = [], []
        before, after = max(before, 0), max(after, 0)
        self.readings.append(Reading(math.log((after + self.offset) / (before + self.offset))))
        self.befores.append(before)

    def rise(self, change: float) -> float:
        """A log ratio as seconds gained."""
        return max((self.before + self.offset) * math.expm1(min(change, 20)), -self.before)


class TestComparison:
    __test__ = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.runs: list[PairRun] = []
        #: By measurement name and metric.
        self.questions: dict[tuple[str, str], MetricComparison] = {}
        #: By measurement name, why its times cannot be compared.
        self.mismatched: dict[str, str] = {}
        #: Only where the sides run in two environments.
        self.upgrade: Upgrade | None = None

    def _question(self, name: str, metric: str, *, steady: bool) -> MetricComparison | None:
        """The question that takes such a reading, unless it is closed or switched off."""
        if name in self.mismatched:
            return None
        known = self.questions.get((name, metric))
        # Sides that differ in their measurements fall out of step once, until both are known.
        if known is None or (steady and not known.steady and known.open):
            default = None if steady else ONE_OFF_TOLERANCES[metric]
            tolerance = self.settings.tolerance(metric, default)
            if tolerance is None or self.settings.is_off(metric, name):
                return None
            known = self.questions[name, metric] = MetricComparison(steady, tolerance)
        return known if known.open and known.steady == steady else None

    def add(self, run: PairRun) -> None:
        before, after = run.snapshots
        if not self.runs:
            # Only running tells, since a test can ask for the fixture by name as it goes.
            watched = any(each.kind == "test" for each in after.values())
            self.settings = replace(self.settings, watched=watched)
            reasons = {name: _mismatch(before[name], after[name]) for name in before.keys() & after}
            self.mismatched = {name: why for name, why in reasons.items() if why}
        self.runs.append(run)
        first = self.runs[0].snapshots
        for name, rounds in run.rounds.items():
            if len(rounds) >= LEAST_ROUNDS and (asked := self._question(name, "time", steady=True)):
                asked.readings.append(read_rounds(rounds))
                calls = [call for before, _ in rounds for call in before]
                asked.befores.append(max(statistics.median(calls), 1e-9))
        for name in before.keys() & after.keys():
            for metric in ONE_OFF_TOLERANCES:
                # In a shared process, start-up goes to whichever test happens to come first.
                if metric == "startup" and not self.settings.isolate:
                    continue
                # Of a test that was cut short, only the warm-up of its sampled loops is whole.
                sampled = len(run.rounds.get(name, ())) >= LEAST_ROUNDS
                if not (run.complete or (metric == "warmup" and sampled)):
                    continue
                old, new = before[name].metrics.get(metric), after[name].metrics.get(metric)
                if old is None or new is None:
                    continue
                if asked := self._question(name, metric, steady=False):
                    asked.add_once(old, new, bent=any(_counted(s.get(name)) for s in first))

    def look(
        self,
        steady_risk: float,
        one_off_risk: float,
        common: float | None = None,
        *,
        last: bool = False,
    ) -> None:
        for asked in self.questions.values():
            if asked.open:
                risk = steady_risk if asked.steady else one_off_risk
                spread = common if asked.steady else None
                asked.decision = decide(asked.readings, asked.allowed, risk, spread, last=last)

    @property
    def open(self) -> bool:
        return not self.runs or any(asked.open for asked in self.questions.values())

    def wanted(self, name: str) -> float | None:
        """The rise, as a log ratio, that the steady time of `name` still has to be told from."""
        asked = self.questions.get((name, "time"))
        if asked is not None:
            return asked.allowed if asked.open else None
        tolerance = self.settings.tolerance("time")
        if tolerance is None or self.settings.is_off("time", name) or name in self.mismatched:
            return None
        return math.log1p(tolerance.relative)

    def finest(self) -> float:
        """The smallest rise, as a log ratio, that an open steady time has to be told from."""
        waiting = (asked for asked in self.questions.values() if asked.open and asked.steady)
        return min((asked.allowed for asked in waiting), default=math.inf)

    def suspected(self) -> bool:
        """Whether a steady time looks slower so far, which makes its modules worth timing."""
        profiled = (
            any(each.module_times for each in run.snapshots[1].values()) for run in self.runs
        )
        return sum(profiled) < _PROFILED_PAIRS and any(
            asked.open and asked.steady and asked.decision.estimate > asked.allowed
            for asked in self.questions.values()
            if asked.decision is not None
        )

    def slower(self) -> dict[str, float]:
        """The measurements whose time has failed, each with the ref's seconds."""
        return {
            name: asked.before
            for (name, metric), asked in self.questions.items()
            if metric == "time" and asked.decision and asked.decision.verdict == "fail"
        }

    def enough_after(self) -> set[str] | None:
        """The measurements after whose sampling the test may be cut short. None: it must end."""
        waiting = {key: asked for key, asked in self.questions.items() if asked.open}
        for (name, metric), asked in waiting.items():
            rounds = max((run.rounds.get(name, []) for run in self.runs), key=len)
            third = len(rounds) // 3
            if third < LEAST_ROUNDS or not (asked.steady or metric == "warmup"):
                return None
            # A loop whose late steps changed more than its early ones has to be seen whole.
            early, late = read_rounds(rounds[:third]), read_rounds(rounds[third:])
            drift = abs(early.change - late.change)
            if asked.steady and drift > max(asked.allowed / 2, 3 * early.error):
                return None
        return {name for name, _ in waiting} or None


def _counted(seen: Observation | None) -> bool:
    return bool(seen and seen.kind in ONE_OFFS and seen.timing and seen.timing.inspected)


def _mismatch(before: Observation, after: Observation) -> str | None:
    """Why the two sides did not time the same thing."""
    if before.kind != after.kind:
        return f"it was a `{before.kind}` and is now a `{after.kind}`"
    if len({bool(side.timing and side.timing.inspected) for side in (before, after)}) > 1:
        return "only one side ran it under inspection, which a limit on a count asks for"
    return new_inputs(before, after)
