"""Memory: what fills it through one step, and what a loop gains."""

from __future__ import annotations

from collections.abc import Iterator

from ..._model import units
from ..._model.evidence import with_layer
from ..._model.footprint import KINDS, Footprint
from ..._model.observation import ONE_OFFS, STEP_NOUNS
from ..._model.results import MeasurementResult
from .. import svg, text
from .figure import Bar, Figure
from .limits import held

#: A flat series is drawn against at least this, so that a few bytes do not look like a climb.
_LEAST_BYTES = 4096
_HOST_SERIES = ("heap", "resident", "mapped")
#: What a footprint covers, where that is not one of the measurement's steps.
_SPANS = {
    **dict.fromkeys(ONE_OFFS, "the work"),
    "prefill": "the prefill",
    "decode": "the later tokens",
    "sweep": "one call",
}
_STYLES = dict(zip(KINDS, ("first", "second", "third", "earlier", "fourth"), strict=True))


def gained(measurement: MeasurementResult, most: int) -> Iterator[Figure]:
    details = measurement.details
    places: dict[str, dict[str, list[svg.Point]]] = {}
    for name, series in details.memory.items():
        if len(points := svg.finite(series)) > 1:
            place = "main process" if name in _HOST_SERIES else name
            places.setdefault(place, {})[name] = points
    for place, group in places.items():
        every = [point for points in group.values() for point in points]
        y = svg.linear([_LEAST_BYTES, *(value for _, value in every)], units.size, binary=True)
        x = svg.counting([step for step, _ in every])
        plot = svg.Plot(x, y, STEP_NOUNS.get(measurement.kind, "step"))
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


def _where(measurement: MeasurementResult, footprint: Footprint) -> str:
    where = f" on {footprint.device}" if len(footprint.devices) > 1 else ""
    total = measurement.metrics.get("total_memory")
    rows = (row for row in measurement.details.sizes if row.metrics.get("total_memory") == total)
    return where + next((f" at size {text.size_label(row)}" for row in rows), "")


def _moment(footprint: Footprint) -> str:
    if not footprint.operator:
        return "Sizes are those at the peak."
    if footprint.stage == "forward" and not footprint.module:  # it may be no model's, as in a load
        return f"Sizes are those at the peak, at {footprint.operator}."
    in_module = footprint.module and footprint.stage != "optimizer step"
    module = with_layer(footprint.module, footprint.layer)
    inside = f" of module {module}" if in_module else ""
    return (
        f"Sizes are those at the peak: in the {footprint.stage}{inside}, at {footprint.operator}."
    )


def through_step(measurement: MeasurementResult) -> Iterator[Figure]:
    footprint = measurement.details.footprint
    if footprint is None or (total := sum(footprint.kinds.values())) <= 0:
        return
    judged, where = held(measurement, "total_memory"), _where(measurement, footprint)
    series = {kind: footprint.series[kind] for kind in KINDS if footprint.series.get(kind)}
    moments = list(zip(*series.values(), strict=False))
    peak = f"total_memory {units.size(total)}"
    if len(set(moments)) < 2:
        if len(footprint.kinds) > 1:
            bars = [Bar(k, units.size(n), 0, 100 * n / total) for k, n in footprint.kinds.items()]
            limit = f", limit {units.size(judged.limit)}" if judged else ""
            remark = f"{peak}{limit}. {_moment(footprint)}"
            yield Figure(f"Memory at its peak{where}", bars=bars, remark=remark)
        return
    totals = [sum(each) for each in moments]
    limits = judged.near([total]) if judged else []
    y = svg.linear([total, *totals, *limits], units.size, binary=True)
    last = len(moments) - 1
    plot = svg.Plot(svg.Axis(0, last, [(0, "start"), (last, "end")]), y, "allocations, in order")
    for depth, kind in reversed(list(enumerate(series, 1))):
        plot.area([(at, sum(each[:depth])) for at, each in enumerate(moments)], _STYLES[kind])
    for each in limits:
        plot.level(each, "limit")
    plot.dot((totals.index(max(totals)), total), "", peak)
    legend = [("", peak), *([judged.key(drawn=bool(limits))] if judged else [])]
    legend += [
        (f"area {_STYLES[kind]}", f"{kind} {units.size(footprint.kinds.get(kind, 0))}")
        for kind in series
    ]
    step = f"one {STEP_NOUNS.get(measurement.kind, 'step')}"
    title = f"Memory through {_SPANS.get(measurement.kind, step)}{where}"
    summary = f"{title}. At the peak: {', '.join(label for _, label in legend)}"
    yield Figure(title, plot.render(summary), legend, remark=_moment(footprint))
