"""Memory and handles that rise from each of a test's loops to the next.

The loops count as passes of one long loop. Levels are read between them, when a loader's workers
are not running and the last loop's model may have gone.
"""

from __future__ import annotations

from dataclasses import replace

from .._model.evidence import Growth, Levels
from .._model.record import Record
from .following import Follower
from .meter import Meter

_LEAST_LOOPS = 3


class Succession(Follower):
    def __init__(self, meter: Meter) -> None:
        super().__init__(meter, Record("", "loops"))
        self._members: dict[int, Record] = {}

    @classmethod
    def of(cls, meter: Meter) -> Succession:
        for each in meter.unfinished:
            if isinstance(each, cls):
                return each
        # It is completed after the loops, whose own verdicts come first.
        meter.unfinished.insert(0, succession := cls(meter))
        return succession

    def step(self, record: Record | None = None) -> None:
        """`record` is the measurement that the step belongs to, if it has one."""
        self.sampler.count_step()
        if record is not None and id(record) not in self._members:
            self._members[id(record)] = record
            self._record.name = record.name

    def begin_loop(self) -> None:
        sampler = self.sampler
        if self._meter.pacer.paired or sampler.passes[-1:] == [sampler.steps]:
            return
        if sampler.steps:
            sampler.read_between()
            self.follow()
            self.checkpoint(1.3)
        sampler.begin_pass()

    def _levels(self, *, ended: bool) -> Levels:
        return replace(super()._levels(ended=ended), across=True)

    def _assess(self, levels: Levels) -> dict[str, Growth]:
        """Only the failures that no loop has by itself, of metrics that all of them judge."""
        if len(levels.passes) < _LEAST_LOOPS:
            return {}
        return {
            metric: growth
            for metric, growth in super()._assess(levels).items()
            if growth.verdict == "fail"
            and not any(self._settles(each, metric) for each in self._members.values())
        }

    def _settles(self, record: Record, metric: str) -> bool:
        """A loop that looked for a cause has failed, or has found the growth harmless."""
        return metric in record.culprits or self._meter.settings.is_off(metric, record.name)

    def finish(self) -> None:
        """The verdict goes to the last loop's measurement."""
        records = [each for each in self._meter.records if id(each) in self._members]
        if not records or len(self.sampler.passes) < _LEAST_LOOPS:
            return
        self._record = records[-1]
        # By now the test may have dropped what it kept, so this reading is a second resort.
        if not self._assess(self._levels(ended=True)):
            self.sampler.read_between(all_levels=True)
        self._write(self._levels(ended=True), ended=True)
