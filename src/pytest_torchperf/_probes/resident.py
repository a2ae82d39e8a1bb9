"""`peak_ram`: the resident memory of the process and its workers, at its highest."""

from __future__ import annotations

from .._model.observation import Evidence
from .clock import Clock
from .probe import Probe, Scope, Step
from .system import host

#: In a watched test with no limit on it, a reading stands for this long.
_GAP_S = 0.05


class ResidentProbe(Probe):
    doing = "reading resident memory"

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._peak, self._next_s = 0, 0.0
        #: The process's own record, which is exact if this measurement is the one that raised it.
        self._high_water: int | None = None

    def _is_fresh(self) -> bool:
        settings = self.scope.tools.settings
        return settings.watched and Clock.now() < self._next_s and not self.scope.tools.sampler.keen

    def begin_pass(self) -> None:
        if self._is_fresh():
            return
        resident, self._high_water = host.resident_and_record()
        self._peak = max(self._peak, resident)

    def step(self, step: Step) -> None:
        if step.milestone:
            self.end_pass()

    def end_pass(self) -> None:
        if self._is_fresh():
            return
        self._next_s = Clock.now() + _GAP_S
        resident, record = host.resident_and_record()
        own = record if self._high_water not in (None, record) else 0
        self._peak = max(self._peak, self.scope.profile.peak_ram, resident, own)

    def finish(self) -> Evidence:
        scope, workers = self.scope, self.scope.workers_ram
        if scope.plan.steps == "stretches" and scope.tools.sampler.keen:
            workers = max(workers, sum(host.worker_memory(pid) or 0 for pid in host.worker_ids()))
        if scope.plan.kind == "test":
            workers = max([workers, *(loop.workers_ram for loop in scope.tools.succession.members)])
        return Evidence({"peak_ram": self._peak + workers} if self._peak else {})
