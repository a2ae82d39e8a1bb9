"""The steps of one loop. Whoever drives it calls its methods inside `with meter.ledger`."""

from __future__ import annotations

from .._causes.hotspots import hotspots
from .._model.record import Record
from .._model.units import percent, seconds
from .._probes import scheduler
from .._probes.clock import Lap, Mark, lap
from . import counts, repeated
from .account import Account, note
from .leaks import Leaks
from .meter import Meter
from .scans import Scans
from .schedule import Schedule
from .times import Times

#: Restarting workers earns a note once it takes this share of the loop, and this long each time.
_RESTART_SHARE = 0.1
_RESTART_S = 0.05


class Loop:
    def __init__(
        self, meter: Meter, record: Record, *, inspect_from: int | None = 2, warms_up: bool = True
    ) -> None:
        """`inspect_from` is the first step to inspect. Steps are counted from 1."""
        self._meter, self.record = meter, record
        self.account = Account(meter, record)
        self.steps = 0
        self.account.profile.status = lambda: f"at step {self.steps + 1}"
        self.leaks, self.scans = Leaks(meter, record), Scans(meter, record)
        self.schedule = Schedule(meter, record, self.scans, inspect_from)
        self.leaks.counted = self.schedule.counted
        self.running = False
        #: Whether its steps take turns with another process's.
        self.paced = True
        self.warms_up = warms_up
        self._times = Times(early_calls=3 if warms_up else 1)
        self._start: Mark | None = None
        self._whole = True
        self._wait_s = self._first_wait_s = self._waited_s = self._waited_of_s = 0.0
        self._restarts = (0.0, 0)
        self._usage = dict.fromkeys(("first", "warm", "last"), scheduler.usage())
        meter.unfinished.append(self)

    def begin_pass(self, start: Mark | None = None, *, new: bool = True) -> None:
        """`start` is when its first step began, if that has already happened."""
        if not self.running:
            self.running = True
            self.account.open()
        if new:
            self.leaks.sampler.begin_pass()
        if start is None:
            self.schedule.begin_pass()
            self.scans.begin_pass()
            self._begin_step(None)
        else:
            self._start = start

    def began_at(self, usage: scheduler.Usage) -> None:
        """The last reading from before a first step that had already happened."""
        self._usage["first"] = usage

    def _begin_step(self, last_s: float | None) -> None:
        if self.paced:
            self._meter.pacer.turn(self.record.name, last_s)
        self.schedule.before_step(self.steps + 1)
        self._whole, self._wait_s, self._first_wait_s = True, 0.0, 0.0
        self.account.profile.part = "step"
        self._start = self._meter.ledger.mark()

    def fetching(self) -> None:
        self.account.profile.part = "wait" if self.steps else None

    def fetched(self, spent: Lap, *, first: bool) -> None:
        """A pass's first batch includes setting up, so it is kept out of the step."""
        self.account.profile.part = "step"
        if first:
            self._first_wait_s += spent.net_s
        else:
            self._wait_s += spent.net_s

    def restarted(self, seconds: float) -> None:
        """The loader's workers were started again."""
        self._restarts = (self._restarts[0] + seconds, self._restarts[1] + 1)

    def interrupt(self, *, foreign: bool) -> None:
        """The step holds other work. `foreign` work would also spoil its counts."""
        self._whole = False
        if foreign:
            self.schedule.abort()

    def end_step(self, *, last: bool = False, work_began: Mark | None = None) -> None:
        """`work_began` is the start of the part of the step that can be warming up."""
        if self._start is None:
            return
        self.steps += 1
        now = self._meter.mark()
        spent = self.account.add(self._start, now)
        spent = spent._replace(net_s=max(0.0, spent.net_s - self._first_wait_s))
        work_s = lap(work_began, now).net_s if work_began else None
        steady = self._times.add(self.steps, spent, whole=self._whole, work_s=work_s)
        if self._whole and self._wait_s and (steady or not self._times.steady.count):
            if steady and self._times.steady.count == 1:
                self._waited_s = self._waited_of_s = 0.0
            self._waited_s += self._wait_s
            self._waited_of_s += spent.net_s
        self._file_stacks("early" if self.steps <= 2 else "steady" if steady else None)
        self.schedule.after_step(self.steps, compiled=bool(spent.compile_s))
        self.account.yardstick.read()
        self.leaks.step()
        self.scans.step(self.steps)
        if self.steps & (self.steps - 1) == 0:
            self._read_machine()
            self.leaks.checkpoint(4)
        self._start = None
        if not last:
            self._begin_step(spent.net_s if steady else None)

    def _file_stacks(self, part: str | None) -> None:
        table = self.account.profile.seconds.pop("step", None)
        if table and part:
            self.account.profile.merge(part, table)

    def _read_machine(self) -> None:
        self._usage["last"] = scheduler.usage()
        if self.steps <= 4:
            self._usage["warm"] = self._usage["last"]
        self.account.read_peak()

    def checkpoint(self) -> None:
        """A pass has ended, and what it used may be about to go."""
        self.scans.refresh(self.steps)
        self.leaks.checkpoint(1.3)

    def end_pass(self, *, checkpoint: bool = True) -> None:
        """The step under way, if any, is not counted."""
        if not self.running:
            return
        self.running, self._start = False, None
        try:
            self.schedule.end_pass()
            if checkpoint:
                self._read_machine()
                self.checkpoint()
        finally:
            self.account.close()

    def cut_short(self) -> None:
        """The loop was left in the middle of a step, which still counts towards its length."""
        if self._start is not None:
            self.interrupt(foreign=self.steps > 0)
            self.end_step(last=True)
        self.end_pass()

    def discard(self) -> None:
        self.schedule.abort()
        self.end_pass(checkpoint=False)
        self._meter.drop(self.record)
        self._meter.steps -= self.steps
        if self in self._meter.unfinished:
            self._meter.unfinished.remove(self)

    def settle(self, *, ended: bool = False) -> None:
        meter, account, usage = self._meter, self.account, self._usage
        meter.workers_ram = max(meter.workers_ram, self.leaks.sampler.workers_peak)
        account.settle(self.leaks.sampler.workers_peak)
        later = usage["warm"] if usage["last"] is not usage["warm"] else usage["first"]
        steady = (later, usage["last"])
        repeated.settle_time(meter, account, self._times, steady)
        if self.warms_up:
            repeated.settle_warmup(account, self._times, (usage["first"], usage["warm"]))
        counts.apply(meter, self.record, self.schedule.counted)
        self._settle_waits()
        self.leaks.settle(ended=ended)

    def _settle_waits(self) -> None:
        record = self.record
        if self._waited_of_s:
            record.metrics["data_wait"] = min(1.0, self._waited_s / self._waited_of_s)
            in_workers = self.leaks.sampler.workers_peak > 0
            record.causes["data_wait"] = (
                [
                    "The loader's workers do not keep up.",
                    "Fix: raise num_workers, or do less per sample.",
                ]
                if in_workers
                else [
                    *hotspots(self.account.profile.seconds.get("wait"), self._waited_s),
                    "Fix: load in workers (num_workers), or prepare the data beforehand.",
                ]
            )
        restart_s, restarts = self._restarts
        share = restart_s / (restart_s + self._times.steady.total_s or 1)
        if restarts and share > _RESTART_SHARE and restart_s / restarts > _RESTART_S:
            each = seconds(restart_s / restarts)
            cost = f"That takes {each} each time, {percent(share)} of the loop."
            headline = "the loader's workers are started again for each epoch"
            note(self._meter, record, "data_wait", headline, cost, "Fix: persistent_workers=True.")

    def finish(self) -> None:
        self.end_pass(checkpoint=False)
        self.scans.refresh(self.steps)
        self.settle(ended=True)
        repeated.advise(self._meter, self.record)
