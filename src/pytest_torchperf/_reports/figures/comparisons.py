"""One thing against another: the working tree and a ref, or two variants."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ..._model import units
from ..._model.results import SAVED_TIME, MeasurementResult
from .. import svg, text
from .figure import Bar, Figure
from .limits import held

_SIDE_BY_SIDE = ("time", "p95", "total_memory", "model_memory", "flops", "ops")
_HEIGHT = 36


def _estimate(
    title: str,
    metric: str,
    value: float,
    interval: tuple[float, float] | None,
    neutral: tuple[float, str],
    limit: float | None,
) -> Iterator[Figure]:
    """A value in its interval, beside its limit and the value that means no difference."""
    span = [value, neutral[0], *(interval or ()), *([limit] if limit else [])]
    if not all(0 < each < math.inf for each in span):
        return
    x = svg.around(span, lambda at: text.show(metric, at))
    plot = svg.Plot(x, svg.Axis(0, 1, [(0, "")]), metric, _HEIGHT)
    label = text.show(metric, value)
    if interval:
        label += f" ({' to '.join(text.show(metric, end) for end in interval)})"
        plot.line([(end, 0.5) for end in interval], "first")
        for end in interval:
            plot.line([(end, 0.3), (end, 0.7)], "first")
    plot.boundaries([neutral[0]])
    legend = [("first", label), ("boundary", neutral[1])]
    if limit:
        plot.upright(limit, "limit")
        legend.append(("limit", f"{text.limit_word(metric)} {text.show(metric, limit)}"))
    plot.dot((value, 0.5), "", label)
    yield Figure(title, plot.render(f"{title}: {', '.join(each for _, each in legend)}"), legend)


def against_ref(measurement: MeasurementResult) -> Iterator[Figure]:
    """The figures of the pairs of processes, which are not those of the test's own run."""
    details = measurement.details
    ref = details.against.ref if details.against else "the ref"
    intervals = {each.metric: each for each in details.intervals}
    for found in measurement.findings:
        paired, before = intervals.get(found.metric), found.before
        if not (paired and before and found.value) or found.code == SAVED_TIME:
            continue
        is_its_own = math.isclose(found.value, before * (1 + paired.estimate), rel_tol=1e-3)
        if is_its_own and (found.metric == "time" or found.verdict != "pass"):
            title = f"{found.metric} against {ref}, {units.plural(paired.pairs, 'pair')}"
            ends = before * (1 + paired.low), before * (1 + paired.high)
            neutral = before, f"{ref} {text.show(found.metric, before)}"
            yield from _estimate(title, found.metric, found.value, ends, neutral, found.limit)


def of_variants(
    measurement: MeasurementResult, siblings: Sequence[MeasurementResult]
) -> Iterator[Figure]:
    if (variants := measurement.details.variants) is None:
        return
    if speedup := measurement.metrics.get("speedup"):
        judged = held(measurement, "speedup")
        title = f"Speedup, from {units.plural(variants.rounds, 'round')}"
        neutral, limit = (1, "no difference"), judged.limit if judged else None
        yield from _estimate(title, "speedup", speedup, variants.interval, neutral, limit)
    by_name = {each.name: text.finite(each.metrics) for each in siblings}
    old, new = by_name.get(variants.reference, {}), by_name.get(variants.candidate, {})
    if all(variants.seconds):
        old["time"], new["time"] = variants.seconds
    bars = [
        Bar.pair(metric, metric, old[metric], new[metric], max(old[metric], new[metric]))
        for metric in _SIDE_BY_SIDE
        if metric in old and metric in new and max(old[metric], new[metric]) > 0
    ]
    if bars:
        legend = [("area earlier", variants.reference), ("area first", variants.candidate)]
        yield Figure("The two variants", legend=legend, bars=bars)
