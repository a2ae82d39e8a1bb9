"""`summary.md`: a pull-request comment, worst first."""

from __future__ import annotations

import math
from collections.abc import Iterator

from .._model.metrics import METRICS
from .._model.results import Finding, MeasurementResult
from .._model.units import distance, plural
from . import text, triage
from .document import GENERATOR, Report
from .gains import gain
from .markup import COMMENT_BYTES, Section, block, code, fitted, folded, header, row
from .story import told
from .triage import ReportedTest

_COLUMNS = 6
_INTERNAL_ERRORS = 3
_ELSEWHERE = "the report's index.html"


def _findings(entry: ReportedTest, findings: list[tuple[str, Finding]]) -> str:
    return f"#### {code(entry.test.id)}\n\n{block(told(findings))}"


def _failure(entry: ReportedTest) -> str:
    """The test's own failure comes first."""
    outside = f"{entry.cause_outside}\n\n" if entry.cause_outside else ""
    parts = "\n".join(map(text.plain, entry.test.reason.split("\n"))), told(entry.findings("fail"))
    return f"#### {code(entry.test.id)}\n\n{outside}{''.join(map(block, filter(None, parts)))}"


def _internal(tests: list[ReportedTest]) -> Section:
    """Only the first few, so that they cannot crowd out the failures."""
    listed = triage.internal_errors(tests)
    groups = triage.groups(listed)
    items = [
        f"#### {code(g.test)}{g.others}\n\n{block(text.described(g.measurement, g.found))}"
        for g in groups[:_INTERNAL_ERRORS]
    ]
    if left_out := len(groups) - len(items):
        items.append(f"_{plural(left_out, 'more error')} in {_ELSEWHERE}._\n\n")
    title = f"### {triage.INTERNAL_TITLE} ({plural(len(listed), 'test')})\n\n"
    return Section(title, items, "error")


def _references(measurement: MeasurementResult) -> dict[str, tuple[float, float]]:
    """Before and after, for each metric that was compared with a baseline or a ref."""
    return {
        found.metric: (found.before, found.value)
        for found in measurement.findings
        if found.before is not None and found.value is not None
        if math.isfinite(found.before + found.value)
    }


def _cells(measurement: MeasurementResult, metrics: list[str]) -> Iterator[str]:
    failed = {found.metric for found in measurement.findings if found.verdict == "fail"}
    references = _references(measurement)
    for metric in metrics:
        cell = text.show(metric, measurement.metrics.get(metric))
        if metric in references:
            cell = " → ".join(text.show(metric, each) for each in references[metric])
        yield f"**{cell}**" if cell and metric in failed else cell


def _table(tests: list[ReportedTest]) -> Section:
    rows = [(entry, each) for entry in tests for each in entry.test.measurements]
    measurements = [each for _, each in rows]
    best = triage.columns(measurements, [each.metrics for each in measurements])[:_COLUMNS]
    metrics = [name for name in METRICS if name in best]
    lines = []
    for entry, each in rows:
        verdict = (triage.verdict(each.findings) or "").replace("_", " ")
        lines.append(row(code(entry.test.id), code(each.name), verdict, *_cells(each, metrics)))
    titles = header("Test", "Measurement", "Verdict", *(f"{name}:" for name in metrics))
    return folded("All measurements", titles, lines, "measurement")


def _moved(tests: list[ReportedTest]) -> Section:
    """Every count that differs from its reference, within its tolerance or not."""
    moves = [
        (entry.test.id, each, metric, *both)
        for entry in tests
        for each in entry.test.measurements
        for metric, both in _references(each).items()
        if both[0] != both[1] and metric in METRICS and METRICS[metric].tolerance is not None
    ]
    lines = []
    for test, each, metric, *both in sorted(moves, key=lambda move: -distance(*move[2:])):
        verdicts = {found.verdict for found in each.findings if found.metric == metric}
        change = gain(metric, *both) + ", not compared" * ("not_comparable" in verdicts)
        figures = (text.show(metric, value) for value in both)
        lines.append(row(code(test), code(each.name), code(metric), *figures, change))
    titles = header("Test", "Measurement", "Metric", "Before:", "After:", "Change:")
    return Section(f"### Counts that moved\n\n{titles}", lines, "count", "\n")


def _paired(tests: list[ReportedTest]) -> Section:
    measured = ((entry.test.id, each) for entry in tests for each in entry.test.measurements)
    rows = [(test, each, paired) for test, each in measured for paired in each.details.intervals]
    lines = []
    for test, each, paired in sorted(rows, key=lambda each: -each[2].estimate):
        both = _references(each).get(paired.metric, (None, None))
        times = (text.show(paired.metric, value) for value in both)
        figures = text.change(paired.estimate), text.span(paired), str(paired.pairs)
        lines.append(row(code(test), code(each.name), code(paired.metric), *times, *figures))
    columns = "Before:", "After:", "Change:", "Interval:", "Pairs:"
    opening = f"### Paired comparisons\n\n{header('Test', 'Measurement', 'Metric', *columns)}"
    return Section(opening, lines, "comparison", "\n")


def _sections(report: Report, tests: list[ReportedTest]) -> Iterator[Section]:
    yield _internal(tests)
    for standing, title in (("failed", "Failed"), ("warned", "Would fail, but only reported")):
        items = [_failure(t) for t in tests if t.standing == standing]
        yield Section(f"### {title}\n\n", items, "test")
    unsure = [_findings(*each) for each in triage.listed(tests, "inconclusive")]
    yield Section("### Inconclusive\n\n", unsure, "test")
    empty = [f"- {code(name)}\n" for name in report.unjudged]
    yield Section("### Nothing could be judged\n\n", empty, "test", "\n")
    yield _paired(tests)
    yield _moved(tests)
    notes = [_findings(entry, entry.findings("note")) for entry in tests if entry.has_notes]
    yield folded(f"Notes on {plural(len(notes), 'test')}", "", notes, "test")
    yield _table(tests)
    machines = [f"- {code(each)}\n" for each in text.machines(report.environments)]
    yield Section("Measured on:\n\n", machines, "machine", "\n")


def to_markdown(report: Report, most_bytes: int = COMMENT_BYTES) -> str:
    """Whatever does not fit in `most_bytes` is counted instead of shown."""
    tests = triage.entries(report)
    parts = [f"<!-- {GENERATOR} -->\n## torchperf: {triage.headline(report, tests)}\n\n"]
    if len(triage.tally(tests)) > 1:
        parts.append(f"{triage.counts_in_words(tests)}.\n\n")
    caveats = [f"Incomplete: {text.plain(reason)}." for reason in report.incomplete]
    if caveats := caveats + triage.comparison_gaps(tests):
        parts.append(block("\n".join(caveats)))
    return fitted("".join(parts), _sections(report, tests), most_bytes, _ELSEWHERE)
