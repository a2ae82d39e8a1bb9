"""Really runs one size, as a short `forward`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from ..._model.sweeps import Size, SizeOutcome
from ..._probes.operators.storages import storage_of
from ..._probes.timing.times import Steady
from ..._probes.torch_private import tree
from .. import plans
from ..caller import Arguments, Caller, spread
from ..forward import SLOW_CALL_S, SLOW_SAMPLES, Forward
from ..recorder import Recorder
from ..recording import Recording
from ..timed import Timed
from .faults import explain
from .rows import by_device

__tracebackhide__ = True
#: A size is timed for this long, within these numbers of calls.
_ROUND_S = 0.1
_CALLS = (7, 200)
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
        return spread(self.make_input(size.given))

    def prepared(self, arguments: Arguments) -> Arguments:
        return spread(self.setup(), *arguments) if self.setup else arguments

    def call(self, size: Size) -> None:
        args, kwargs = self.prepared(self.arguments(size))
        self.fn(*args, **kwargs)


def _tensors(arguments: Arguments) -> list[Tensor]:
    leaves = tree.now("leaves", lambda _: [])((arguments[0], dict(arguments[1])))
    return [each for each in leaves if isinstance(each, Tensor)]


def with_input(outcome: SizeOutcome, arguments: Arguments) -> SizeOutcome:
    tensors, total = _tensors(arguments), Counter[str]()
    for tensor in tensors:
        storage = storage_of(tensor)
        total[str(tensor.device)] += 0 if storage is None else storage.nbytes()
    lengths = tuple(n for each in tensors if not each.is_nested for n in each.shape)
    return replace(outcome, input_bytes=dict(total), input_lengths=lengths)


class _SizeRun(Forward):
    """A short `forward`. Another version of the code is compared at one size, the largest."""

    def __init__(
        self, recording: Recording, caller: Caller, job: Job, name: str, sweep: str, *, last: bool
    ) -> None:
        self.recorder = Recorder(recording.tools, plans.one_size(job.calls), name)
        scope = self.recorder.scope
        scope.plan = replace(scope.plan, profiled=last and scope.plan.profiled)
        super().__init__(recording, self.recorder, caller, job.calls)
        self.parts, self._is_last = [Timed(self.recorder, sweep)], last

    def turn(self, *, first: bool) -> bool | None:
        return super().turn(first=first) if self._is_last else None

    def goes_on(self, steady: Steady, done: int, elapsed_s: float) -> bool:
        rounds = _ROUNDS_IF_OVER if self.parts[0].excess(steady) > 1 else 1
        slow = done >= SLOW_SAMPLES and steady.total_s > SLOW_CALL_S * rounds
        if slow or done >= _CALLS[1] * rounds:
            return False
        return done < _CALLS[0] * rounds or steady.total_s < _ROUND_S * rounds


def run_size(recording: Recording, job: Job, size: Size, sweep: str, *, last: bool) -> SizeOutcome:
    tools = recording.tools
    try:
        arguments = job.arguments(size)
    except Exception as error:
        return SizeOutcome(size, fault=explain(error, tools.models.alive(), in_input=True))
    outcome = SizeOutcome(size)
    outcome = tools.errors.guard("weighing the input", with_input, outcome, arguments) or outcome
    caller = Caller(tools, job.fn, *arguments, job.setup)
    run = _SizeRun(recording, caller, job, f"{sweep}[{size}]", sweep, last=last)
    run.recorder.scope.items = next((t.size(0) for t in _tensors(arguments) if t.dim()), 1)
    try:
        run.run()
    except Exception as error:
        return replace(outcome, fault=explain(error, tools.models.alive()))
    seen = run.recorder.finish()
    metrics = seen.metrics | by_device(seen.peaks, seen.copies)
    return replace(
        outcome,
        metrics=metrics,
        peaks=seen.peaks,
        work=seen.work,
        seen=seen,
        footprint=seen.footprint,
    )
