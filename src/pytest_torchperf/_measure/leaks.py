"""One loop's memory and handles, and its part in the run of the test's loops."""

from __future__ import annotations

from .._model.record import Record
from .following import Follower
from .meter import Meter
from .succession import Succession


class Leaks(Follower):
    def __init__(self, meter: Meter, record: Record, *, calls: bool = False) -> None:
        super().__init__(meter, record, calls=calls)
        meter.samplers.append(self.sampler)
        self._first_step = meter.steps
        self._succession = None if calls or record.kind == "epochs" else Succession.of(meter)
        # A watched loop is found only once it runs, so its watcher tells when it began.
        if self._succession is not None and record.kind == "batches":
            meter.errors.guard("reading memory between loops", self._succession.begin_loop)

    def step(self) -> None:
        self.sampler.step()
        self.other_steps = self._meter.steps - self._first_step - self.sampler.steps + 1
        self._meter.steps += 1
        self.follow()
        if self._succession is not None:
            self._succession.step(self._record)
