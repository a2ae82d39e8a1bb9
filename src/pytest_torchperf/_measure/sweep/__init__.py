"""`torchperf.sweep`: one function over many input sizes, some run and some only traced."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ..._model.results import SizeResult
from ..._model.units import size as in_bytes
from ..._probes.system import capacity
from ..meter import Meter
from ..repeated import Advice
from . import verdicts
from .faults import Fault
from .folding import fold
from .rows import Outcome, Row, Size, read_sizes
from .running import Job, run_size
from .search import Search
from .trials import Trials, cut_short, extrapolate

__all__ = ["Row", "measure_sweep"]

#: A size needs no tracing first if it is safe even should memory grow by this power.
_STEEPEST = 4
#: Without a trace, a size fails unrun only if the smaller ones put it this far past all memory.
_HOPELESS = 10


class _Sweep:
    def __init__(self, meter: Meter, job: Job, name: str | None) -> None:
        self._meter, self._job, self._trials = meter, job, Trials(meter, job)
        self._record = meter.record("sweep", name)
        #: Smallest first, so that each size can vouch for the next.
        self._ran: list[Outcome] = []

    @property
    def _good(self) -> list[Outcome]:
        return [each for each in self._ran if each.record is not None]

    def _too_large(self, size: Size) -> Outcome | None:
        """A device refuses an allocation cleanly, but the host's system kills the process."""
        free, total = capacity.of_host()
        points = [(each.size.extent, each.needs("cpu")) for each in self._good if each.peaks]
        if points and extrapolate(points[-1:], size.extent, _STEEPEST) < free / 2:
            return None
        traced = self._trials.trace(size)
        # A trace that broke off still tells, if it had passed the mark by then.
        needed, how = float(traced.needs("cpu")), "tracing"
        if needed > free:
            doubt = self._trials.distrust(self._ran) if traced.works else None
        elif len(dict(points)) > 1 and not traced.fault and self._trials.distrust(self._ran):
            needed, how = extrapolate(points, size.extent, 1), "the smaller sizes"
            doubt = None if needed > _HOPELESS * total else "tracing cannot confirm it"
        if needed <= free:
            return None
        text = f"going by {how} it needs {in_bytes(needed)} on cpu, where {in_bytes(free)} are free"
        if not doubt and traced.fault and traced.fault.kind == "shape error":
            return traced
        if not doubt and needed <= total:
            doubt = "it may fit when less else is running"
        if doubt:
            return Outcome(size, predicted=True, doubt=f"it was not run: {text}, though {doubt}")
        fault = Fault("out of memory", f"{text}, so it was not run")
        return replace(traced, fault=fault, doubt=None)

    def _run(self, sizes: list[Size]) -> None:
        __tracebackhide__ = True
        meter, name = self._meter, self._record.name
        for size in sizes:
            outcome = meter.errors.guard("checking that a size fits", self._too_large, size)
            if outcome is None:
                self._trials.moved_on()
                outcome = run_size(meter, self._job, size, name, last=size is sizes[-1])
            self._ran.append(outcome)

    def _predict(self, size: Size, distrust: str | None) -> Outcome:
        if not self._good:
            distrust = "no size ran that the tracing could be checked against"
        if distrust is None:
            outcome = self._trials.trace(size)
            if outcome.doubt is not None:
                distrust = f"it cannot be traced: {outcome.doubt}"
            elif (distrust := cut_short(outcome, self._good)) is None:
                return outcome
        return Outcome(size, predicted=True, doubt=distrust)

    def measure(self, sizes: list[Size], predict: list[Size]) -> list[Row]:
        __tracebackhide__ = True
        meter, record = self._meter, self._record
        self._run(sorted(sizes, key=lambda size: size.extent))
        fold(record, self._good, meter.settings)
        meter.unfinished.append(Advice(meter, record))
        limit = meter.settings.limit("peak_memory", record.name)
        over = limit is not None and record.metrics.get("peak_memory", 0) > limit.value
        distrust: str | None = "it was not traced"
        if predict or over or any(each.fault for each in self._ran):
            distrust = self._trials.distrust(self._ran)
        outcomes = [*self._ran, *(self._predict(size, distrust) for size in predict)]
        outcomes.sort(key=lambda each: each.size.extent)
        search = Search(self._trials, self._good, traced=distrust is None)
        verdicts.judge_faults(meter, record, outcomes, search)
        verdicts.judge_memory(meter, record, outcomes, search)
        verdicts.judge_doubts(meter, record, outcomes)
        by_size = {each.size: each.row() for each in outcomes}
        rows = {size: by_size[size] for size in (*sizes, *predict)}
        record.details.sizes = [
            SizeResult(size.dims, dict(row.metrics), row.error, row.predicted)
            for size, row in rows.items()
        ]
        return list(rows.values())


def measure_sweep(
    meter: Meter | None,
    fn: Callable[..., Any],
    make_input: Callable[[Any], object],
    sizes: Iterable[Any],
    predict: Iterable[Any] = (),
    *,
    name: str | None = None,
    setup: Callable[[], object] | None = None,
    calls: int | None = None,
) -> list[Row]:
    """A row for each size, in the order given. Without a meter, each size just runs once."""
    __tracebackhide__ = True
    if not callable(make_input):
        kind = type(make_input).__name__
        raise TypeError(f"sweep: make_input must be a callable that takes a size, not a {kind}")
    real, traced = read_sizes(sizes, predict)
    job = Job(fn, make_input, setup, calls)
    if meter is None:
        for size in real:
            args, kwargs = job.prepared(job.arguments(size))
            fn(*args, **kwargs)
        unmeasured = [Row(size.given, {}) for size in real]
        return unmeasured + [Row(size.given, {}, predicted=True) for size in traced]
    with meter.pause_watching():
        return _Sweep(meter, job, name).measure(real, traced)
