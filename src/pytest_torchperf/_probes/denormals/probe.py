"""`denormals`: scans with each inspection, and follows them through a loop: they appear late."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from torch import nn

from ..._checks.denormals import NOTABLE_SHARE
from ..._model.evidence import DenormalCount
from ..._model.observation import Evidence
from .. import models
from ..clock import Clock
from ..instruments import Instruments
from ..probe import Probe, Scope, Step
from . import census

_TIME_SHARE = 0.002
#: However large the model, no gap between scans is over this part of the steps so far.
_SPARSEST = 3
#: Weights seldom decay to denormals in fewer steps.
_EARLIEST = 48
#: A pass ends with a scan once the loop is this many times as long as at the last such scan.
_PASS_SPACING = 2.5


def as_evidence(found: Iterable[DenormalCount | None]) -> Evidence:
    counts = tuple(filter(None, found))
    share = {"denormals": max(each.share for each in counts)} if counts else {}
    return Evidence(share, denormals=counts)


def scan_weights(
    tools: Instruments,
    used: list[nn.Module],
    values: census.Values | None = None,
    *,
    rough: bool = False,
) -> DenormalCount | None:
    """The weights of the models that these modules are part of."""
    owners = models.holding(used, tools.models.alive())
    for owner in owners:
        tools.mark_scanned(owner)
    return census.of_weights(owners, values, rough=rough)


class DenormalProbe(Probe):
    doing = "scanning for denormals"
    every_step = True

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._tools, self._steps = scope.tools, scope.plan.steps
        self._first_update = self._updates = self._tools.optimizers.steps - scope.plan.trains
        self._loads = self._tools.loads
        self._found: dict[str, DenormalCount] = {}
        self._clean_at: dict[str, int] = {}
        self._dirty_at: dict[str, int] = {}
        self._last_step, self._next_s = 0, 0.0
        self._routine, self._state_is_stale = 0, False
        self._pass_scanned, self._limited = 0, self._tools.settings.limits_any("denormals")

    def begin_pass(self) -> None:
        if not self.scope.plan.found_late:
            self._updates = self._tools.optimizers.steps

    def step(self, step: Step) -> None:
        if step.values is not None:
            if step.counted is not None and step.counted.activations is not None:
                self._found["activations"] = step.counted.activations
            self._scan(step.values, state=self._steps in ("loop", "calls"))
        elif self._steps == "loop":
            if self._is_due(step.number):
                self._routine += 1
                self._refresh(state=self._routine % 3 == 0)
        elif self._steps == "found calls" and self._loads != self._tools.loads:
            # Of several checkpoints that one model has run with, the worst stands.
            self._loads, earlier = self._tools.loads, self._found.get("weights")
            found = scan_weights(self._tools, self.scope.models.roots())
            if found is not None and found.share > (earlier.share if earlier else 0.0):
                self._found["weights"] = found

    def _is_due(self, number: int) -> bool:
        overdue = number >= _EARLIEST and (number - self._last_step) * _SPARSEST >= number
        return overdue or bool(self._last_step and Clock.now() >= self._next_s)

    def end_pass(self) -> None:
        """The model may be about to go. Of many short passes, only some end with a scan."""
        steps = self.scope.steps
        due = steps >= _PASS_SPACING * self._pass_scanned or steps - self._pass_scanned >= _EARLIEST
        if self._steps == "loop" and (due or self.scope.ended or self._limited):
            self._pass_scanned = steps
            self._refresh(state=True)

    def _refresh(self, *, state: bool) -> None:
        """Scan again if an optimizer has changed the weights."""
        if self._tools.optimizers.steps > self._updates or (state and self._state_is_stale):
            self._scan(state=state, rough=not state)

    def _scan(
        self, values: census.Values | None = None, *, state: bool, rough: bool = False
    ) -> None:
        tools, started, number = self._tools, Clock.now(), self.scope.steps
        self._updates, self._state_is_stale = tools.optimizers.steps, not state
        optimizers, owners = tools.optimizers.since(self._first_update), self.scope.models.roots()
        weights = scan_weights(tools, owners, values, rough=rough)
        if rough and weights is not None and weights.places:
            weights = scan_weights(tools, owners)
        moments = census.of_optimizers(optimizers, owners) if state else None
        for each in filter(None, (weights or census.of_trained(optimizers), moments)):
            if each.share <= NOTABLE_SHARE:
                self._clean_at[each.group] = number
                self._dirty_at.pop(each.group, None)
            elif each.group in self._clean_at:
                when = (self._clean_at[each.group], self._dirty_at.setdefault(each.group, number))
                each = replace(each, appeared=when, decay=census.weight_decay(optimizers))
            self._found[each.group] = each
        self._last_step, self._next_s = number, started + (Clock.now() - started) / _TIME_SHARE

    def finish(self) -> Evidence:
        if self.scope.ended and self._steps == "rounds":
            self._scan(state=False)
        elif self.scope.ended:
            self.end_pass()
        first = ("activations", "weights") if self._steps == "loop" else ("weights", "activations")
        return as_evidence(self._found.get(group) for group in (*first, "optimizer state"))
