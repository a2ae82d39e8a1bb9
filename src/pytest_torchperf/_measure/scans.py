"""Scans for denormals, and follows them through a loop: they appear late."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from torch import nn

from .._checks.denormals import NOTABLE_SHARE
from .._model.evidence import DenormalCount
from .._model.record import Record
from .._probes import models
from .._probes.clock import Clock
from .._probes.denormals import census
from .._probes.operators.values import Values
from .meter import Meter

_TIME_SHARE = 0.002
#: However large the model, no gap between scans is over this part of the steps so far.
_SPARSEST = 4
#: Weights seldom decay to denormals in fewer steps.
_EARLIEST = 48


def report(record: Record, found: Iterable[DenormalCount | None]) -> None:
    """Each census replaces the record's earlier one of the same group."""
    groups = {each.group: each for each in (*record.denormals, *found) if each is not None}
    if not groups:
        return
    record.denormals = list(groups.values())
    record.metrics["denormals"] = max(each.share for each in record.denormals)
    for each in record.denormals:
        record.details.denormals[each.group] = {name: n / total for name, n, total in each.places}
    notable = [each.places[0][0] for each in record.denormals if each.share > NOTABLE_SHARE]
    record.culprits["denormals"] = next(iter(notable), "")


def scan_weights(
    meter: Meter, used: Iterable[nn.Module], values: Values | None = None, *, rough: bool = False
) -> DenormalCount | None:
    """The weights of the models that these modules are part of."""
    used = list(used)
    wanted = {id(module) for module in used}
    known = models.roots([*used, *meter.models.alive()])
    owners = [model for model in known if any(id(part) in wanted for part in model.modules())]
    meter.scanned.update(map(id, owners))
    return census.of_weights(owners, values, rough=rough)


class Scans:
    """The denormals of one loop."""

    def __init__(self, meter: Meter, record: Record) -> None:
        self._meter, self._record = meter, record
        self.used = models.Models()
        self._first_update = self._updates = meter.optimizers.steps
        self._clean_at: dict[str, int] = {}
        self._dirty_at: dict[str, int] = {}
        self._last_step, self._next_s = 0, 0.0
        self._routine, self._state_is_stale = 0, False

    def trained_from(self, updates: int) -> None:
        self._first_update = self._updates = updates

    def begin_pass(self) -> None:
        self._updates = self._meter.optimizers.steps

    def step(self, number: int) -> None:
        overdue = number >= _EARLIEST and (number - self._last_step) * _SPARSEST >= number
        if overdue or (self._last_step and Clock.now() >= self._next_s):
            self._routine += 1
            self.refresh(number, state=self._routine % 3 == 0)

    def refresh(self, number: int, *, state: bool = True) -> None:
        """Scan again if an optimizer has changed the weights."""
        if self._meter.optimizers.steps > self._updates or (state and self._state_is_stale):
            self.scan(number, state=state)

    def scan(self, number: int, values: Values | None = None, *, state: bool = True) -> None:
        """Without `state` it is quick: it leaves out the optimizers', and samples the weights."""
        meter, started = self._meter, Clock.now()
        if not meter.pacer.inspects:
            return
        self._updates = meter.optimizers.steps
        optimizers = meter.optimizers.since(self._first_update)
        owners = self.used.roots()
        weights = scan_weights(meter, owners, values, rough=not state)
        if not state and weights is not None and weights.places:
            weights = scan_weights(meter, owners)
        if weights is None:
            weights = census.of_trained(optimizers)
        self._state_is_stale = not state
        moments = census.of_optimizers(optimizers, owners) if state else None
        dated = []
        for each in filter(None, (weights, moments)):
            if each.share <= NOTABLE_SHARE:
                self._clean_at[each.group] = number
                self._dirty_at.pop(each.group, None)
            elif each.group in self._clean_at:
                when = (self._clean_at[each.group], self._dirty_at.setdefault(each.group, number))
                each = replace(
                    each, appeared=when, reason=census.likely_reason(each.group, optimizers)
                )
            dated.append(each)
        report(self._record, dated)
        self._last_step, self._next_s = number, started + (Clock.now() - started) / _TIME_SHARE
