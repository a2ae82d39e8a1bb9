"""Has the sampler look closely at steps whose time is going to need a cause."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import torch

from ..._checks.references.saved_time import TimeRule, may_fail, time_rule
from ..._model.evidence import Timing
from ..._model.observation import NOTHING, Evidence, Observation
from ..environment import environment
from ..probe import Probe, Scope, Step
from ..system import machine_load

#: A close look costs a few percent, which must not be what keeps a time over its limit.
_MARGIN = 1.1
#: One look outlasts the gap to the next timed step. All of a measurement's looks take this long.
_LOOK_S, _BUDGET_S = 0.15, 3.0
#: Past this share of waiting for a processor, each sample costs the work a turn in the queue.
#: No step would then be quick, which is how a busy machine is told from slow code.
CROWDED, _STEPS_IF_CROWDED = 0.25, 6


class Scrutiny(Probe):
    doing = "sampling stacks"

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._last_s = self._looked_s = 0.0
        self._slow_steps = 0

    def _outline(self) -> Observation:
        """As much of the measurement as it takes to find its saved time."""
        scope = self.scope
        works = (replace(each.work, inputs=(each.inputs,)) for each in scope.counted)
        return Observation(
            work=next(works, None),
            timing=Timing(0, 0, 0, 0, 0, 0, torch.get_num_threads()),
            name=scope.name,
            kind=scope.plan.kind,
            environment=environment(scope.tools.devices.describe()),
        )

    @functools.cached_property
    def _bound_s(self) -> float:
        scope = self.scope
        if scope.plan.profiled and scope.plan.steps != "calls":  # those are sampled apart
            return 0.0
        limit = scope.tools.settings.limit("time", scope.name)
        return limit.value if limit else math.inf

    @functools.cached_property
    def _saved_s(self) -> float:
        tools = self.scope.tools
        return tools.errors.guard("comparing", tools.time_limit, self._outline) or math.inf

    @functools.cached_property
    def _rule(self) -> TimeRule | None:
        return time_rule(self.scope.name, self.scope.tools.settings)

    def _needs_cause(self, step_s: float) -> bool:
        if step_s > _MARGIN * self._bound_s:
            return True
        if step_s <= _MARGIN * self._saved_s or self._rule is None:
            return False
        return may_fail(step_s, self._saved_s, self.scope.steps * step_s, self._rule)

    @functools.cached_property
    def _patience(self) -> int:
        """How many slow steps in a row call for a close look."""
        start, now = self.scope.tools.began, machine_load.usage()
        crowded = machine_load.used(start, now)[1] > CROWDED * (now.wall_s - start.wall_s)
        return _STEPS_IF_CROWDED if crowded and self._bound_s else 2

    def step(self, step: Step) -> None:
        if not step.steady or self._looked_s > _BUDGET_S:
            return
        both_s, self._last_s = min(self._last_s, step.spent.net_s), step.spent.net_s
        self._slow_steps = self._slow_steps + 1 if both_s and self._needs_cause(both_s) else 1
        if self._slow_steps > 1 and self._slow_steps >= self._patience:
            self._looked_s += both_s
            self.scope.tools.sampler.look_closely(max(_LOOK_S, 2 * both_s))

    def finish(self) -> Evidence:
        if self._looked_s and self.scope.ended:
            self.scope.tools.sampler.look_closely(0)
        return NOTHING
