"""Times: call by call, along a generation, and how they are distributed."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence

from ..._model import units
from ..._model.observation import STEP_NOUNS
from ..._model.results import MeasurementResult
from .. import svg
from .figure import Figure
from .limits import held

#: Times that spread further than this over their median would flatten the steady calls.
_LOG_SPREAD = 8
#: Fewer times have no shape to show.
_LEAST_TIMES = 10
#: A line across this many untimed calls, and this share of the plot, would make up their times.
_GAP, _GAP_SHARE = 5, 1 / 8
_TITLES = {"prefill": "Time to the first token", "decode": "Time per token over all generations"}


def _positive(series: Sequence[svg.Point]) -> list[svg.Point]:
    return [point for point in svg.finite(series) if point[1] > 0]


def _own(measurement: MeasurementResult, metric: str) -> list[float]:
    value = measurement.metrics.get(metric, 0)
    return [value] if 0 < value < math.inf else []


def _stretches(points: Sequence[svg.Point]) -> list[list[svg.Point]]:
    gap, stretches = max(_GAP, _GAP_SHARE * (points[-1][0] - points[0][0])), [[points[0]]]
    for last, point in itertools.pairwise(points):
        if point[0] - last[0] > gap:
            stretches.append([])
        stretches[-1].append(point)
    return stretches


def _course(
    measurement: MeasurementResult,
    points: Sequence[svg.Point],
    most: int,
    title: str,
    noun: str,
    warmup: int = 0,
) -> Figure:
    times, steady = [seconds for _, seconds in points], _own(measurement, "time")
    judged = held(measurement, "time")
    limit = judged.near(times) if judged else []
    span = [*times, *steady, *limit]
    log = max(span) > _LOG_SPREAD * statistics.median(times)
    y = (svg.logarithmic if log else svg.linear)(span, units.seconds)
    plot = svg.Plot(svg.counting([number for number, _ in points]), y, noun)
    if warmup:
        plot.band(warmup + 0.5, f"warm-up: {units.plural(warmup, noun)}")
    for stretch in (stretches := _stretches(points)):
        plot.line(svg.thinned(stretch, math.ceil(most * len(stretch) / len(points))), "first")
        if len(stretch) == 1:
            plot.dot(stretch[0], "", units.seconds(stretch[0][1]))
    remarks = [f"No {noun} was timed in the gaps."] * (len(stretches) > 1)
    if measurement.details.intervals:
        remarks.append("These are of the test's own run, and not of the pairs of processes.")
    legend = []
    if judged and steady:
        # Single calls may cross a limit that the median keeps.
        plot.level(judged.value, "third")
        legend = [("third", f"median {units.seconds(judged.value)}"), judged.key(drawn=bool(limit))]
    for each in limit:
        plot.level(each, "limit")
    title += ", log scale" * log
    summary = f"{title}: {units.seconds(times[0])} at first, {units.seconds(times[-1])} at last"
    return Figure(title, plot.render(summary), legend, remark=" ".join(remarks))


def by_call(measurement: MeasurementResult, most: int) -> Iterator[Figure]:
    details, noun = measurement.details, STEP_NOUNS.get(measurement.kind, "step")
    if len(calls := _positive(details.calls)) > 1:
        warmup = details.warmup_calls if measurement.metrics.get("warmup") != 0 else 0
        title = _TITLES.get(measurement.kind, f"Time per {noun}")
        yield _course(measurement, calls, most, title, noun, warmup)


def by_token(measurement: MeasurementResult, most: int) -> Iterator[Figure]:
    if len(tokens := _positive(measurement.details.tokens)) > 1:
        yield _course(measurement, tokens, most, "Time per token along a generation", "token")


def distribution(measurement: MeasurementResult) -> Iterator[Figure]:
    details, noun = measurement.details, STEP_NOUNS.get(measurement.kind, "step")
    bins = [each for each in details.distribution if 0 < each[0] <= each[1] < math.inf]
    timed = sum(count for _, _, count in bins)
    # A sweep's median and p95 may each be of another size than its bins.
    if timed < _LEAST_TIMES or details.sizes:
        return
    median, tail = _own(measurement, "time"), _own(measurement, "p95")
    span = [*median, *tail, *(edge for each in bins for edge in each[:2])]
    judged = held(measurement, "p95")
    limit = judged.near(span) if judged else []
    y = svg.linear([4, *(count for _, _, count in bins)], units.count)
    plot = svg.Plot(svg.around([*span, *limit], units.seconds), y, "time, log scale")
    plot.columns(bins, "first")
    legend = []
    for style, name, values in (("third", "median", median), ("second", "p95", tail)):
        for value in values:
            plot.upright(value, style)
            legend.append((style, f"{name} {units.seconds(value)}"))
    for each in limit:
        plot.upright(each, "limit")
    if judged:
        legend.append(judged.key(drawn=bool(limit), named="p95 limit"))
    title = f"Distribution of {units.plural(timed, f'steady {noun}')}"
    yield Figure(title, plot.render(", ".join([title, *(label for _, label in legend)])), legend)
