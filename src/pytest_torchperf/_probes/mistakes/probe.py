"""Which of a test's habits fall in the steps of one measurement."""

from __future__ import annotations

from ..._model.mistakes import ForcedCollections, Origin, StepHabits
from ..._model.observation import Evidence
from ..probe import Probe, Scope, Step
from .decoding import decoding
from .habits import Collected


class HabitProbe(Probe):
    doing = "looking for known mistakes"

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._habits, self._once = scope.tools.habits, scope.plan.steps == "stretches"
        #: Collections, backward passes and optimizer steps, when the step under way began.
        self._before: tuple[Collected, int, int] | None = None
        self._steps = self._passes = self._updates = self._calls = 0
        self._steps_s = self._collecting_s = 0.0
        self._origin: Origin = ()
        self._after_compile = self._after_load = False

    def begin(self, step: Step) -> None:
        tools, habits = self.scope.tools, self._habits
        self._before = habits.collected, tools.graphs.backward_calls, tools.optimizers.steps
        # A model that is called only once is being checked, not put to work.
        if step.number > 1 or self.scope.plan.kind == "phase":
            self._after_compile |= habits.idle_compile is not None
            if habits.checkpoints.pending:
                habits.look_for_checkpoint()
            self._after_load |= habits.checkpoints.kept is not None

    def step(self, step: Step) -> None:
        before, self._before, tools = self._before, None, self.scope.tools
        if before is None or not step.whole:
            return
        (then, passes, updates), now = before, self._habits.collected
        self._steps += 1
        self._steps_s += step.spent.net_s
        self._passes += tools.graphs.backward_calls - passes
        self._updates += tools.optimizers.steps - updates
        if now is not then:
            self._calls += now.calls - then.calls
            self._collecting_s += now.seconds - then.seconds
            self._origin = now.origin

    def finish(self) -> Evidence:
        steps, forced = self._updates if self._once else self._steps, None
        if self._calls:
            spent_s = min(self._collecting_s, self._steps_s)
            forced = ForcedCollections(self._origin, self._calls, spent_s, steps, self._steps_s)
        calls = [call for each in self.scope.counted for call in each.calls]
        found = StepHabits(
            collections=forced,
            decoding=None if self._passes else decoding(calls),
            passes=self._passes / max(1, self._steps),
            after_compile=self._after_compile,
            after_load=self._after_load,
        )
        return Evidence(step_habits=found)
