"""`data_wait`: the time that a loop spends waiting for its batches."""

from __future__ import annotations

from ..._model.evidence import Waiting
from ..._model.observation import Evidence
from ..probe import Probe, Scope, Step
from .hotspots import hotspots


class WaitProbe(Probe):
    doing = "timing the wait for batches"

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        #: Waiting, and all time, in the steady steps; and in the others, in case none is steady.
        self._totals = {True: [0.0, 0.0], False: [0.0, 0.0]}

    def step(self, step: Step) -> None:
        if step.whole and step.wait_s:
            totals = self._totals[step.steady]
            totals[0] += step.wait_s
            totals[1] += step.spent.net_s

    def finish(self) -> Evidence:
        scope = self.scope
        waited_s, of_s = self._totals[bool(self._totals[True][1])]
        if not of_s and not scope.restarts:
            return Evidence()
        return Evidence(
            {"data_wait": min(1.0, waited_s / of_s)} if of_s else {},
            hotspots={"data_wait": hotspots(scope.profile.seconds.get("wait"), waited_s)},
            waiting=Waiting(scope.steps, scope.workers_ram > 0, tuple(scope.restarts)),
        )
