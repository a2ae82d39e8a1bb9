"""Outermost module calls in a watched test: one measurement for each model."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

from torch import nn

from ..._probes import dynamo, models
from ..._probes.clock import Mark
from ..._probes.operators.tally import Tally, grad_mode, signature, values_in
from ..._probes.system import machine_load
from ..._probes.timing.times import Times
from .. import counts, repeated
from ..account import Account
from ..meter import Meter
from ..scans import report, scan_weights
from .loops import Loops

_MOST_MODELS = 8
_MOST_SHAPES = 16
#: After this many calls only some are timed: each costs a wait for the devices.
_DENSE_CALLS = 20
_STRIDE = 3
_MOST_INSPECTIONS = 3


class _Calls:
    """The calls of one model. Those with the first call's shapes give its counts and warm-up."""

    def __init__(self, meter: Meter, module: nn.Module) -> None:
        self._meter = meter
        self.module = weakref.ref(module)
        self.record = meter.record("forward")
        self._account = Account(meter, self.record)
        self._by_shape: dict[str, tuple[Times, int]] = {}
        self._first_size = self._size = 0
        self._any_shape = Times(early_calls=1)
        self._counted: list[counts.Counted] = []
        self._calls = self._inspections = self._read_at = 0
        self._usage = [machine_load.usage()] * 3
        self._current: tuple[str, str, Mark, Tally | None] | None = None
        self.loads_seen = -1

    def enter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        meter = self._meter
        self._calls += 1
        if self._calls > _DENSE_CALLS and self._calls % _STRIDE:
            return
        inputs, self._size = signature(args, kwargs), values_in((args, kwargs))
        shape = f"{grad_mode()} {inputs}"
        if shape not in self._by_shape and len(self._by_shape) >= _MOST_SHAPES:
            shape = "other"
        like_first = next(iter(self._by_shape), shape) == shape
        self._by_shape.setdefault(shape, (Times(early_calls=3), 0))
        tally = None
        # The first call may be the only one; the second shows the steady work.
        due = self._inspections < 2 or (not self._counted and self._inspections < _MOST_INSPECTIONS)
        if like_first and due and meter.pacer.inspects:
            self._inspections += 1
            tally = meter.inspector.start(scan=self._inspections == 1)
        self._account.profile.part = "early" if self._calls <= 3 else "steady"
        meter.sampler.open(self._account.profile)
        self._current = (shape, inputs, meter.mark(), tally)

    def leave(self, module: nn.Module, raised: bool) -> None:
        if self._current is None:
            return
        meter, (shape, inputs, start, tally) = self._meter, self._current
        self._current = None
        try:
            spent = self._account.add(start, meter.mark())
        finally:
            meter.sampler.close(self._account.profile)
            if tally is not None:
                meter.inspector.stop(tally)
        if raised:
            return
        times, number = self._by_shape[shape]
        self._by_shape[shape] = (times, number + 1)
        times.add(number + 1, spent)
        # A later call on smaller inputs, as after a prompt, says nothing of the first.
        self._first_size = self._first_size or self._size
        if self._size >= self._first_size / 2:
            self._any_shape.add(self._calls, spent)
        if self._calls >= self._read_at:
            self._read_at = 2 if self._calls == 1 else 4 * self._calls
            self._account.yardstick.read()
            self._usage[2] = machine_load.usage()
            self._usage[1] = self._usage[2] if self._calls <= 2 else self._usage[1]
            self._account.read_peak(exact=False)
        if tally is not None:
            counted = counts.count(meter, tally, inputs)
            if counted is not None and not spent.compile_s:
                self._counted = [*self._counted[-1:], counted] if counted.steered else [counted]
            if tally.values is not None:
                weights = scan_weights(meter, [module], tally.values)
                report(self.record, [weights, counted.activations if counted else None])
                self.record.recorded_graph = any(w.requires_grad for w in module.parameters())

    def rescan(self, module: nn.Module) -> None:
        found = scan_weights(self._meter, [module])
        earlier = [each.share for each in self.record.denormals if each.group == "weights"]
        if found is not None and found.share > max(earlier, default=0.0):
            report(self.record, [found])

    def finish(self) -> None:
        meter, account, usage = self._meter, self._account, self._usage
        groups = [times for times, number in self._by_shape.values() if number]
        if not groups:
            meter.drop(self.record)
            return
        account.settle()
        span = (usage[0], usage[2])
        # Warm-up is reckoned against calls like the first; `time` is of the commonest kind.
        ragged = next(iter(self._by_shape.values()))[1] == 1 and self._any_shape.steady.count > 3
        like_first = self._any_shape if ragged else groups[0]
        repeated.settle_time(meter, account, like_first, span)
        repeated.settle_warmup(meter, account, like_first, (usage[0], usage[1]))
        commonest = max(groups, key=lambda times: times.steady.count)
        repeated.settle_time(meter, account, commonest, span)
        counts.apply(meter, self.record, self._counted)
        repeated.advise(meter, self.record)


def _has_weights(module: nn.Module) -> bool:
    return any(True for _ in module.parameters()) or any(True for _ in module.buffers())


class Forwards:
    def __init__(self, meter: Meter, loops: Loops) -> None:
        self._meter, self._loops = meter, loops
        self.called = models.Models()
        self.ran_weights = False
        self._measured: dict[int, _Calls] = {}
        self._weighty = models.Models()
        self._count = 0
        self._open: _Calls | None = None

    def install(self, taps: contextlib.ExitStack) -> None:
        calls = self._meter.calls
        taps.enter_context(calls.held())
        calls.top = self
        taps.callback(setattr, calls, "top", None)

    def _first_call(self, module: nn.Module) -> None:
        meter = self._meter
        meter.find_frame()
        meter.models.add(module)
        weighty = _has_weights(module)
        if weighty:
            self.ran_weights = True
            self._weighty.add(module)
        # Losses and metrics are modules too, but only count where nothing else has run.
        is_metric = type(module).__module__.startswith("torchmetrics")
        if not is_metric and (weighty or not self._count) and self._count < _MOST_MODELS:
            self._count += 1
            self._measured[id(module)] = calls = _Calls(meter, module)
            meter.unfinished.append(calls)
            calls.loads_seen = self._loops.loads

    def enter(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # Transforms in a Dataset, checkpoints run again by backward, and tracing are not calls.
        if self._loops.fetching or dynamo.in_backward() or dynamo.is_tracing():
            return
        if self.called.add(module):
            self._measured.pop(id(module), None)
            self._first_call(module)
        calls = self._open = self._measured.get(id(module))
        if calls is not None or module in self._weighty:
            self._loops.on_forward(module, (args, kwargs))
        if calls is not None:
            if calls.loads_seen != self._loops.loads:
                calls.loads_seen = self._loops.loads
                calls.rescan(module)
            calls.enter(args, kwargs)

    def leave(self, module: nn.Module, raised: bool) -> None:
        calls, self._open = self._open, None
        if calls is not None:
            calls.leave(module, raised)

    def end(self) -> None:
        self._measured.clear()
