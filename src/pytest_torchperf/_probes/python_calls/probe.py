"""Picks the steps whose calls are counted. They are no inspected ones, and no timing samples."""

from __future__ import annotations

from collections import Counter, deque

from ..._model.calls import Absence, Calls
from ..._model.observation import Evidence
from .. import dynamo
from ..probe import Probe, Scope, Step
from .counter import Count, Site
from .hooks import profiler_runs
from .summary import summarize

#: A third step is counted only to choose between two that differ.
_SAMPLES = 3
#: Two agree if the places at which they differ have no more than this share of the calls.
_NEGLIGIBLE = 0.02
_TRIES = 6
#: A batch is short if at least half of so many before it had one larger size.
_LATEST_BATCHES = 8
#: Steady steps that go first, since a loop may end at any time. A limit on a clock gets more.
_TIMED_FIRST, _TIMED_FOR_LIMIT = 1, 3
#: Where none of so many steps was steady, none is waited for.
_UNSTEADY_STEPS = 12
#: Past this step, a loop that never left room for counting is not waited for.
_LAST_STEP = 200
_CLOCKS = (
    "time",
    "p95",
    "throughput",
    "read_time",
    "copy_time",
    "device_time",
    "data_wait",
    "warmup",
)


def _differ(one: Counter[Site], other: Counter[Site]) -> bool:
    both = one & other
    unsure = sum(calls for site, calls in both.items() if one[site] != other[site])
    return unsure > _NEGLIGIBLE * both.total()


class CallProbe(Probe):
    doing = "counting Python calls"

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._once = scope.plan.steps == "stretches"
        self._samples: list[Counter[Site]] = []
        self._count: Count | None = None
        self._absence: Absence | None = "profiler" if profiler_runs() else None
        self._tries = self._began = self._inspected = 0
        self._group: str | None = None
        #: How many steps, calls or tokens a sample stands for.
        self._per = 1
        self._limited = scope.tools.settings.limit("python_calls", scope.name) is not None
        self._timed_first = self._room_for_timing()
        # A figure that is only reported needs no second sample to steady it.
        judged = self._limited or scope.tools.compared or not scope.tools.settings.watched
        self._wanted = self._usually = 2 if judged else 1
        #: Optimizer steps before the loop, until it has made one; and the steps that one takes.
        self._updates = None if scope.plan.trains else scope.tools.optimizers.steps
        self._cycle, self._heard = 1, 0
        self._batches: deque[int] = deque(maxlen=_LATEST_BATCHES)

    def _room_for_timing(self) -> int:
        plan = self.scope.plan
        if self._once or (plan.steps == "calls" and not plan.capped):
            return 0
        if self._is_timed():
            return _TIMED_FOR_LIMIT
        return 0 if self._limited else _TIMED_FOR_LIMIT if plan.capped else _TIMED_FIRST

    def _is_timed(self) -> bool:
        return any(self.scope.tools.settings.limit(each, self.scope.name) for each in _CLOCKS)

    @property
    def is_done(self) -> bool:
        scope = self.scope
        if self._count is not None:
            return False
        if self._absence or self._once:
            return bool(self._absence)
        enough = len(self._samples) >= self._wanted
        late = self._tries >= _TRIES or (scope.steps > _LAST_STEP and not self._limited)
        return enough or late or not scope.plan.inspections

    def _inspections(self) -> int:
        tools = self.scope.tools
        return tools.clock.inspected_ops - tools.counting.doubt

    def _wants(self, step: Step) -> bool:
        if self._once:
            wanted = self._limited or bool(self.scope.plan.inspections)
            if wanted and self._is_timed():
                self._absence = "timed"
            return wanted and not self._absence
        self._group = self._group or step.group
        due = step.number > max(self.scope.plan.inspect_from, 1) and self._timed_first <= 0
        # A dispatch mode makes calls, and leads torch to take other paths.
        return due and step.group == self._group and not self.scope.tools.inspector.active

    def begin_pass(self) -> None:
        """What optimizers did since the last pass is another loop's work."""
        if self._updates is not None and not self.scope.plan.found_late:
            self._updates = self.scope.tools.optimizers.steps

    def begin(self, step: Step) -> None:
        if self._count is None and not self.is_done and self._wants(step):
            self._tries += 1
            if not dynamo.is_tracing():
                self._began, self._inspected = step.number, self._inspections()
                skips_caches = self._once and not self._limited
                self._count = self.scope.tools.counting.start(skips_caches=skips_caches)

    def step(self, step: Step) -> None:
        self._timed_first -= step.steady or step.number > _UNSTEADY_STEPS
        if self.scope.plan.steps == "loop":
            self._follow_updates(step.number)
        if step.batch:
            self._batches.append(step.batch)
        if self._count is None:
            return
        length = step.number - self._began + 1
        spoiled = not self._once and (not step.whole or self._inspections() != self._inspected)
        if spoiled or (length >= self._cycle and self._is_last_batch(step)):
            self.abort()
        elif length >= self._cycle:
            self._per = self._cycle * step.calls
            self._take(self._count)

    def _is_last_batch(self, step: Step) -> bool:
        """Whether a further sample is taken can be chance, so a short batch must not lower it."""
        larger = Counter(size for size in self._batches if size > step.batch > 0)
        return 2 * max(larger.values(), default=0) >= len(self._batches) > 2

    def _follow_updates(self, number: int) -> None:
        """Where gradients accumulate, a sample is as long as the way to the first update."""
        self._heard += 1
        if self._updates is not None and self.scope.tools.optimizers.steps > self._updates:
            self._updates = None
            if number == self._heard > 1:  # else it came in a step that was not timed
                self.abort()
                self._cycle, self._samples, self._tries = number, [], 0
                self._wanted = max(self._wanted, self._usually)

    def _take(self, count: Count) -> None:
        calls, self._count = self.scope.tools.counting.stop(count), None
        if count.absence == "compiled" and not self._once:
            return
        if count.absence:
            self._absence = count.absence
        elif self._once and self._samples:
            self._samples[0].update(calls)
        else:
            self._samples.append(Counter(calls))
            if len(self._samples) == 2 and _differ(*self._samples):
                self._wanted = _SAMPLES

    def abort(self) -> None:
        if self._count is not None and self._once and self._limited:
            return  # a limit is on all that runs in it
        count, self._count = self._count, None
        if count is not None:
            self.scope.tools.counting.stop(count)

    def finish(self) -> Evidence:
        # A one-off's inspection may be given up halfway, and these counts go with it.
        kept = not self._once or self._limited or self.scope.counted
        if self._samples and kept and not self._absence:
            return summarize(self._samples, self._per)
        repeats = not self._once and self.scope.plan.inspections
        absence = self._absence or ("short" if repeats else None)
        meant = absence and (self._tries or self._limited or repeats)
        return Evidence(call_sites=Calls(absence=absence) if meant else None)
