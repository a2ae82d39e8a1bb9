"""Work that runs once: a construction, a load, a phase or a whole test."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator

from torch import nn

from .._model.metrics import INSPECTED
from .._model.record import Record
from .._model.units import seconds
from .._probes.clock import Lap, Mark, lap
from .._probes.denormals import census
from .._probes.operators.tally import Tally
from .._probes.system import host, machine_load
from .._probes.timing.hotspots import hotspots, initializing_s
from . import counts
from .account import Account, note
from .meter import Meter
from .scans import report, scan_weights

#: Random initialization earns a note from this long, and this share of the construction.
_NOTABLE_INIT_S = 0.1
_NOTABLE_INIT_SHARE = 0.3
_BRIEF_S = 0.002


class OneOff:
    """Runs in one or more stretches. Call its methods inside `with meter.clock`."""

    def __init__(self, meter: Meter, record: Record) -> None:
        self._meter, self.record = meter, record
        self.account = Account(meter, record)
        self.net_s = 0.0
        self._inspected_ops = 0
        self._tally: Tally | None = None
        self._counted: list[counts.Counted] = []
        self._usage: list[machine_load.Usage] = []

    def begin(self, *, section: bool = True) -> None:
        meter, kind = self._meter, self.record.kind
        self.account.open(section=section)
        self._usage = self._usage[:1] or [machine_load.usage()]
        name = self.record.name if section else kind
        scan = kind == "phase" and meter.settings.limits_any("denormals", kind=name)
        if (scan or meter.settings.limits_any(*INSPECTED, kind=name)) and self._tally is None:
            self._tally = meter.errors.guard("inspecting", meter.inspector.start, scan=scan)
        self.start = meter.mark()

    def so_far(self) -> float:
        with self._meter.clock:
            return lap(self.start, self._meter.mark()).net_s

    def end(self, at: Mark | None = None) -> Lap:
        """`at` is when the stretch ended, if that was earlier."""
        meter = self._meter
        try:
            spent = self.account.add(self.start, at or meter.mark())
            self.net_s += spent.net_s
            self._inspected_ops += spent.inspected_ops
            # A model of many layers comes in many stretches, each too short to move these.
            if len(self._usage) < 2 or spent.net_s > _BRIEF_S:
                self._usage[1:] = [machine_load.usage()]
                self.account.read_peak()
            return spent
        finally:
            self.account.close()
            if self._tally is not None:
                tally, self._tally = self._tally, None
                meter.inspector.stop(tally)
                meter.errors.guard("counting operators", self._take, tally)

    def _take(self, tally: Tally) -> None:
        counted = counts.count(self._meter, tally)
        self._counted = counts.joined([*self._counted, counted] if counted else [])
        if counted and tally.values is not None:
            weights = scan_weights(self._meter, tally.modules.values(), tally.values)
            report(self.record, [weights, counted.activations])

    def settle(self) -> None:
        meter, record, account = self._meter, self.record, self.account
        record.metrics["time"] = self.net_s
        workers = (
            [host.worker_memory(pid) or 0 for pid in host.worker_ids()]
            if meter.sampler.keen
            else []
        )
        account.settle(
            max(sum(workers), meter.workers_ram if record.kind in ("test", "phase") else 0)
        )
        usage = (self._usage[0], self._usage[1])
        record.timing = account.timing(usage, mean_s=self.net_s, inspected_ops=self._inspected_ops)
        record.early = account.timing(usage, mean_s=usage[1].wall_s - usage[0].wall_s)
        causes = hotspots(account.profile.seconds.get("all"), self.net_s)
        for metric in ("time", "read_time", "copy_time"):
            record.causes[metric] = causes
        counts.apply(meter, record, self._counted)

    def complete(self) -> None:
        self.end()
        self.settle()

    def note_overwritten(self) -> None:
        """A load has replaced the weights that this construction drew."""
        spent_s = min(initializing_s(self.account.profile.seconds.get("all", {})), self.net_s)
        if spent_s > max(_NOTABLE_INIT_S, _NOTABLE_INIT_SHARE * self.net_s):
            note(
                self._meter,
                self.record,
                "time",
                f"about {seconds(spent_s)} went on random initialization that a load overwrites",
                'Fix: build under torch.device("meta"), then load with assign=True.',
            )


@contextlib.contextmanager
def measured(meter: Meter, kind: str, name: str | None) -> Iterator[OneOff]:
    __tracebackhide__ = True
    with meter.clock:
        once = OneOff(meter, meter.record(kind, name))
        once.begin()
    try:
        yield once
    finally:
        with meter.clock:
            meter.errors.guard(f"measuring {kind}", once.complete)


class LateScan:
    """Scans a loaded model when the test ends, unless something that ran it has done so.

    Judging it at the load would fail a test that goes on to clean the weights.
    """

    def __init__(self, meter: Meter, record: Record, model: nn.Module) -> None:
        self._meter, self._record = meter, record
        self._model, self._key = weakref.ref(model), id(model)
        meter.scanned.discard(self._key)
        with meter.clock:  # in case the model is gone by the end
            self._at_first = meter.errors.guard("scanning weights", census.of_weights, [model])
        # Later loads are completed first, so the one that brought the weights gets the finding.
        position = meter.late_scans
        meter.late_scans += 1
        meter.unfinished.insert(position, self)

    def finish(self) -> None:
        if self._key not in self._meter.scanned:
            self._meter.scanned.add(self._key)
            model = self._model()
            report(self._record, [self._at_first if model is None else census.of_weights([model])])
