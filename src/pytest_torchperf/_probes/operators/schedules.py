"""Which steps are inspected. It goes by their numbers and their counts, never by the clock."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce
from typing import Literal

from ..._checks.references import unevenness
from ..._model.footprint import Footprint
from ..probe import Scope, Step
from .counted import Counted, differ, is_uneven
from .joining import joined

_SAMPLES = 3
#: Where chance may steer the work, a few samples could agree by luck.
_STEERED_SAMPLES = 6
_LONGEST_CYCLE = 64
#: Every plan times this many steps of a loop, so what is seen in them does not depend on speed.
_WATCHED_STEPS = 10
#: From this step on, a limit on denormals has activations scanned again at each power of two.
_FIRST_RESCAN = 16


class Schedule:
    """Calls are inspected until two in a row agree."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self.counted = scope, scope.counted
        #: Further steps, which serve only to show how uneven work moves from one to the next.
        self.later: list[Counted] = []
        self.tries = 0

    def _has_enough(self) -> bool:
        last = self.counted[-2:]
        return len(last) == 2 and not differ(*last) and not last[1].steered

    @property
    def is_done(self) -> bool:
        """Whether no later step will be inspected."""
        return self.tries >= self._scope.plan.inspections or self._has_enough()

    def wants(self, step: Step) -> bool:
        return step.number >= self._scope.plan.inspect_from and not self.is_done

    def scans(self, step: Step) -> bool:
        """Whether its values are searched for denormals too."""
        return not self.counted

    def after(self, step: Step, length: int) -> Literal["take", "go on", "drop"]:
        """What becomes of an inspection that has lasted `length` steps."""
        return "take"

    def take(self, counted: Counted, step: Step, length: int) -> None:
        # A call that is the only one has to do, however untypical.
        if step.number == 1 or not (step.spent.compile_s or counted.skipped):
            self.counted.append(counted)

    def new_pass(self) -> None:
        pass


class _FoundCalls(Schedule):
    """The first call may be the only one; the second like it shows the steady work."""

    _group: str | None = None

    def _has_enough(self) -> bool:
        drew_lots = any(each.drew_lots for each in self.counted)
        return self.tries >= (_STEERED_SAMPLES if drew_lots else 2 if self.counted else _SAMPLES)

    def wants(self, step: Step) -> bool:
        self._group = self._group or step.group
        return step.group == self._group and not self.is_done

    def scans(self, step: Step) -> bool:
        return not self.tries

    def take(self, counted: Counted, step: Step, length: int) -> None:
        if counted.skipped and self.counted:
            return
        if self.tries > 2 and self.counted:
            self.later.append(counted)
        elif not step.spent.compile_s:
            self.counted[:] = [*self.counted[-1:], counted] if counted.steered else [counted]


class _Stretches(Schedule):
    """All stretches make one sample: what each made is still there for the next."""

    def scans(self, step: Step) -> bool:
        scope = self._scope
        limited = scope.tools.settings.limits_any("denormals", kind=scope.name)
        return scope.plan.kind == "phase" and limited

    def take(self, counted: Counted, step: Step, length: int) -> None:
        parts = [*self.counted, counted]
        totals = {
            metric: sum(part.metrics.get(metric, 0) for part in parts) for metric in counted.metrics
        }
        largest = max(parts, key=lambda part: part.metrics["allocated"])
        # Stretches that work on one model each use all of it, and those that build one add to it.
        before = self.counted[0].metrics if self.counted else {}
        for metric in ("model_memory", "total_memory"):
            added = counted.made_weights + before.get(metric, 0)
            totals[metric] = max(added, counted.metrics[metric])
        fullest = max(parts, key=lambda part: part.metrics["total_memory"]).footprint
        earlier = int(totals["total_memory"]) - sum(fullest.kinds.values())
        if earlier:
            kinds = fullest.kinds | {"weights": fullest.kinds.get("weights", 0) + earlier}
            fullest = Footprint(kinds, fullest.device)
        join = partial(joined, builds=counted.made_weights >= counted.metrics["model_memory"] > 0)
        work = replace(reduce(join, (part.work for part in parts)), memory=fullest.kinds)
        self.counted[:] = [replace(largest, metrics=totals, work=work, footprint=fullest)]


class _Loop(Schedule):
    """Once an optimizer has stepped, a sample runs from one of its steps to the next."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._tools, self._trains = scope.tools, scope.plan.trains
        #: The samples that give the counts, and those wanted in all.
        self._wanted, self._in_all = _SAMPLES, 0
        self._at_boundary, self._cycles = True, False
        #: Optimizer steps and backward passes: so far, and in the second step.
        self._trained, self._usual = (0, 0), (0, 0)
        self._updates = self._tools.optimizers.steps - self._trains
        self._backwards = self._tools.graphs.backward_calls
        # A limit on denormals covers activations, which may underflow late.
        self._rescans = self._tools.settings.limit("denormals", scope.name) is not None

    def _has_enough(self) -> bool:
        taken = len(self.counted) + len(self.later)
        return len(self.counted) >= self._wanted and taken >= self._in_all

    @property
    def is_done(self) -> bool:
        # A loop that runs backward may yet turn out to accumulate for an optimizer.
        known = self._trains or self._tools.graphs.backward_calls == self._backwards
        return super().is_done and known and not self._rescans

    def _is_rescan(self, number: int) -> bool:
        return self._rescans and number >= _FIRST_RESCAN and number & (number - 1) == 0

    def wants(self, step: Step) -> bool:
        due = not super().is_done or self._is_rescan(step.number)
        return due and self._at_boundary and step.number >= self._scope.plan.inspect_from

    def scans(self, step: Step) -> bool:
        return not self.counted or self._is_rescan(step.number)

    def after(self, step: Step, length: int) -> Literal["take", "go on", "drop"]:
        updates = self._tools.optimizers.steps
        stepped, self._updates = updates > self._updates, updates
        # What was sampled before a first, late update were parts of an accumulation cycle.
        accumulates = stepped and not self._trains and step.number > 1
        self._trains |= stepped
        self._at_boundary = stepped or not self._trains
        self._cycles |= accumulates or not self._at_boundary
        if step.number <= _WATCHED_STEPS and not self._cycles:
            self._notice_extra_training(step)
        if accumulates:
            del self.counted[:], self.later[:]
            self.tries, self._in_all, self._wanted = 0, 0, 2 if step.number <= 4 else 1
        if accumulates or step.spent.compile_s or length > _LONGEST_CYCLE:
            return "drop"
        return "take" if self._at_boundary else "go on"

    def take(self, counted: Counted, step: Step, length: int) -> None:
        if counted.skipped or self._has_enough():
            return
        if len(self.counted) >= self._wanted:
            self.later.append(counted)
            return
        self.counted.append(counted)
        # A third sample only serves to choose between two that differ.
        first = self.counted[0]
        same = (counted.metrics, counted.inputs) == (first.metrics, first.inputs)
        if len(self.counted) == 2 and same and not self._may_agree_by_luck():
            self._wanted = 2
        elif counted.steered and length == 1:
            self._wanted = _STEERED_SAMPLES
        inputs = [each.inputs for each in self.counted]
        lengthens = unevenness.lengthening(inputs, _SAMPLES)
        if len(inputs) >= _SAMPLES and (is_uneven(self.counted) or lengthens):
            self._in_all = max(self._in_all, _STEERED_SAMPLES)

    def _may_agree_by_luck(self) -> bool:
        """Dropout moves a loss no more than other data does, which two samples have to allow for.

        A baseline that has seen other steps than these is compared with as many.
        """
        if not self.counted[-1].steered:
            return False
        works = (each.work for each in self._tools.stored(self._scope.name) if each.work)
        saw_more = any(len(work.inputs) > 1 or work.steps or work.varies for work in works)
        return saw_more or not all(each.only_dropout for each in self.counted)

    def _notice_extra_training(self, step: Step) -> None:
        """A second model that trains only every few steps may be in none of the samples."""
        now, before = (self._updates, self._tools.graphs.backward_calls), self._trained
        self._trained, own = now, (now[0] - before[0], now[1] - before[1])
        if step.number == 2:
            self._usual = own
        elif step.number > 2 and own != self._usual and self._in_all <= _STEERED_SAMPLES:
            self._in_all = max(len(self.counted), 1) + _STEERED_SAMPLES

    def new_pass(self) -> None:
        """It begins a new cycle, and what optimizers did since the last is another loop's work."""
        self._at_boundary = True
        if not self._scope.plan.found_late:
            self._backwards = self._tools.graphs.backward_calls
            self._updates = self._tools.optimizers.steps
            self._trained = self._updates, self._backwards


def schedule_for(scope: Scope) -> Schedule:
    kinds = {"stretches": _Stretches, "found calls": _FoundCalls, "loop": _Loop}
    return kinds.get(scope.plan.steps, Schedule)(scope)
