"""The steps of one loop. Whoever drives it calls its methods inside `with meter.clock`."""

from __future__ import annotations

import math
import random
from dataclasses import replace

from .._model.record import Record
from .._probes.clock import Lap, Mark, lap
from .._probes.system import machine_load
from .._probes.timing.times import Times
from .._probes.timing.waits import Waits
from . import counts, repeated
from .account import Account
from .leaks import Leaks
from .meter import Meter
from .scans import Scans
from .schedule import Schedule

#: Timing a step costs some 0.2 ms and a wait for the devices. So after this many, about one step
#: is timed in each such stretch, at uneven gaps, and the steps between are only counted.
_DENSE_STEPS = 10
_STRETCH_S = 0.08
_LONGEST_GAP = 24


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
        self._wait_s = self._first_wait_s = 0.0
        self.waits = Waits()
        #: Whether the step under way is timed, and how many from here are not.
        self.timed, self._gap, self._untimed = True, 0, 0
        self._gaps = random.Random(0)
        exact = meter.pacer.paired or meter.settings.limits_any("time", "data_wait", "warmup")
        self._dense_steps = math.inf if exact else _DENSE_STEPS
        self._usage = dict.fromkeys(("first", "warm", "last"), machine_load.usage())
        meter.unfinished.append(self)

    def begin_pass(self, start: Mark | None = None, *, new: bool = True) -> None:
        """`start` is when its first step began, if that has already happened."""
        if not self.running:
            self.running = True
            self.account.open()
        self.timed, self._gap = True, 0
        if new:
            self.leaks.sampler.begin_pass()
        if start is None:
            self.schedule.begin_pass()
            self.scans.begin_pass()
            self._begin_step(None)
        else:
            self._start = start

    def began_at(self, usage: machine_load.Usage) -> None:
        """The last reading from before a first step that had already happened."""
        self._usage["first"] = usage

    def _begin_step(self, last_s: float | None) -> None:
        if self.paced:
            self._meter.pacer.turn(self.record.name, last_s)
        self.schedule.before_step(self.steps + 1)
        self._whole, self._wait_s, self._first_wait_s = True, 0.0, 0.0
        self.account.profile.part = "step"
        self._start = self._meter.clock.mark()

    def fetching(self) -> None:
        self.account.profile.part = "wait" if self.steps else None

    def fetched(self, spent: Lap, *, first: bool) -> None:
        """A pass's first batch includes setting up, so it is kept out of the step."""
        self.account.profile.part = "step"
        if first:
            self._first_wait_s += spent.net_s
        else:
            self._wait_s += spent.net_s

    def interrupt(self, *, foreign: bool) -> None:
        """The step holds other work. `foreign` work would also spoil its counts."""
        self._whole, self._gap = False, 0
        self._meter.sampler.relaxed = False
        if foreign:
            self.schedule.abort()

    def end_step(self, *, last: bool = False, work_began: Mark | None = None) -> None:
        """`work_began` is the start of the part of the step that can be warming up."""
        if self._start is None:
            return
        self.steps += 1
        last_s = self._time_step(self._start, work_began) if self.timed else None
        self._untimed += not self.timed
        self.leaks.step()
        self.scans.step(self.steps)
        if self.steps & (self.steps - 1) == 0:
            self.leaks.checkpoint(4)
            if self.steps < 8 or self.steps.bit_length() % 2:
                self._read_machine()
        if self._gap and not last:
            self.timed, self._gap = False, self._gap - 1
            return
        self._book_untimed()
        self._start = None
        if not last:
            self._begin_step(last_s)

    def _time_step(self, start: Mark, work_began: Mark | None) -> float | None:
        """Returns its seconds if it was steady."""
        now = self._start = self._meter.mark()
        spent = self.account.add(start, now)
        spent = spent._replace(net_s=max(0.0, spent.net_s - self._first_wait_s))
        work_s = lap(work_began, now).net_s if work_began else None
        steady = self._times.add(self.steps, spent, whole=self._whole, work_s=work_s)
        if self._whole and self._wait_s:
            self.waits.add(self._wait_s, spent.net_s, steady=steady)
        self._file_stacks("early" if self.steps <= 3 else "steady" if steady else None)
        self.schedule.after_step(self.steps, compiled=bool(spent.compile_s))
        self.account.yardstick.read()
        if steady and self.steps >= self._dense_steps and self.schedule.is_done:
            usual = min(_LONGEST_GAP, _STRETCH_S / max(spent.net_s, 1e-6))
            self._meter.sampler.relaxed = True
            self._gap = int(usual * self._gaps.uniform(0.5, 1.5))
        return spent.net_s if steady else None

    def _book_untimed(self) -> None:
        if not self.timed and self._start is not None:
            spent = self.account.add(self._start, self._meter.mark())
            self._times.add_untimed(spent.net_s, self._untimed)
        self.timed, self._untimed = True, 0

    def _file_stacks(self, part: str | None) -> None:
        table = self.account.profile.seconds.pop("step", None)
        if table and part:
            self.account.profile.merge(part, table)

    def _read_machine(self) -> None:
        self._usage["last"] = machine_load.usage()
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
        if checkpoint:
            self._book_untimed()
        self.running, self._start = False, None
        self._meter.sampler.relaxed = False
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
        if (timing := self.record.timing) is not None:
            self.record.timing = replace(timing, span_s=self.steps * timing.mean_s)
        if self.warms_up:
            repeated.settle_warmup(meter, account, self._times, (usage["first"], usage["warm"]))
        counts.apply(meter, self.record, self.schedule.counted, self.schedule.later)
        in_workers = self.leaks.sampler.workers_peak > 0
        self.waits.settle(meter, account, steps=self.steps, in_workers=in_workers)
        self.leaks.settle(ended=ended)

    def finish(self) -> None:
        self.end_pass(checkpoint=False)
        self.scans.refresh(self.steps)
        self.settle(ended=True)
        repeated.advise(self._meter, self.record)
