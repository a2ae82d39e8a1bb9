"""Follows a loop's memory and handles, and looks for the owner while it is still alive."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace

from .._checks.growth.rules import LEAK_BYTES_PER_STEP, MIN_STEPS, RULES, rising
from .._model.evidence import Growth, Levels
from .._model.record import Record
from .._probes.growth import causes as causes
from .._probes.growth import suspects
from .._probes.growth.collectives import FlightRecorder
from .._probes.growth.levels import LevelSampler
from .._probes.growth.owners import Search, Sizes
from .._probes.growth.references import Root
from .._probes.operators.tally import values_in
from .._probes.system import capacity, host
from .counts import Counted
from .meter import Meter

_PLOTTED = 120
#: While memory rises, objects are weighed from this step on, at ever longer gaps.
_FIRST_WEIGHING = 12
#: A weighing shows what has not grown once this share of the steps, or more, came after it.
_SINCE_WEIGHING = 0.2


class Follower:
    def __init__(self, meter: Meter, record: Record, *, calls: bool = False) -> None:
        self._meter, self._record, self._calls = meter, record, calls
        self.sampler = LevelSampler(meter.errors, meter.devices, meter.graphs, meter.models)
        #: More places to search for an owner.
        self.roots: list[Root] = []
        self._dataset: Callable[[], object] = lambda: None
        self._datasets = 0
        self._explained: dict[tuple[str, str], causes.Explanation] = {}
        self.other_steps = 0
        #: By device, the large objects at earlier steps.
        self._weighings: dict[str | None, list[tuple[int, Sizes]]] = {}
        self._limited = meter.settings.limits_any("ram_growth", "device_growth")
        self._weigh_at = 2 if self._limited else _FIRST_WEIGHING
        self._checked_at, self._recorder = 0, FlightRecorder()
        self._graph_sought = False
        #: The inspected steps.
        self.counted: Sequence[Counted] = ()
        #: How many values the inputs held at first, and lately.
        self._input_sizes = (0, 0)
        #: Set where another measurement names the cause.
        self.quiet = meter.pacer.paired
        meter.graphs.wanted = True

    def reads_from(self, dataset: object) -> None:
        """No variable of the user's need lead to a loader's Dataset."""
        with contextlib.suppress(TypeError):
            known = self._dataset() is dataset
            self._dataset = weakref.ref(dataset)
            self._datasets += not known

    def _search(self, device: str | None) -> Search:
        dataset = self._dataset()
        search = self._meter.search(
            device, *self.roots, Root("dataset", type(dataset).__name__, dataset)
        )
        steps, weighings = self.sampler.steps, self._weighings.setdefault(device, [])
        for step, sizes in weighings:
            if step <= (1 - _SINCE_WEIGHING) * steps:
                search.compare_with(sizes)
        weighings.append((steps, search.sizes()))
        return search

    @host.collector_paused()
    def _weigh(self) -> None:
        """Note the size of large objects, so that one which stays as it is takes no blame."""
        steps, settings = self.sampler.steps, self._meter.settings
        self._weigh_at = max(steps * 3 // 2, steps + 1)
        if not self._limited and not self.sampler.has_risen(steps * LEAK_BYTES_PER_STEP / 4):
            return
        levels = self._levels(ended=False)
        for device in (None, *levels.devices) if self._limited else rising(levels):
            metric = "device_growth" if device else "ram_growth"
            if device not in self._weighings and not settings.is_off(metric, self._record.name):
                self._search(device)

    def takes_input(self, value: object) -> None:
        """Longer inputs need more memory, which is no leak."""
        first, size = self._input_sizes[0], values_in(value)
        if size:
            self._input_sizes = (first if first and self.sampler.steps > 1 else size, size)

    def _steps(self) -> causes.Steps:
        counted, (first, last) = self.counted, self._input_sizes
        peak = max((each.metrics["peak_memory"] for each in counted), default=0)
        return causes.Steps(
            operators=frozenset(name for each in counted for name in each.work.operators),
            devices=frozenset(kind for each in counted for kind in each.work.devices),
            shapes_vary=first != last
            or len({(e.inputs, e.metrics["allocated"]) for e in counted}) > 1,
            datasets=self._datasets,
            working_set=peak * last / first if last > 1.5 * first else 0.0,
        )

    def follow(self) -> None:
        """Call after a step's readings."""
        if self.sampler.steps >= self._weigh_at and not self._meter.pacer.paired:
            self._meter.errors.guard("weighing objects", self._weigh)
        if self.sampler.longest_streak >= MIN_STEPS and not self._graph_sought:
            self._graph_sought = True
            self._look()

    def checkpoint(self, spacing: float) -> None:
        """Look for owners now, if the loop is `spacing` times as long as at the last look."""
        if self.sampler.steps >= max(MIN_STEPS, spacing * self._checked_at):
            self._checked_at = steps = self.sampler.steps
            limited = self._meter.settings.limits_any(*RULES)
            if limited or self.sampler.has_risen(steps * LEAK_BYTES_PER_STEP / 2, handles=8):
                self._look()

    def _levels(self, *, ended: bool) -> Levels:
        levels = self.sampler.levels(other_steps=self.other_steps, calls=self._calls)
        return levels if ended else replace(levels, final={})

    def _assess(self, levels: Levels) -> dict[str, Growth]:
        settings, name = self._meter.settings, self._record.name
        found = {}
        for metric, rule in RULES.items():
            limit = settings.limit(metric, name)
            if limit and limit.basis == "epoch" and (self._calls or self._record.kind == "epochs"):
                limit = replace(limit, basis="value")
            if metric != "device_growth" or levels.devices:
                growth = self._meter.errors.guard(f"judging {metric}", rule, levels, limit)
                if growth is not None:
                    found[metric] = growth if limit else self._recorder.excuse(growth)
        return found

    @host.collector_paused()
    def is_open(self) -> bool:
        """Whether more steps could change a verdict."""
        judged = self._assess(self._levels(ended=False))
        is_off = self._meter.settings.is_off
        return any(each.open and not is_off(m, self._record.name) for m, each in judged.items())

    @host.collector_paused()
    def _look(self) -> None:
        levels = self._levels(ended=False)
        for metric, growth in self._assess(levels).items():
            if growth.verdict == "fail":
                self._explain(metric, growth, levels)

    def _free(self, metric: str, growth: Growth) -> int | None:
        on_device = metric == "device_growth"
        return self._meter.devices.free(growth.source) if on_device else capacity.of_host().free

    def _explain(self, metric: str, growth: Growth, levels: Levels) -> causes.Explanation:
        meter, key = self._meter, (metric, growth.source)
        if meter.settings.is_off(metric, self._record.name) or self.quiet:
            return causes.Explanation()
        earlier = self._explained.get(key)
        # Handles that are still open at the end can be counted and named afresh.
        if earlier is None or (levels.final and (not earlier.culprit or metric == "handle_growth")):
            device = growth.source if metric == "device_growth" else None
            scene = causes.Scene(
                growth,
                levels,
                steps=self._steps(),
                search=self._search,
                models=meter.models.roots(),
                free=self._free(metric, growth),
            )
            doing = "looking for the cause of growth"
            if metric == "handle_growth":
                explanation = meter.errors.guard(doing, suspects.explain, scene)
            else:
                explanation = meter.errors.guard(doing, causes.memory, scene, device)
            culprit = explanation.culprit if explanation else ""
            if earlier is None or (culprit and earlier.culprit in ("", culprit)):
                self._explained[key] = explanation or causes.Explanation()
        return self._explained[key]

    @host.collector_paused()
    def settle(self, *, ended: bool) -> None:
        """Write the growth metrics. Before the work has `ended`, no cause is looked for."""
        record, levels = self._record, self._levels(ended=ended)
        self._write(levels, ended=ended)
        record.details.epochs = list(levels.passes[1:])
        for name, series in {**levels.host, **levels.devices}.items():
            if name not in ("mapped", "objects") and len(series.steps) > 1:
                points = [
                    (s, v - series.values[0])
                    for s, v in zip(series.steps, series.values, strict=True)
                ]
                record.details.memory[name] = points[:: -(-len(points) // _PLOTTED)]

    def _write(self, levels: Levels, *, ended: bool) -> None:
        record = self._record
        for metric, growth in self._assess(levels).items():
            if growth.verdict == "fail" and ended:
                explanation = self._explain(metric, growth, levels)
                record.causes[metric] = list(explanation.lines)
                if metric != "handle_growth" and not explanation.harmless:
                    free = self._free(metric, growth)
                    record.causes[metric] += causes.forecast(growth, levels, free)
                record.culprits[metric] = explanation.culprit
                if explanation.harmless and self._meter.settings.limit(metric, record.name) is None:
                    growth = replace(growth, verdict="note", reason=explanation.harmless)
                elif explanation.harmless and growth.in_reserve:
                    reason = f"may be over its limit, but {explanation.harmless}"
                    growth = replace(growth, verdict="inconclusive", reason=reason)
            # One line says that the loop was too short, not one for each metric.
            unasked = self._meter.settings.limit(metric, record.name) is None
            if growth.verdict != "inconclusive" or metric == "ram_growth" or not unasked:
                record.growth[metric] = growth
            if growth.verdict != "inconclusive":
                record.metrics[metric] = growth.rate
