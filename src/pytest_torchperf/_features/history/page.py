"""A history as one page with plots, which needs no network and no script."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from ..._model.files import replace_file
from ..._model.metrics import METRICS
from ..._model.units import percent
from ..._reports import svg
from ..._reports.document import GENERATOR, ReportError
from ..._reports.figures import Figure
from ..._reports.gains import gain
from ..._reports.page import render
from ..._reports.text import show
from . import drift
from .log import History
from .repository import Commit
from .tracks import Point, Series

_GENERATOR = f"{GENERATOR} history"
#: The page names its generator within this many bytes.
_HEAD_BYTES = 400
#: More dots would merge into a band.
_MOST_DOTS, _MOST_POINTS = 40, 300
_OPEN_TESTS = 3


def _dates(commits: Sequence[Commit]) -> svg.Axis:
    """One unit for each commit. The last value holds a little longer, so that it can be seen."""
    marked = sorted({0, len(commits) // 2, len(commits) - 1})
    return svg.Axis(0, len(commits) - 0.5, [(at, commits[at].date) for at in marked])


def _figure(series: Series, x: svg.Axis, numbers: Mapping[str, int]) -> Figure:
    metric, lowest = series.key.metric, series.lowest.value
    values = [point.value for point in series.points]
    unit = METRICS[metric].unit if metric in METRICS else "count"
    # From zero, the few per cent that add up to a drift would be a flat line.
    if lowest > 0 and unit != "exponent" and math.isfinite(max(values) / lowest):
        values = [value / lowest - 1 for value in values]
        y = svg.linear(values, lambda at: f"+{percent(at)}" if at else show(metric, lowest))
    else:
        y = svg.linear(values, partial(show, metric), binary=unit == "B")
    dots = [(numbers[p.commit.id], at) for p, at in zip(series.points, values, strict=True)]
    corners: list[svg.Point] = [dots[0]]
    for (_, level), (at, value) in itertools.pairwise([*dots, (x.high, values[-1])]):
        corners += [(at, level), (at, value)]
    plot = svg.Plot(x, y, "commits that changed a baseline")
    plot.line(svg.thinned(corners, _MOST_POINTS), "first")
    if len(dots) <= _MOST_DOTS:
        for dot, (point, change) in zip(dots, drift.steps(series), strict=True):
            figures = f"{show(metric, point.value)} {change}".rstrip()
            plot.dot(dot, "", f"{figures} in {point.commit.short}: {point.commit.subject}")
    title, standing = drift.title(series), drift.standing(series)
    return Figure(title, plot.render(f"{title}: {standing}"), remark=standing)


def _rows(
    test: drift.Drift, numbers: Mapping[str, int]
) -> list[tuple[Commit, list[Commit], list[tuple[Series, Point, str]]]]:
    """Newest first: a commit, those that it merged, and the counts that it moved."""
    moves: dict[Commit, list[tuple[Series, Point, str]]] = {}
    for series in test.moved:
        for point, change in drift.steps(series):
            moves.setdefault(point.commit, []).append((series, point, change))
    return [
        (commit, list(dict.fromkeys(one for _, point, _ in each for one in point.via)), each)
        for commit, each in sorted(moves.items(), key=lambda pair: -numbers[pair[0].id])
    ]


def to_html(history: History, tests: Sequence[drift.Drift], notes: Sequence[str]) -> str:
    numbers = {commit.id: number for number, commit in enumerate(history.commits)}
    return render(
        "history.html",
        generator=_GENERATOR,
        history=history,
        tests=tests,
        notes=notes,
        drift=drift,
        gain=gain,
        open_tests=_OPEN_TESTS,
        figure=partial(_figure, x=_dates(history.commits), numbers=numbers),
        rows=partial(_rows, numbers=numbers),
    )


def write(page: str, folder: Path) -> Path:
    """Replaces no file but an earlier page of this kind."""
    file = folder / "index.html"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if file.exists() and _GENERATOR.encode() not in file.read_bytes()[:_HEAD_BYTES]:
            raise ReportError(f"{file} is not a page of history. Choose another folder with -o.")
        replace_file(file, page.encode())
    except OSError as error:
        cause = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror
        raise ReportError(f"cannot write {file}: {cause}") from None
    return file
