"""Which figures a measurement or a test gets, and what goes into each."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Iterator
from functools import partial

from ..._model import units
from ..._model.observation import STEP_NOUNS
from ..._model.results import Details, MeasurementResult, SizeResult
from .. import svg, text
from .figure import Bar, Figure
from .waterfall import cold_start

__all__ = ["Figure", "cold_start", "of_measurement"]

#: Times that spread further than this over their median would flatten the steady calls.
_LOG_SPREAD = 8
#: A flat series is drawn against at least this, so that a few bytes do not look like a climb.
_LEAST_BYTES = 4096
_MOST_BARS = 12
_HOST_SERIES = ("heap", "resident", "mapped")
_SWEPT = ("time", "peak_memory", "flops")


def _finite(points: Iterable[svg.Point]) -> list[svg.Point]:
    return sorted(point for point in points if math.isfinite(point[1]))


def _timing(measurement: MeasurementResult, most: int) -> Iterator[Figure]:
    calls = [point for point in _finite(measurement.details.calls) if point[1] > 0]
    if len(calls) < 2:
        return
    noun, times = STEP_NOUNS.get(measurement.kind, "step"), [seconds for _, seconds in calls]
    median = statistics.median(times)
    limits = [f.limit or 0 for f in measurement.findings if (f.metric, f.unit) == ("time", "s")]
    # A limit far above every call would squash them into a line along the axis.
    limit = min((each for each in limits if 0 < each < 3 * max(times)), default=None)
    span = [*times, limit or median]
    log = max(span) > _LOG_SPREAD * median
    y = (svg.logarithmic if log else svg.linear)(span, units.seconds)
    plot = svg.Plot(svg.counting([number for number, _ in calls]), y, noun)
    legend = []
    warmup = measurement.details.warmup_calls
    if warmup and measurement.metrics.get("warmup") != 0:
        plot.band(warmup + 0.5, f"warm-up: {units.plural(warmup, noun)}")
    if limit:
        plot.level(limit, "limit")
        legend.append(("limit", f"limit {units.seconds(limit)}"))
    plot.line(svg.thinned(calls, most), "first")
    title = f"Time per {noun}" + (", log scale" if log else "")
    summary = f"{title}: {units.seconds(times[0])} at first, median {units.seconds(median)}"
    yield Figure(title, plot.render(summary), legend)


def _memory(measurement: MeasurementResult, most: int) -> Iterator[Figure]:
    details = measurement.details
    places: dict[str, dict[str, list[svg.Point]]] = {}
    for name, series in details.memory.items():
        if len(points := _finite(series)) > 1:
            place = "main process" if name in _HOST_SERIES else name
            places.setdefault(place, {})[name] = points
    for place, group in places.items():
        every = [point for points in group.values() for point in points]
        y = svg.linear([_LEAST_BYTES, *(value for _, value in every)], units.size, binary=True)
        x = svg.counting([step for step, _ in every])
        plot = svg.Plot(x, y, "call" if measurement.kind == "forward" else "step")
        legend = []
        for style, (name, points) in zip(("first", "second", "third"), group.items(), strict=False):
            plot.line(svg.thinned(points, most), style)
            gain = points[-1][1]
            legend.append((style, f"{name} {'+' * (gain > 0)}{units.size(gain)}"))
        ends = ", ".join(label for _, label in legend)
        if epochs := [step for step in details.epochs if x.low <= step <= x.high]:
            plot.boundaries(epochs)
            legend.append(("boundary", "new epoch"))
        title = f"Memory gained: {place}"
        yield Figure(title, plot.render(f"{title}. At the end: {ends}"), legend)


def _denormals(details: Details) -> Iterator[Figure]:
    for group, layers in details.denormals.items():
        ranked = sorted(layers.items(), key=lambda pair: -pair[1])
        shares = (pair for pair in ranked if 0 < pair[1] < math.inf)
        if bars := [Bar(name, units.percent(x), 0, min(x, 1) * 100) for name, x in shares]:
            rest = len(bars) - _MOST_BARS
            remark = f"{rest:,} more with smaller shares." if rest > 0 else ""
            yield Figure(f"Denormal share: {group}", bars=bars[:_MOST_BARS], remark=remark)


def _devices(details: Details) -> Iterator[Figure]:
    peaks = details.device_peaks if len(details.device_peaks) > 1 else {}
    for title, sizes in (("Peak memory by device", peaks), ("Copied", details.device_copies)):
        if (largest := max(sizes.values(), default=0)) > 0:
            bars = [Bar(name, units.size(n), 0, 100 * n / largest) for name, n in sizes.items()]
            yield Figure(title, bars=bars[:_MOST_BARS])


def _extent(row: SizeResult) -> int:
    return math.prod(row.size)


def _sweep(details: Details) -> Iterator[Figure]:
    rows = sorted((row for row in details.sizes if _extent(row) > 0), key=_extent)
    for metric in _SWEPT:
        known = [row for row in rows if 0 < row.metrics.get(metric, 0) < math.inf]
        if len(known) < 2:
            continue
        ticks = [(_extent(row), text.size_label(row)) for row in rows]
        values, shown = [row.metrics[metric] for row in known], partial(units.show, metric)
        y = svg.logarithmic(values, shown, binary=metric == "peak_memory")
        plot = svg.Plot(svg.Axis(ticks[0][0], ticks[-1][0], ticks, log=True), y, "size")
        points = [(_extent(row), row.metrics[metric]) for row in known]
        legend = [("first", "measured")]
        if any(row.predicted for row in known):
            plot.line(points, "first guess")
            legend.append(("hollow", "predicted"))
        plot.line([at for at, row in zip(points, known, strict=True) if not row.predicted], "first")
        for at, row in zip(points, known, strict=True):
            label = f"{text.size_label(row)}: {shown(at[1])}"
            plot.dot(at, "hollow" if row.predicted else "", label + " (predicted)" * row.predicted)
        if failed := [_extent(row) for row in rows if row.error]:
            plot.boundaries(failed)
            legend.append(("boundary", "failed size"))
        title = f"{metric} by size, log axes"
        yield Figure(title, plot.render(f"{title}; the table has the values"), legend)


def of_measurement(measurement: MeasurementResult, most_points: int) -> list[Figure]:
    series = [*_timing(measurement, most_points), *_memory(measurement, most_points)]
    details = measurement.details
    return [*series, *_denormals(details), *_sweep(details), *_devices(details)]
