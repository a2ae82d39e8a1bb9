"""Calls that leave no mark on the user's objects: traced ones, and real ones that are undone."""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch.nn.modules.lazy import LazyModuleMixin

from ..._checks.sizes import disagreement
from ..._model.sweeps import Fault, Size, SizeOutcome
from ..._probes import models
from ..._probes.instruments import Instruments
from ..._probes.operators.counted import count
from ..._probes.operators.inspector import Inspector
from ..._probes.system import capacity
from ..fake.rollback import Journal, training_objects
from ..fake.tracer import Tracer
from ..fake.values import READS
from .faults import explain
from .rows import by_device
from .running import Job, with_input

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


def cut_short(traced: SizeOutcome, good: Sequence[SizeOutcome]) -> str | None:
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


def _stopped(outcome: SizeOutcome, fault: Fault) -> SizeOutcome:
    """The trace has raised: through the size's fault, or through tracing's own."""
    if fault.kind == "shape error" or fault.deliberate:
        return replace(outcome, fault=fault)
    doubt = f"tracing {'make_input ' * fault.in_input}raised {fault.text}"
    return replace(outcome, doubt=doubt + (f". {fault.line}" if fault.line else ""))


class Trials:
    def __init__(self, tools: Instruments, job: Job) -> None:
        self._tools, self._job = tools, job
        self._journal: Journal | None = None
        self._has_values = self._has_run = False
        self._draws = any(map(_draws, (job.make_input, job.setup)))
        self._traced: dict[Size, SizeOutcome] = {}
        #: Extent and bytes that were really allocated outside torch, in the traces so far.
        self._outside: list[tuple[int, int]] = []

    def moved_on(self) -> None:
        """Real calls are about to change the model, for good."""
        self._journal, self._has_values, self._traced = None, False, {}
        self._has_run = True

    @functools.cached_property
    def _everything(self) -> list[object]:
        return training_objects()

    @contextlib.contextmanager
    def _undone(self) -> Iterator[Journal]:
        tools, job = self._tools, self._job
        with tools.clock:
            if self._journal is None:
                self._journal = Journal([job.fn, job.make_input, job.setup, *self._everything])
        # A loop around the sweep must not take the trial's operators or steps for its own.
        listener, tools.optimizers.listener = tools.optimizers.listener, None
        tools.inspector.pause(1)
        try:
            yield self._journal
        finally:
            tools.inspector.pause(-1)
            tools.optimizers.listener = listener
            with tools.clock:
                self._journal.restore()

    def _refusal(self, size: Size) -> str | None:
        if self._draws:
            return "its input is drawn from an iterator, which tracing would use up"
        # Until a real call has shown which modules take part, any in the process may.
        for part in self._tools.models.parts() if self._has_run else self._everything:
            is_parallel = any(kind.__name__ in _PARALLEL for kind in type(part).__mro__)
            if is_parallel and not self._tools.settings.dry_run:
                return "a data-parallel wrapper keeps state that tracing would spoil"
            if isinstance(part, LazyModuleMixin) and part.has_uninitialized_params():  # type: ignore[misc]
                return "it has lazy modules that have not run yet"
        if self._outside:
            needed = extrapolate(self._outside, size.extent, _ASSUMED_POWER)
            if self._outside[-1][1] > _SCALARS_BYTES and needed > capacity.of_host().free / _SPARE:
                return "its input is made outside torch, so it would really be allocated"
        return None

    def trace(self, size: Size) -> SizeOutcome:
        if size not in self._traced:
            outcome = SizeOutcome(size, predicted=True)
            try:
                refusal = self._refusal(size)
                outcome = replace(outcome, doubt=refusal) if refusal else self._trace(outcome)
            except Exception as error:
                doubt = f"fake tensors failed ({type(error).__name__}: {error})"[:200]
                outcome = replace(outcome, doubt=doubt)
            self._traced[size] = outcome
        return self._traced[size]

    def _trace(self, outcome: SizeOutcome) -> SizeOutcome:
        tools, job, tally, in_input = self._tools, self._job, None, True
        inspector, followers = Inspector(tools.listening, tools.calls), tools.optimizers.followers
        with self._undone() as journal, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tracer = Tracer(journal)
            tracer.is_dry = bool(tools.settings.dry_run)
            with tracer.tracing(), contextlib.closing(inspector):
                try:
                    args, kwargs = job.prepared(job.arguments(outcome.size))
                    in_input = False
                    outcome = with_input(outcome, (args, kwargs))
                    with inspector.inspecting(force=True) as tally:
                        tools.optimizers.followers = [tally.weights.stepped] if tally else []
                        job.fn(*args, **kwargs)
                except Exception as error:
                    fault = explain(error, tools.models.alive(), in_input=in_input)
                    outcome = _stopped(outcome, replace(fault, operator=tracer.failed))
                finally:
                    tools.optimizers.followers = followers
        self._outside.append((outcome.size.extent, tracer.real_bytes))
        # A training step may log its loss. Any other value that work goes on from may steer it.
        steered = tracer.went_on and not tracer.trained and not tracer.is_dry
        if tracer.refusal or steered:
            outcome = replace(outcome, fault=None, doubt=str(tracer.refusal or READS))
        for model in models.roots(tally.modules.values()) if tally else ():
            tools.models.add(model)
        if (counted := count(tools, tally) if tally else None) is None:
            uncounted = replace(outcome, doubt="its operators could not be counted")
            return uncounted if outcome.works else outcome
        metrics = counted.metrics | by_device(counted.peaks, counted.copies)
        outcome = replace(outcome, guessed=tracer.guesses > 0, footprint=counted.footprint)
        return replace(outcome, metrics=metrics, peaks=counted.peaks, work=counted.work)

    def distrust(self, ran: Sequence[SizeOutcome]) -> str | None:
        """Why traces are not to be believed, going by sizes that really ran; smallest first."""
        if self._tools.settings.dry_run:  # those were traced too
            return None
        good = [each for each in ran if each.seen is not None]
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
                self._job.call(size)
            except Exception:
                return False
        return True
