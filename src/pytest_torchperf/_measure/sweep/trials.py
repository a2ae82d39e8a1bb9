"""Calls that leave no mark on the user's objects: traced ones, and real ones that are undone."""

from __future__ import annotations

import contextlib
import inspect
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch.nn.modules.lazy import LazyModuleMixin

from ..._checks.sizes import disagreement
from ..._probes.operators.inspector import Inspector
from ..._probes.system import capacity
from .. import counts
from ..meter import Meter
from .faults import explain
from .rollback import Journal, training_objects
from .rows import Outcome, Size, by_device
from .running import Job, input_bytes, input_lengths

#: The part of free memory that trials may really take, for inputs or for copies of weights.
_SPARE = 8
#: Inputs from numpy are assumed to grow at least as a volume does until two sizes tell better.
_ASSUMED_POWER = 3
_CHECKED_SIZES = 3
_SCALARS_BYTES = 256
_PARALLEL = ("DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule", "DataParallel")


def extrapolate(points: Sequence[tuple[int, int]], extent: int, power: float) -> float:
    """Along the power law through the two largest points; `power` serves if there is only one."""
    *smaller, (last, value) = sorted(dict(points).items())
    if smaller and smaller[-1][1] > 0 and value > 0:
        power = math.log(value / smaller[-1][1]) / math.log(last / smaller[-1][0])
    return float(value * math.exp(min(100, power * math.log(max(1.0, extent / last)))))


def _draws(function: object) -> bool:
    """Whether it names an iterator, such as a loader's. What a trial took could not be put back."""
    try:
        named = inspect.getclosurevars(function)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False
    values = (*named.nonlocals.values(), *named.globals.values())
    return any(isinstance(each, Iterator) and not isinstance(each, io.IOBase) for each in values)


def cut_short(traced: Outcome, good: Sequence[Outcome]) -> str | None:
    """A slice past the end of real data is silently shorter, and would be traced as it is."""
    if not good or any(len(each.input_lengths) != len(traced.input_lengths) for each in good):
        return None
    for place, length in enumerate(traced.input_lengths):
        wanted = [
            value
            for axis, value in enumerate(traced.size.dims)
            if all(each.input_lengths[place] == each.size.dims[axis] for each in good)
        ]
        varies = len({each.input_lengths[place] for each in good}) > 1
        if varies and wanted and length < min(wanted):
            return f"make_input gave a length of {length} where {min(wanted)} was asked for"
    return None


class Trials:
    def __init__(self, meter: Meter, job: Job) -> None:
        self._meter, self._job = meter, job
        self._everything: list[object] | None = None
        self._journal: Journal | None = None
        self._has_values = self._has_run = False
        self._draws = any(map(_draws, (job.make_input, job.setup)))
        self._traced: dict[Size, Outcome] = {}
        #: Extent and bytes that were really allocated outside torch, in the traces so far.
        self._outside: list[tuple[int, int]] = []

    def moved_on(self) -> None:
        """Real calls are about to change the model, for good."""
        self._journal, self._has_values, self._traced = None, False, {}
        self._has_run = True

    def _all(self) -> list[object]:
        if self._everything is None:
            self._everything = training_objects()
        return self._everything

    @contextlib.contextmanager
    def _undone(self) -> Iterator[Journal]:
        meter, job = self._meter, self._job
        with meter.clock:
            if self._journal is None:
                self._journal = Journal([job.fn, job.make_input, job.setup, *self._all()])
        # A loop around the sweep must not take the trial's operators or steps for its own.
        listener, meter.optimizers.listener = meter.optimizers.listener, None
        meter.inspector.paused += 1
        try:
            yield self._journal
        finally:
            meter.inspector.paused -= 1
            meter.optimizers.listener = listener
            with meter.clock:
                self._journal.restore()

    def _refusal(self, size: Size) -> str | None:
        if self._draws:
            return "its input is drawn from an iterator, which tracing would use up"
        parts: list[object] = list(self._meter.models.parts())
        # Until a real call has shown which modules take part, any in the process may.
        for part in parts if self._has_run else self._all():
            if any(kind.__name__ in _PARALLEL for kind in type(part).__mro__):
                return "a data-parallel wrapper keeps state that tracing would spoil"
            if isinstance(part, LazyModuleMixin) and part.has_uninitialized_params():  # type: ignore[misc]
                return "it has lazy modules that have not run yet"
        if self._outside:
            needed = extrapolate(self._outside, size.extent, _ASSUMED_POWER)
            if self._outside[-1][1] > _SCALARS_BYTES and needed > capacity.of_host().free / _SPARE:
                return "its input is made outside torch, so it would really be allocated"
        return None

    def trace(self, size: Size) -> Outcome:
        if size not in self._traced:
            outcome = Outcome(size, predicted=True)
            try:
                outcome.doubt = self._refusal(size)
                if outcome.doubt is None:
                    self._trace(outcome)
            except Exception as error:
                outcome.doubt = f"fake tensors failed ({type(error).__name__}: {error})"[:200]
            self._traced[size] = outcome
        return self._traced[size]

    def _trace(self, outcome: Outcome) -> None:
        from . import fake_tensors

        meter, job, tally, in_input = self._meter, self._job, None, True
        inspector = Inspector(meter.listening, meter.calls)
        with (
            self._undone() as journal,
            contextlib.closing(inspector),
            fake_tensors.faking(journal.note_tensor, meter.thread) as shadows,
        ):
            try:
                with shadows:
                    args, kwargs = job.prepared(job.arguments(outcome.size))
                outcome.input_bytes, in_input = input_bytes((args, kwargs)), False
                outcome.input_lengths = input_lengths((args, kwargs))
                with inspector.inspecting(force=True) as tally, shadows:
                    job.fn(*args, **kwargs)
            except Exception as error:
                fault = explain(error, meter.models.alive(), in_input=in_input)
                outcome.doubt = fake_tensors.limitation(error)
                if outcome.doubt is None and fault.kind != "shape error" and not fault.deliberate:
                    outcome.doubt = f"tracing {'make_input ' * in_input}raised {fault.text}"
                if outcome.doubt is not None:
                    outcome.doubt += f". {fault.line}" if fault.line else ""
                elif shadows.failed:
                    name, shapes = shadows.failed
                    given = f"`{name}` was given {' '.join(map(str, shapes[:6]))}"
                    outcome.fault = replace(fault, operator=given)
                else:
                    outcome.fault = fault
        self._outside.append((outcome.size.extent, shadows.real_bytes))
        outcome.guessed = shadows.guesses > 0
        # A training step may log its loss. Any other value that work goes on from may steer it.
        if shadows.went_on and not shadows.trained:
            outcome.fault, outcome.doubt = None, "it reads a tensor's value"
        outcome.counted = counted = None if tally is None else counts.count(meter, tally)
        if counted is not None:
            outcome.metrics = counted.metrics | by_device(counted.peaks, counted.copies)
            outcome.metrics.pop("syncs")
            outcome.metrics["ops"] += shadows.guesses
        elif outcome.works:
            outcome.doubt = "its operators could not be counted"

    def distrust(self, ran: Sequence[Outcome]) -> str | None:
        """Why traces are not to be believed, going by sizes that really ran; smallest first."""
        good = [each for each in ran if each.record is not None]
        for real in [*good[:-_CHECKED_SIZES][:1], *good[-_CHECKED_SIZES:]]:
            traced = self.trace(real.size)
            if traced.doubt:
                return f"it cannot be traced: {traced.doubt}"
            if traced.fault:
                return f"tracing disagrees with size {real.size}, which ran: {traced.fault}"
            if "peak_memory" not in real.metrics:
                return f"size {real.size} could not be inspected, to check the tracing against"
            if differs := disagreement(real.metrics, traced.metrics, ops=traced.guessed):
                return f"tracing disagrees with size {real.size}, which ran: {differs}"
        for real in ran:
            fault = None if real.predicted else real.fault
            if fault and fault.kind == "shape error" and not self.trace(real.size).fault:
                return f"tracing misses the error that size {real.size} met"
        return None

    def can_run(self) -> bool:
        """Whether real calls can be made and undone."""
        in_group = torch.distributed.is_available() and torch.distributed.is_initialized()
        if in_group or self._draws or self._job.calls is not None:
            return False
        if not self._has_values:
            with self._undone() as journal, contextlib.suppress(Exception):
                self._has_values = journal.keep_values(capacity.of_host().free // _SPARE)
        return self._has_values

    def runs(self, size: Size) -> bool:
        with self._undone():
            try:
                args, kwargs = self._job.prepared(self._job.arguments(size))
                self._job.fn(*args, **kwargs)
            except Exception:
                return False
        return True
