"""The terminal's table of measurements."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from .._model.details import SizeResult
from .._model.metrics import METRICS
from .._model.results import VERDICTS, MeasurementResult, Verdict
from .._model.units import plural
from . import text, triage
from .text import Line, Tone, shortened, wrapped
from .triage import ReportedTest

_LONGEST_NAME = 22
#: Lines after which the header is repeated, so that one is always on screen.
_HEADER_EVERY = 40
#: A header, a test and its row.
_LEAST_LINES = 4
_GAP = "  "
_WORDS: dict[Verdict | None, tuple[str, Tone]] = {
    "fail": ("FAIL", "red"),
    "inconclusive": ("unsure", "yellow"),
    "note": ("note", "cyan"),
    "pass": ("pass", ""),
}


def _cell(metric: str, metrics: dict[str, float]) -> str:
    return text.show(metric, metrics.get(metric)).replace("/step", "")


class _Grid:
    """As many metrics as fit between a row's name and its verdict."""

    def __init__(self, measurements: list[MeasurementResult], width: int) -> None:
        rows = [(f"  {text.plain(each.name)}", each.metrics) for each in measurements]
        sizes = [row for each in measurements for row in each.details.sizes]
        rows += [(f"    {text.size_label(row)}", row.metrics) for row in sizes]
        self._name_width = min(max((len(name) for name, _ in rows), default=0), _LONGEST_NAME)
        last = "predicted" if any(row.predicted for row in sizes) else "verdict"
        room = width - self._name_width - len(_GAP + last)
        widths = {}
        # A sweep's own metrics are its exponents; what its sizes measured needs columns too.
        for metric in triage.columns(measurements, [metrics for _, metrics in rows]):
            cells = [*metric.rsplit("_", 1), *(_cell(metric, metrics) for _, metrics in rows)]
            needed = max(map(len, cells)) + len(_GAP)
            if metric in text.COLUMNS and needed <= room:
                widths[metric] = needed
                room -= needed
        self.widths = {metric: widths[metric] for metric in text.COLUMNS if metric in widths}

    def _line(self, name: str, cells: list[str], last: str, indent: int = 0) -> str:
        label = " " * indent + shortened(name, self._name_width - indent)
        body = "".join(map(str.rjust, cells, self.widths.values()))
        return f"{label.ljust(self._name_width)}{body}{_GAP}{last}".rstrip()

    def header(self) -> Iterator[Line]:
        for part, last in ((0, ""), (2, "verdict")):
            if line := self._line("", [each.rpartition("_")[part] for each in self.widths], last):
                yield Line(line, "bold")

    def row(self, name: str, metrics: dict[str, float], last: str, indent: int) -> str:
        return self._line(name, [_cell(each, metrics) for each in self.widths], last, indent)


def _beside(metrics: dict[str, float], wanted: Callable[[str], bool]) -> str:
    """Metrics that have no column."""
    shown = filter(wanted, text.finite(metrics))
    return ", ".join(f"{text.plain(name)} {text.show(name, metrics[name])}" for name in shown)


def _failed_at(each: MeasurementResult, row: SizeResult) -> str:
    """The figures of this size by which its sweep failed."""
    failed = {f.metric: f.value for f in each.findings if f.verdict == "fail" and f.value}
    return _beside(failed, lambda metric: triage.size_with(each, metric, failed[metric]) is row)


def _measurement(grid: _Grid, each: MeasurementResult, width: int) -> Iterator[Line]:
    word, tone = _WORDS.get(triage.verdict(each.findings), ("", ""))
    yield Line(grid.row(text.plain(each.name), each.metrics, word, 2), tone)
    if each.details.dry_run and each.metrics:
        held = _beside(each.metrics, lambda name: name in {"total_memory"} - grid.widths.keys())
        yield from wrapped(f"predicted by a dry run{': ' * bool(held)}{held}", width, 4)
    spare = {"throughput"} - grid.widths.keys()
    for row in each.details.sizes:
        word, over = text.size_status(row).replace("measured", ""), _failed_at(each, row)
        tone = "red" if row.error or over else ""
        yield Line(grid.row(text.size_label(row), row.metrics, word, 4), tone)
        yield from wrapped(over and f"fails with {over}", width, 6)
        beside = _beside(row.metrics, lambda name: text.is_by_device(name) or name in spare)
        yield from wrapped(beside, width, 6)
    ratios = {"speedup", "memory_ratio"} - grid.widths.keys()
    beside = _beside(each.metrics, lambda name: name.endswith("_exponent") or name in ratios)
    yield from wrapped(beside, width, 4)
    for paired in each.details.intervals:
        change = f"{text.plain(paired.metric)} {text.change(paired.estimate)}"
        spread = f"({text.span(paired)}) over {plural(paired.pairs, 'pair')}"
        yield from wrapped(f"paired {change} {spread}", width, 4)


def table(tests: list[ReportedTest], width: int) -> Iterator[Line]:
    measurements = [each for entry in tests for each in entry.test.measurements]
    grid = _Grid(measurements, width)
    since_header = _HEADER_EVERY if measurements else 0
    for entry in tests:
        if since_header >= _HEADER_EVERY:
            yield from grid.header()
            since_header = 0
        since_header += 1 + len(entry.test.measurements) if measurements else 0
        outcome = "" if entry.test.outcome == "passed" else f" ({text.plain(entry.test.outcome)})"
        name = shortened(text.plain(entry.test.id), width - len(outcome))
        yield Line(name + outcome, "red" if entry.standing == "failed" else "bold")
        for each in entry.test.measurements:
            yield from _measurement(grid, each, width)
    if any(METRICS[each].unit.endswith("/step") for each in grid.widths.keys() & METRICS):
        yield Line("Growth is per step.")


def _rank(measurement: MeasurementResult) -> tuple[int, float]:
    """Worst first. Where nothing is wrong, the slowest is the most telling."""
    verdict = triage.verdict(measurement.findings) or "pass"
    time = text.finite(measurement.metrics).get("time", 0.0)
    return min(VERDICTS.index(verdict), VERDICTS.index("pass")), -time


def worst_first(tests: list[ReportedTest]) -> list[ReportedTest]:
    """Each test that measured anything, with its worst measurement alone."""
    pairs = [(t, min(t.test.measurements, key=_rank)) for t in tests if t.test.measurements]
    pairs.sort(key=lambda p: (triage.severity(p[0]), _rank(p[1])))
    # A test with nothing judged, or with no figures, is listed elsewhere and has no row to read.
    pairs.sort(key=lambda p: p[0].standing == "unjudged" or not p[1].metrics)
    return [replace(entry, test=replace(entry.test, measurements=[each])) for entry, each in pairs]


def excerpt(worst: list[ReportedTest], width: int, room: int) -> list[Line]:
    """As many of the `worst` as fit in `room` lines, and at least one."""
    shown = worst[: max(1, room // 2)]
    while len(lines := list(table(shown, width))) >= room and len(shown) > 1:
        shown = shown[:-1]
    some = f"{len(shown)} of {plural(len(worst), 'test')}"
    title = Line(f"The worst measurement of {'each test' if shown == worst else some}:", "bold")
    return [title, *lines[: max(room, _LEAST_LINES)]] if lines else []
