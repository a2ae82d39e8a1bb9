"""Calls that another tool makes and times. They are followed from between its rounds."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._checks.growth.rules import MIN_STEPS
from .._model.metrics import INSPECTED
from .._probes import models
from .._probes.clock import Mark
from .._probes.system import debuggers, machine_load
from .._probes.timing.stacks import Profile
from .._probes.timing.times import Times
from . import counts, repeated
from .account import Account
from .caller import Caller
from .leaks import Leaks
from .meter import Meter
from .scans import report, scan_weights

_EARLY_ROUNDS = 10
#: A reading of memory leaves the caches cold, which costs the next round some 20 us. One for this
#: much timed work keeps that under 1%.
_READ_EVERY_S = 0.005


@contextlib.contextmanager
def undisturbed(meter: Meter, name: str) -> Iterator[None]:
    """Nothing of ours samples stacks or walks autograd graphs, and the machine is this test's."""
    meter.sampler.stop()  # even at rest its thread wakes, and takes the GIL
    try:
        with meter.pacer.section(name), meter.unwatched():
            yield
    finally:
        # Opening a profile restarts the thread, which an enclosing phase or loop still needs.
        meter.sampler.open(idle := Profile(name), quiet=True)
        meter.sampler.close(idle)


class Rounds:
    def __init__(self, meter: Meter, name: str, *, warmup_rounds: int, iterations: int) -> None:
        self._meter, self._iterations = meter, iterations
        self.record = meter.record("forward", name)
        self._account = Account(meter, self.record)
        self._times = Times(_EARLY_ROUNDS, cold=max(1, warmup_rounds))
        self._leaks = Leaks(meter, self.record, calls=True)
        self._models = models.Models()
        self._rounds = self._readings = 0
        self._unread_s = 0.0
        self._usage = dict.fromkeys(("first", "warm"), machine_load.usage())
        self._account.open(section=False)

    def given(self, *values: object) -> None:
        """The function and its arguments, which lead to the weights."""
        for model in self._meter.errors.guard("finding the model", models.reachable, *values) or ():
            self._models.add(model)
            self._meter.models.add(model)

    def add(self, start: Mark, end: Mark, seconds: float) -> None:
        """One round, which lay between the marks and took `seconds` on the other tool's clock."""
        with self._meter.clock:
            self._rounds += 1
            spent = self._account.add(start, end)
            net_s = max(seconds - spent.startup_s - spent.compile_s, 0) / self._iterations
            self._times.add(self._rounds, spent._replace(net_s=net_s))
            if self._rounds <= self._times.cold:
                self._account.tracer = debuggers.active()  # the other tool pauses most of them
                self._usage["warm"] = machine_load.usage()
            self._leaks.sampler.steps += self._iterations
            self._unread_s += seconds
            if self._unread_s >= _READ_EVERY_S:
                self._unread_s, self._readings = 0.0, self._readings + 1
                self._leaks.sampler.steps -= 1  # `step` counts it again
                self._leaks.step()
                self._account.yardstick.read()

    @property
    def needs_inspection(self) -> bool:
        limits = (self._meter.settings.limit(metric, self.record.name) for metric in INSPECTED)
        return any(limits)

    def inspect(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> None:
        """Count the work of one more call."""
        __tracebackhide__ = True
        meter, caller = self._meter, Caller(self._meter, fn, args, kwargs)
        caller.inspect_next(scan=False)
        caller.call()
        tally = caller.take_tally()
        with meter.clock:
            counted = tally and meter.errors.guard(
                "counting operators", counts.count, meter, tally, caller.inputs
            )
            counts.apply(meter, self.record, [counted] if counted else [])

    def settle(self) -> None:
        meter, record, account = self._meter, self.record, self._account
        account.read_peak()
        account.close()
        account.settle()
        first, warm, last = self._usage["first"], self._usage["warm"], machine_load.usage()
        usage = (warm if self._times.steady.count else first, last)
        repeated.settle_time(meter, account, self._times, usage)
        if self._iterations == 1:
            repeated.settle_warmup(meter, account, self._times, (first, warm))
        if self._readings >= MIN_STEPS:
            self._leaks.settle(ended=True)
        report(record, [scan_weights(meter, self._models.roots())])
