"""`torchperf.sweep`: one function over many input sizes, some run and some only traced."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from ..._model.observation import Evidence
from ..._model.sweeps import MEMORIES, Fault, Size, SizeOutcome, Sweep
from ..._model.units import size as in_bytes
from ..._probes.system import capacity
from .. import plans
from ..recording import Recording
from .folding import fold
from .rows import Row, read_sizes, row_of
from .running import Job, run_size
from .search import SizeSearch
from .trials import Trials, cut_short, extrapolate

#: A size needs no tracing first if it is safe even should memory grow by this power.
_STEEPEST = 4
#: Without a trace, a size fails unrun only if the smaller ones put it this far past all memory.
_HOPELESS = 10
#: Sizes that fail beyond these many are explained, but get no search of their own.
_SEARCHED = 4


class _Sweeping:
    def __init__(self, recording: Recording, job: Job, name: str | None) -> None:
        self._recording, self._tools = recording, recording.tools
        self._job, self._trials = job, Trials(self._tools, job)
        self._recorder = recording.record(plans.sweep(), name)
        self._name = self._recorder.scope.name
        limits = {metric: self._tools.settings.limit(metric, self._name) for metric in MEMORIES}
        self._limits = {metric: limit.value for metric, limit in limits.items() if limit}
        self._is_dry = bool(self._tools.settings.dry_run)
        #: Smallest first, so that each size can vouch for the next.
        self._ran: list[SizeOutcome] = []

    @property
    def _good(self) -> list[SizeOutcome]:
        return [each for each in self._ran if each.seen is not None]

    def _is_within(self, metric: str, outcome: SizeOutcome) -> bool:
        return outcome.metrics.get(metric, 0) <= self._limits[metric]

    def _too_large(self, size: Size) -> SizeOutcome | None:
        """A device refuses an allocation cleanly, but the host's system kills the process."""
        if self._is_dry:
            return None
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
            doubt = f"it was not run: {text}, though {doubt}"
            return SizeOutcome(size, predicted=True, doubt=doubt)
        fault = Fault("out of memory", f"{text}, so it was not run")
        return replace(traced, fault=fault, doubt=None)

    def _run(self, sizes: list[Size]) -> None:
        __tracebackhide__ = True
        for size in sizes:
            outcome = self._tools.errors.guard("checking that a size fits", self._too_large, size)
            if outcome is None:
                self._trials.moved_on()
                last = size is sizes[-1]
                outcome = run_size(self._recording, self._job, size, self._name, last=last)
            self._ran.append(replace(outcome, predicted=outcome.predicted or self._is_dry))

    def _predict(self, size: Size, distrust: str | None) -> SizeOutcome:
        if not self._good:
            distrust = "no size ran that the tracing could be checked against"
        if distrust is None:
            outcome = self._trials.trace(size)
            if outcome.doubt is not None:
                distrust = f"it cannot be traced: {outcome.doubt}"
            elif (distrust := cut_short(outcome, self._good)) is None:
                return outcome
        return SizeOutcome(size, predicted=True, doubt=distrust)

    def _rooms(self, outcomes: Iterable[SizeOutcome]) -> dict[str, int]:
        """Free bytes on each device that they use."""
        used = {device for each in outcomes for device in (*each.peaks, *each.input_bytes)}
        guard, ask = self._tools.errors.guard, self._tools.devices.free
        rooms = {device: guard("asking for free memory", ask, device) for device in used - {"cpu"}}
        if "cpu" in used:
            rooms["cpu"] = capacity.of_host().free or None
        return {device: free for device, free in rooms.items() if free is not None}

    def _searched(self, sweep: Sweep, search: SizeSearch) -> Sweep:
        """Look around each size that failed, or that does not fit."""
        is_off = self._tools.settings.is_off
        failed = [] if is_off("failed_sizes", self._name) else sweep.ordered
        faults = [(each.size, each.fault.kind) for each in failed if each.fault][:_SEARCHED]
        nearest = {size: search.nearest(size) for size, kind in faults if kind == "shape error"}
        too_large = [size for size, kind in faults if kind == "out of memory"]
        if not self._limits and not is_off("peak_memory", self._name):
            known = sweep.having("peak_memory")
            too_large += [it.size for it in known if it.predicted and not it.fits(sweep.rooms)]
        within_limit = {}
        for metric in self._limits:
            is_within = partial(self._is_within, metric)
            if over := [each.size for each in sweep.having(metric) if not is_within(each)]:
                within_limit[metric] = search.largest(over[0], is_within)
        fitting = {
            size: search.largest(size, lambda it: it.fits(sweep.rooms)) for size in too_large
        }
        return replace(sweep, nearest=nearest, fitting=fitting, within_limit=within_limit)

    def measure(self, sizes: list[Size], predict: list[Size]) -> list[Row]:
        __tracebackhide__ = True
        tools = self._tools
        self._run(sorted(sizes, key=lambda size: size.extent))
        distrust: str | None = "it was not traced"
        within = all(self._is_within(metric, each) for metric in self._limits for each in self._ran)
        if predict or not within or any(each.fault for each in self._ran):
            distrust = self._trials.distrust(self._ran)
        ran = {each.size: each for each in self._ran}
        outcomes = tuple(ran.get(each) or self._predict(each, distrust) for each in sizes + predict)
        sweep = Sweep(outcomes, {} if self._is_dry else self._rooms(outcomes))
        search = SizeSearch(self._trials, self._good, traced=distrust is None)
        sweep = tools.errors.guard("searching for sizes", self._searched, sweep, search) or sweep
        self._recorder.supply(tools.errors.guard("joining the sizes", fold, sweep) or Evidence())
        tools.errors.guard("completing a measurement", self._recorder.finish)
        return list(map(row_of, outcomes))


def measure_sweep(
    recording: Recording | None,
    fn: Callable[..., Any],
    make_input: Callable[[Any], object],
    sizes: Iterable[Any],
    predict: Iterable[Any] = (),
    *,
    name: str | None = None,
    setup: Callable[[], object] | None = None,
    calls: int | None = None,
) -> list[Row]:
    """A row for each size, in the order given. Without a recording, each size just runs once."""
    __tracebackhide__ = True
    if not callable(make_input):
        kind = type(make_input).__name__
        raise TypeError(f"sweep: make_input must be a callable that takes a size, not a {kind}")
    real, traced = read_sizes(sizes, predict)
    job = Job(fn, make_input, setup, calls)
    if recording is None:
        for size in real:
            job.call(size)
        unmeasured = [Row(size.given, {}) for size in real]
        return unmeasured + [Row(size.given, {}, predicted=True) for size in traced]
    with recording.pause_watching():
        return _Sweeping(recording, job, name).measure(real, traced)
