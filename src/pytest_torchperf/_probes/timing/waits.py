"""The time that a loop spends waiting for its batches."""

from __future__ import annotations

from ..._measure.account import Account, note
from ..._measure.meter import Meter
from ..._model.units import percent, seconds
from .hotspots import hotspots

#: Restarting workers earns a note once it takes this share of the loop, and this long each time.
_RESTART_SHARE = 0.1
_RESTART_S = 0.05


class Waits:
    def __init__(self) -> None:
        #: Waiting, and all time, in the steady steps; and in the others, in case none is steady.
        self._totals = {True: [0.0, 0.0], False: [0.0, 0.0]}
        self._restart_s, self._restarts = 0.0, 0

    def add(self, wait_s: float, step_s: float, *, steady: bool) -> None:
        totals = self._totals[steady]
        totals[0] += wait_s
        totals[1] += step_s

    def restarted(self, seconds: float) -> None:
        """The loader's workers were started again."""
        self._restart_s += seconds
        self._restarts += 1

    def settle(self, meter: Meter, account: Account, *, steps: int, in_workers: bool) -> None:
        record = account.record
        waited_s, of_s = self._totals[bool(self._totals[True][1])]
        if of_s:
            record.metrics["data_wait"] = min(1.0, waited_s / of_s)
            if in_workers:
                causes = ["The loader's workers do not keep up."]
                cure = "Fix: raise num_workers, or do less for each sample."
            else:
                causes = hotspots(account.profile.seconds.get("wait"), waited_s)
                cure = "Fix: load in workers (num_workers), or prepare the data beforehand."
            record.causes["data_wait"] = [*causes, cure]
        if not self._restarts:
            return
        each_s = self._restart_s / self._restarts
        share = self._restart_s / (self._restart_s + steps * record.metrics.get("time", 0.0))
        if share > _RESTART_SHARE and each_s > _RESTART_S:
            headline = "the loader's workers are started again for each epoch"
            cost = f"That takes {seconds(each_s)} each time, {percent(share)} of the loop."
            note(meter, record, "data_wait", headline, cost, "Fix: persistent_workers=True.")
