"""Really runs one size, as a short `forward`."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

from ..._model.pacing import Pacer
from ..._probes.operators.storages import storage_of
from ..caller import Arguments, spread
from ..forward import measure_forward
from ..meter import Meter
from .faults import explain
from .rows import Outcome, Size, by_device

#: A size is timed for this long, within these numbers of calls.
_ROUND_S = 0.1
_CALLS = (7, 200)
#: A size that has taken this long is timed only `_SLOW_CALLS` times.
_SLOW_S = 1.0
_SLOW_CALLS = 3
#: A time over its limit gets this many rounds in all, so that a passing disturbance is outvoted.
_ROUNDS_IF_OVER = 4


@dataclass(frozen=True)
class Job:
    """What the user gave to `sweep`."""

    fn: Callable[..., Any]
    make_input: Callable[[Any], object]
    setup: Callable[[], object] | None
    calls: int | None

    def arguments(self, size: Size) -> Arguments:
        __tracebackhide__ = True
        return spread(self.make_input(size.given))

    def prepared(self, arguments: Arguments) -> Arguments:
        __tracebackhide__ = True
        return spread(self.setup(), *arguments) if self.setup else arguments


def _tensors(arguments: Arguments) -> list[Tensor]:
    leaves = tree_leaves((arguments[0], dict(arguments[1])))
    return [each for each in leaves if isinstance(each, Tensor)]


def input_bytes(arguments: Arguments) -> dict[str, int]:
    total: Counter[str] = Counter()
    for tensor in _tensors(arguments):
        storage = storage_of(tensor)
        total[str(tensor.device)] += 0 if storage is None else storage.nbytes()
    return dict(total)


def input_lengths(arguments: Arguments) -> tuple[int, ...]:
    return tuple(n for each in _tensors(arguments) if not each.is_nested for n in each.shape)


class _Brief(Pacer):
    """Asks `forward` for steady times and counts only, and keeps its round short."""

    paired = True

    def __init__(self, meter: Meter, name: str, sweep: str, *, last: bool) -> None:
        self._outer, self._name, self._sweep, self._last = meter.pacer, name, sweep, last
        self.crowded, self.inspects = self._outer.crowded, self._outer.inspects
        self.profiled = last and self._outer.profiled
        self._limit = meter.settings.limit("time", sweep)
        self._times: list[float] = []
        self._turns = 0

    def section(self, name: str) -> AbstractContextManager[object]:
        return self._outer.section(name)

    def agree(self, name: str, wanted: bool) -> bool:
        return self._outer.agree(name, wanted)

    def turn(self, name: str, last_s: float | None) -> bool | None:
        if name != self._name:
            return self._outer.turn(name, last_s)
        # Another version of the code is compared at one size, the largest.
        if self._last and (told := self._outer.turn(self._sweep, last_s)) is not None:
            return told
        self._turns += 1
        self._times += [] if last_s is None else [last_s]
        over = self._limit and self._times and statistics.median(self._times) > self._limit.value
        rounds, done, spent_s = _ROUNDS_IF_OVER if over else 1, self._turns - 1, sum(self._times)
        if done >= _CALLS[1] * rounds or (done >= _SLOW_CALLS and spent_s > _SLOW_S * rounds):
            return False
        return done < _CALLS[0] * rounds or spent_s < _ROUND_S * rounds


def run_size(meter: Meter, job: Job, size: Size, sweep: str, *, last: bool) -> Outcome:
    __tracebackhide__ = True
    try:
        arguments = job.arguments(size)
    except Exception as error:
        return Outcome(size, fault=explain(error, meter.models.alive(), in_input=True))
    outcome = Outcome(
        size, input_bytes=input_bytes(arguments), input_lengths=input_lengths(arguments)
    )
    items = next((t.size(0) for t in _tensors(arguments) if t.dim()), 1)
    name, pacer = meter.free_name(f"{sweep}[{size}]"), meter.pacer
    meter.pacer = _Brief(meter, name, sweep, last=last)
    try:
        measure_forward(meter, job.fn, *arguments, name=name, setup=job.setup, calls=job.calls)
    except Exception as error:
        outcome.fault = explain(error, meter.models.alive())
    finally:
        meter.pacer = pacer
        record = next((each for each in meter.records if each.name == name), None)
        if record is not None:
            meter.drop(record)
    if record is not None and outcome.fault is None:
        outcome.record = record
        outcome.metrics = record.metrics | by_device(outcome.peaks, record.details.device_copies)
        if record.metrics.get("time"):
            outcome.metrics["throughput"] = items / record.metrics["time"]
    return outcome
