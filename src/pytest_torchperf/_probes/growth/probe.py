"""`ram_growth`, `device_growth` and `handle_growth` over one loop, or over repeated calls."""

from __future__ import annotations

from dataclasses import replace

from ..._checks.growth.rules import MIN_STEPS
from ..._model.growth import Levels, StepTraits
from ..._model.metrics import GROWING
from ..._model.observation import NOTHING, Evidence
from ..probe import Probe, Scope, Step
from ..system import collector
from .following import Follower
from .roots import Root

#: A reading leaves the caches cold, which costs another tool's next round some 20 us. One for
#: this much timed work keeps that under 1%.
_READ_EVERY_S = 0.005


class GrowthProbe(Probe, Follower):
    doing = "following memory and handles"
    every_step = True

    def __init__(self, scope: Scope) -> None:
        Probe.__init__(self, scope)
        Follower.__init__(self, scope.tools)
        plan, self._succession = scope.plan, scope.tools.succession
        self._in_loop, self._of_epochs = plan.steps == "loop", plan.kind == "epochs"
        self._first_step = self._succession.steps
        self._other_steps = self._readings = 0
        self._unread_s = 0.0
        #: How many values the inputs held at first, and lately.
        self._sizes = (0, 0)
        scope.tools.graphs.wanted = True
        self._succession.join(self.sampler)
        if plan.found_late:
            self.sampler.after_first_backward()
        # A watched loop is found only once it runs, so its watcher tells when it began.
        if plan.kind == "batches":
            self._succession.begin_loop()

    def _name(self) -> str:
        return self.scope.name

    def _levels(self, *, ended: bool) -> Levels:
        return replace(
            super()._levels(ended=ended),
            other_steps=self._other_steps,
            calls=not self._in_loop,
            of_epochs=self._of_epochs,
        )

    def _roots(self) -> list[Root]:
        dataset = self.scope.dataset()
        return [*self.scope.roots, Root("dataset", type(dataset).__name__, dataset)]

    def _traits(self) -> StepTraits:
        counted, (first, last) = self.scope.counted, self._sizes
        peak = max((each.metrics["peak_memory"] for each in counted), default=0)
        return StepTraits(
            operators=frozenset(name for each in counted for name in each.work.operators),
            devices=frozenset(kind for each in counted for kind in each.work.devices),
            shapes_vary=first != last
            or len({(e.inputs, e.metrics["allocated"]) for e in counted}) > 1,
            working_set=peak * last / first if last > 1.5 * first else 0.0,
            datasets=self.scope.datasets,
        )

    def _may_look(self, metric: str) -> bool:
        return super()._may_look(metric) and (self.scope.ended or not self._of_epochs)

    def begin_pass(self) -> None:
        if self._in_loop:
            self.sampler.begin_pass()

    def step(self, step: Step) -> None:
        sampler, succession = self.sampler, self._succession
        if self.scope.plan.steps == "rounds":
            self._unread_s += step.spent.net_s * step.calls
            due = self._unread_s >= _READ_EVERY_S
            sampler.steps += step.calls - due
            if not due:
                return
            self._unread_s, self._readings = 0.0, self._readings + 1
        elif step.size and self._in_loop:
            self._sizes = (
                self._sizes[0] if self._sizes[0] and step.number > 2 else step.size,
                step.size,
            )
        sampler.step()
        self.scope.workers_ram = sampler.workers.peak
        self._other_steps = succession.steps - self._first_step - sampler.steps + 1
        succession.steps += 1
        self._follow()
        if self._in_loop and not self._of_epochs:
            succession.step(self.scope)
        if self._in_loop and step.number & (step.number - 1) == 0:
            self._checkpoint(4)

    def end_pass(self) -> None:
        if self._in_loop:
            self._checkpoint(1.3)

    @collector.paused()
    def is_open(self) -> bool:
        """Whether more steps could change a verdict."""
        assessed = self._assess(self._levels(ended=False))
        return any(each.open and self._may_look(metric) for metric, each in assessed.items())

    def finish(self) -> Evidence:
        scope = self.scope
        asked = any(n == scope.name and m in GROWING for m, n, _ in scope.tools.settings.required())
        # The loops inside the epochs tell of growth far better, unless a limit asks for it here.
        covered = self._of_epochs and self._other_steps > 0 and not asked
        if covered or (scope.plan.steps == "rounds" and self._readings < MIN_STEPS):
            return NOTHING
        evidence = self._evidence(ended=scope.ended)
        if evidence.followed is not None and scope in self._succession.members:
            self._succession.explained.update(evidence.followed.scenes)
        return evidence
