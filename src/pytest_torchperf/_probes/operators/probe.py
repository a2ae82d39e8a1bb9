"""The exact counts: inspects the steps that the schedule picks."""

from __future__ import annotations

from ..._model.observation import Evidence
from .. import models
from ..probe import Probe, Scope, Step
from .counted import count, typical
from .schedules import schedule_for
from .tally import Tally


class CountProbe(Probe):
    doing = "counting operators"

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self.schedule = schedule_for(scope)
        self.tally: Tally | None = None
        self._began, self._inputs, self._learns = 0, "", False
        #: A step after the first has held nothing else.
        self._had_room = False

    @property
    def is_done(self) -> bool:
        return not self.scope.plan.inspections or (self.tally is None and self.schedule.is_done)

    def begin(self, step: Step) -> None:
        if self.scope.plan.inspections and self.tally is None and self.schedule.wants(step):
            scan = self.schedule.scans(step)
            self.schedule.tries += 1
            self._began, self._inputs = step.number, ""
            self.tally = self.scope.tools.inspector.start(scan=scan)
            if self.tally is not None:
                self.scope.tools.optimizers.followers.append(self.tally.weights.stepped)

    def step(self, step: Step) -> None:
        self._had_room |= step.whole and step.number > 1
        length = step.number - self._began + 1
        fate = self.schedule.after(step, length)
        self._inputs = self._inputs or step.inputs
        if fate == "drop":
            self.abort()
        elif fate == "take" and (tally := self._stop()) is not None:
            # A graph that was fused whole calls no operator in which to notice it.
            tally.switches.compiled |= not tally.ops and any(
                end.compile_s > start.compile_s for start, end in self.scope.spans
            )
            step.counted = count(self.scope.tools, tally, self._inputs, length * step.calls)
            step.values = tally.values
            if step.counted is not None:
                self.schedule.take(step.counted, step, length)

    def _stop(self) -> Tally | None:
        tally, self.tally, scope = self.tally, None, self.scope
        if tally is not None:
            scope.tools.inspector.stop(tally)
            scope.tools.optimizers.followers.remove(tally.weights.stepped)
            for model in models.roots(tally.modules.values()):
                scope.tools.models.add(model)
                scope.models.add(model)
                self._learns = self._learns or any(w.requires_grad for w in model.parameters())
        return tally

    def abort(self) -> None:
        """Other work has got into the inspection, or the step was left unfinished."""
        if (tally := self._stop()) is not None and not tally.ops:
            self.schedule.tries = max(0, self.schedule.tries - 1)

    def finish(self) -> Evidence:
        if not self.schedule.counted:
            is_loop = self.scope.plan.steps == "loop" and self.scope.steps > 2
            return Evidence(interrupted=is_loop and not self._had_room)
        counted = typical(self.schedule.counted, self.schedule.later)
        # `forward` knows better, from the call's result.
        learns = self._learns and self.scope.plan.steps in ("loop", "found calls")
        return Evidence(
            counted.metrics,
            counted.work,
            peaks=counted.peaks,
            copies=counted.copies,
            footprint=counted.footprint,
            recorded_graph=learns,
        )
