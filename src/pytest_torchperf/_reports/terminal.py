"""The table and the closing summary, as lines that fit a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import Literal, NamedTuple

from .._model import units
from .._model.metrics import METRICS
from .._model.results import MeasurementResult, SizeResult, Verdict
from . import text, triage
from .document import Report
from .triage import Entry

Tone = Literal["", "bold", "red", "yellow", "cyan"]

#: Without the table, a list stops after this many tests, so that it cannot bury pytest's own.
_BRIEF_TESTS = 10
#: Or once it has this many lines, with no more than so many findings of a test.
_BRIEF_LINES = 30
_BRIEF_FINDINGS = 5
_LONGEST_NAME = 22
#: Lines after which the header is repeated, so that one is always on screen.
_HEADER_EVERY = 40
_GAP = "  "
_UNJUDGED_HINT = "Wrap their work with the `torchperf` fixture, or set a limit such as max_time."
_WORDS: dict[Verdict | None, tuple[str, Tone]] = {
    "fail": ("FAIL", "red"),
    "inconclusive": ("unsure", "yellow"),
    "note": ("note", "cyan"),
    "pass": ("pass", ""),
}


class Line(NamedTuple):
    text: str
    tone: Tone = ""


def _wrapped(content: str, width: int, indent: int = 0, tone: Tone = "") -> Iterator[Line]:
    """Words stay whole, so that a long test id or path can still be copied."""
    own = len(content) - len(content.lstrip(" "))
    for piece in textwrap.wrap(
        content,
        width,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + own + 2),
        break_long_words=False,
        break_on_hyphens=False,
    ):
        yield Line(piece, tone)


def _shortened(name: str, width: int) -> str:
    """The end of a test id or a name tells it from its neighbours, so the start gives way."""
    return name if len(name) <= width else "..." + name[3 - width :]


def _heading(metric: str) -> tuple[str, str]:
    above, _, below = metric.rpartition("_")
    return above, below


def _cell(metric: str, metrics: dict[str, float]) -> str:
    return text.show(metric, metrics.get(metric)).replace("/step", "")


class _Grid:
    """As many metrics as fit between a row's name and its verdict."""

    def __init__(self, measurements: list[MeasurementResult], width: int) -> None:
        rows = [(f"  {text.plain(each.name)}", each.metrics) for each in measurements]
        rows += [
            (f"    {text.size_label(row)}", row.metrics)
            for each in measurements
            for row in each.details.sizes
        ]
        self._name_width = min(max((len(name) for name, _ in rows), default=0), _LONGEST_NAME)
        room = width - self._name_width - len(f"{_GAP}predicted")
        if not any(row.predicted for each in measurements for row in each.details.sizes):
            room = width - self._name_width - len(f"{_GAP}verdict")
        # A sweep's own metrics are its exponents; what its sizes measured needs columns too.
        sizes = [
            MeasurementResult(name, metrics, []) for name, metrics in rows[len(measurements) :]
        ]
        widths = {}
        for metric in triage.columns(measurements + sizes):
            cells = [*_heading(metric), *(_cell(metric, metrics) for _, metrics in rows)]
            needed = max(map(len, cells)) + len(_GAP)
            if metric in text.COLUMNS and needed <= room:
                widths[metric] = needed
                room -= needed
        self.widths = {metric: widths[metric] for metric in text.COLUMNS if metric in widths}

    def _line(self, name: str, cells: list[str], last: str, indent: int = 0) -> str:
        label = " " * indent + _shortened(name, self._name_width - indent)
        body = "".join(map(str.rjust, cells, self.widths.values()))
        return f"{label.ljust(self._name_width)}{body}{_GAP}{last}".rstrip()

    def header(self) -> Iterator[Line]:
        for part, last in enumerate(("", "verdict")):
            if line := self._line("", [_heading(each)[part] for each in self.widths], last):
                yield Line(line, "bold")

    def row(self, name: str, metrics: dict[str, float], last: str, indent: int) -> str:
        return self._line(name, [_cell(each, metrics) for each in self.widths], last, indent)


def _size_lines(grid: _Grid, row: SizeResult, width: int) -> Iterator[Line]:
    word = text.size_status(row).replace("measured", "")
    yield Line(grid.row(text.size_label(row), row.metrics, word, 4), "red" if row.error else "")
    beside = [
        f"{text.plain(name)} {text.show(name, value)}"
        for name, value in text.finite(row.metrics).items()
        if text.is_by_device(name) or (name == "throughput" and name not in grid.widths)
    ]
    yield from _wrapped(", ".join(beside), width, 6)


def _table(tests: list[Entry], width: int) -> Iterator[Line]:
    measurements = [each for entry in tests for each in entry.test.measurements]
    grid = _Grid(measurements, width)
    since_header = _HEADER_EVERY if measurements else 0
    for entry in tests:
        if since_header >= _HEADER_EVERY:
            yield from grid.header()
            since_header = 0
        since_header += 1 + len(entry.test.measurements) if measurements else 0
        outcome = "" if entry.test.outcome == "passed" else f" ({text.plain(entry.test.outcome)})"
        name = _shortened(text.plain(entry.test.id), width - len(outcome))
        yield Line(name + outcome, "red" if entry.standing == "failed" else "bold")
        for each in entry.test.measurements:
            word, tone = _WORDS.get(triage.verdict(each.findings), ("", ""))
            yield Line(grid.row(text.plain(each.name), each.metrics, word, 2), tone)
            for row in each.details.sizes:
                yield from _size_lines(grid, row, width)
            if exponents := [
                f"{text.plain(name)} {text.show(name, value)}"
                for name, value in text.finite(each.metrics).items()
                if name.endswith("_exponent")
            ]:
                yield from _wrapped(", ".join(exponents), width, 4)
            for paired in each.details.intervals:
                yield from _wrapped(f"paired {text.interval(paired)}", width, 4)
    if any(METRICS[each].kind in ("growth", "rate") for each in grid.widths.keys() & METRICS):
        yield Line("Growth is per step.")


def _findings(
    entry: Entry, verdict: Verdict, width: int, *, causes: bool, most: int | None = None
) -> Iterator[Line]:
    yield Line(_shortened(text.plain(entry.test.id), width))
    findings = entry.findings(verdict)
    for name, found in findings[:most]:
        headline, *rest = text.lines(found.message)
        yield from _wrapped(f"{text.plain(name)}: {headline}", width, 2)
        for line in rest if causes else ():
            # A command is for pasting, so it stays on one line.
            yield from _wrapped(line, width + len(line) * ("--torchperf-update" in line), 4)
    if most is not None and len(findings) > most:
        yield Line(f"  ... and {units.plural(len(findings) - most, 'more finding')}")
    if verdict == "fail" and entry.cause_outside:
        yield from _wrapped(entry.cause_outside, width, 2)


def _more(left_out: int) -> Iterator[Line]:
    if left_out > 0:
        yield Line(f"... and {left_out:,} more; --torchperf-report lists them all.")


def _listed(tests: list[Entry], verdict: Verdict, width: int, *, brief: bool) -> list[Line]:
    lines: list[Line] = []
    most = _BRIEF_FINDINGS if brief else None
    for shown, entry in enumerate(tests):
        if brief and (shown >= _BRIEF_TESTS or len(lines) >= _BRIEF_LINES):
            return [*lines, *_more(len(tests) - shown)]
        lines += _findings(entry, verdict, width, causes=True, most=most)
    return lines


def _remarks(
    report: Report, tests: list[Entry], width: int, *, brief: bool
) -> Iterator[list[Line]]:
    """What would otherwise pass in silence, as paragraphs."""
    if warned := [entry for entry in tests if entry.standing == "warned"]:
        title = f"Would fail, but only reported ({units.plural(len(warned), 'test')}):"
        yield [Line(title, "yellow"), *_listed(warned, "fail", width, brief=brief)]
    if unsure := [entry for entry in tests if entry.findings("inconclusive")]:
        title = f"Inconclusive ({units.plural(len(unsure), 'test')}):"
        yield [Line(title, "yellow"), *_listed(unsure, "inconclusive", width, brief=brief)]
    if empty := report.unjudged:
        most = _BRIEF_TESTS if brief else len(empty)
        title = f"Nothing could be judged in {units.plural(len(empty), 'test')}:"
        names = [Line(f"  {_shortened(text.plain(name), width - 2)}") for name in empty[:most]]
        hint = _wrapped(_UNJUDGED_HINT, width)
        yield [Line(title, "yellow"), *names, *_more(len(empty) - most), *hint]
    if gaps := triage.comparison_gaps(tests):
        yield [line for gap in gaps for line in _wrapped(gap, width, tone="yellow")]


def _joined(paragraphs: list[list[Line]]) -> list[Line]:
    spaced = [line for each in paragraphs if each for line in (Line(""), *each)][1:]
    return [Line(text.for_terminal(line.text), line.tone) for line in spaced]


def closing(report: Report, width: int) -> list[Line]:
    """For a run without a report. Empty if there is nothing to say."""
    tests = sorted(triage.entries(report), key=triage.severity)
    return _joined(list(_remarks(report, tests, width, brief=True)))


def full(report: Report, width: int, *, causes: bool) -> list[Line]:
    """The table and every remark. `causes`: of failures too, which pytest has already printed."""
    ran = triage.entries(report)
    tests = sorted(ran, key=triage.severity)
    paragraphs = [list(_table(ran, width))]
    if noted := [entry for entry in tests if entry.has_notes]:
        body = [line for each in noted for line in _findings(each, "note", width, causes=True)]
        paragraphs.append([Line(f"Notes ({units.plural(len(noted), 'test')}):", "cyan"), *body])
    paragraphs += _remarks(report, tests, width, brief=False)
    if failed := [entry for entry in tests if entry.standing == "failed"]:
        body = [line for each in failed for line in _findings(each, "fail", width, causes=causes)]
        paragraphs.append([Line(f"Failed ({units.plural(len(failed), 'test')}):", "red"), *body])
    ending = [
        line
        for reason in report.incomplete
        for line in _wrapped(f"Incomplete: {text.plain(reason)}.", width, tone="yellow")
    ]
    total = triage.counts_in_words(tests) or "No test was measured"
    return _joined([*paragraphs, [*ending, *_wrapped(f"{total}.", width, tone="bold")]])
