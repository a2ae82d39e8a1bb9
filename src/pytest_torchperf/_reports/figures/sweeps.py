"""A sweep's metrics by size."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

from ..._model import units
from ..._model.details import SizeResult
from ..._model.metrics import METRICS
from ..._model.results import MeasurementResult
from .. import svg, text
from .figure import Figure
from .limits import Held, held

#: Any other metric is drawn where it did not pass; `total_memory` wherever it has a limit.
_ALWAYS = ("time", "peak_memory", "flops")
_MOST_FAILED, _LABEL_LETTERS = 6, 40


def _extent(row: SizeResult) -> int:
    return math.prod(row.size)


def _figure(rows: Sequence[SizeResult], metric: str, judged: Held | None) -> Figure:
    extents = svg.Axis(_extent(rows[0]), _extent(rows[-1]), (), log=True)
    exact = [extents.share(_extent(row)) for row in rows]
    placed = list(zip(places := svg.spaced(exact), rows, strict=True))
    known = [(x, row) for x, row in placed if 0 < row.metrics.get(metric, 0) < math.inf]
    points, shown = [(x, row.metrics[metric]) for x, row in known], partial(units.show, metric)
    limit = judged.near(value for _, value in points) if judged else []
    y = svg.logarithmic(
        [*(v for _, v in points), *limit], shown, binary=METRICS[metric].unit == "B"
    )
    labelled = sorted(placed, key=lambda pair: not pair[1].error)
    ticks = [(x, text.shortened(text.size_label(row), _LABEL_LETTERS)) for x, row in labelled]
    plot = svg.Plot(svg.Axis(-0.02, 1, ticks), y, "size")
    measured = [at for at, (_, row) in zip(points, known, strict=True) if not row.predicted]
    legend = [("first", "measured")] if measured else []
    if len(measured) < len(points):
        plot.line(points, "first guess")
        legend.append(("hollow", "predicted"))
    plot.line(measured, "first")
    for each in limit:
        plot.level(each, "limit")
    remark = ""
    for at, (_, row) in zip(points, known, strict=True):
        label = f"{text.size_label(row)}: {shown(at[1])}" + " (predicted)" * row.predicted
        plot.dot(at, "hollow" if row.predicted else "", label)
        if judged and at[1] == judged.value:
            remark = f"Judged at size {label}."
    if judged:
        legend.append(judged.key(drawn=bool(limit)))
    if failed := {x: text.size_label(row) for x, row in placed if row.error}:
        plot.boundaries(list(failed))
        names = [*failed.values()][:_MOST_FAILED] + ["..."] * (len(failed) > _MOST_FAILED)
        legend.append(("boundary", f"failed: {', '.join(names)}"))
    if any(abs(a - b) > 0.01 for a, b in zip(exact, places, strict=True)):
        remark = f"{remark} Sizes that lie close together are drawn apart.".lstrip()
    title = f"{metric} by size, log axes"
    drawing = plot.render(f"{title}; the table has the values", every_label=True)
    return Figure(title, drawing, legend, remark=remark)


def by_size(measurement: MeasurementResult) -> Iterator[Figure]:
    rows = sorted((row for row in measurement.details.sizes if _extent(row) > 0), key=_extent)
    for metric in METRICS if rows else ():
        values = [v for row in rows if 0 < (v := row.metrics.get(metric, 0)) < math.inf]
        if len(values) < 2:
            continue
        judged = held(measurement, metric, *values)
        if metric in _ALWAYS or (judged and (judged.verdict != "pass" or metric == "total_memory")):
            yield _figure(rows, metric, judged)
