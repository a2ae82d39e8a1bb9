"""`summary.md`: a pull-request comment, worst first."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass

from .._model.metrics import METRICS
from .._model.results import Finding
from .._model.units import plural
from . import text, triage
from .document import GENERATOR, Report
from .story import told
from .triage import ReportedTest

#: GitHub refuses a comment of more than 65,536 characters.
COMMENT_BYTES = 60_000
#: One test may take no more than this, so that it cannot crowd out the others.
_TEST_CHARACTERS = 4_000
_NAME_CHARACTERS = 300
_COLUMNS = 6
_INTERNAL_ERRORS = 3
#: Kept back for a section's last line, which says how much was left out.
_RESERVE_BYTES = 100
#: What Markdown acts on inside a line. An underscore within a word is not, and is very common.
_ACTIVE = re.compile(r"[\\`*~|$]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])")


def _code(content: str) -> str:
    """Not a backtick span, which cannot hold a pipe inside a table."""
    escaped = html.escape(text.cut(text.plain(content), _NAME_CHARACTERS), quote=False)
    return f"<code>{_ACTIVE.sub(lambda match: f'&#{ord(match[0])};', escaped)}</code>"


def _block(content: str) -> str:
    return f"<pre>{html.escape(text.cut(content, _TEST_CHARACTERS), quote=False)}</pre>\n\n"


@dataclass(frozen=True)
class _Section:
    opening: str
    items: list[str]
    noun: str
    closing: str = ""


def _findings(entry: ReportedTest, findings: list[tuple[str, Finding]]) -> str:
    explanation = _block(told(findings)) if findings else f"{entry.cause_outside}\n\n"
    return f"#### {_code(entry.test.id)}\n\n{explanation}"


def _internal(tests: list[ReportedTest]) -> _Section:
    """Only the first few, so that they cannot crowd out the failures."""
    listed = triage.internal_errors(tests)
    groups = triage.groups(listed)
    items = [
        f"#### {_code(g.test)}{g.others}\n\n{_block(text.described(g.measurement, g.found))}"
        for g in groups[:_INTERNAL_ERRORS]
    ]
    if left_out := len(groups) - len(items):
        items.append(f"_{plural(left_out, 'more error')} in the report's index.html._\n\n")
    title = f"### {triage.INTERNAL_TITLE} ({plural(len(listed), 'test')})\n\n"
    return _Section(title, items, "error")


def _folded(title: str, opening: str, items: list[str], noun: str) -> _Section:
    summary = f"<details><summary>{title}</summary>\n\n"
    return _Section(summary + opening, items, noun, "\n</details>\n\n")


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |\n"


def _table(tests: list[ReportedTest]) -> _Section:
    rows = [(entry, each) for entry in tests for each in entry.test.measurements]
    measurements = [each for _, each in rows]
    best = triage.columns(measurements, [each.metrics for each in measurements])[:_COLUMNS]
    metrics = [name for name in METRICS if name in best]
    lines = []
    for entry, each in rows:
        failed = {found.metric for found in each.findings if found.verdict == "fail"}
        shown = {name: text.show(name, each.metrics.get(name)) for name in metrics}
        cells = (f"**{cell}**" if cell and name in failed else cell for name, cell in shown.items())
        verdict = (triage.verdict(each.findings) or "").replace("_", " ")
        lines.append(_row(_code(entry.test.id), _code(each.name), verdict, *cells))
    header = _row("Test", "Measurement", "Verdict", *metrics)
    rule = "|---|---|---|" + "--:|" * len(metrics)
    return _folded("All measurements", f"{header}{rule}\n", lines, "measurement")


def _paired(tests: list[ReportedTest]) -> _Section:
    measured = ((entry.test.id, each) for entry in tests for each in entry.test.measurements)
    rows = [(test, each.name, row) for test, each in measured for row in each.details.intervals]
    lines = []
    for test, name, row in sorted(rows, key=lambda each: -each[2].estimate):
        figures = text.change(row.estimate), text.span(row), str(row.pairs)
        lines.append(_row(_code(test), _code(name), _code(row.metric), *figures))
    header = _row("Test", "Measurement", "Metric", "Change", "Interval", "Pairs")
    opening = f"### Paired comparisons\n\n{header}|---|---|---|--:|--:|--:|\n"
    return _Section(opening, lines, "comparison", "\n")


def _sections(report: Report, tests: list[ReportedTest]) -> Iterator[_Section]:
    yield _internal(tests)
    for standing, title in (("failed", "Failed"), ("warned", "Would fail, but only reported")):
        items = [_findings(t, t.findings("fail")) for t in tests if t.standing == standing]
        yield _Section(f"### {title}\n\n", items, "test")
    unsure = [_findings(*each) for each in triage.listed(tests, "inconclusive")]
    yield _Section("### Inconclusive\n\n", unsure, "test")
    empty = [f"- {_code(name)}\n" for name in report.unjudged]
    yield _Section("### Nothing could be judged\n\n", empty, "test", "\n")
    yield _paired(tests)
    notes = [_findings(entry, entry.findings("note")) for entry in tests if entry.has_notes]
    yield _folded(f"Notes on {plural(len(notes), 'test')}", "", notes, "test")
    yield _table(tests)
    machines = [f"- {_code(text.machine(each))}\n" for each in report.environments]
    yield _Section("Measured on:\n\n", machines, "machine", "\n")


def to_markdown(report: Report, most_bytes: int = COMMENT_BYTES) -> str:
    """Whatever does not fit in `most_bytes` is counted instead of shown."""
    tests = triage.entries(report)
    parts = [f"<!-- {GENERATOR} -->\n## torchperf: {triage.headline(tests)}\n\n"]
    if len(triage.tally(tests)) > 1:
        parts.append(f"{triage.counts_in_words(tests)}.\n\n")
    caveats = [f"Incomplete: {text.plain(reason)}." for reason in report.incomplete]
    if caveats := caveats + triage.comparison_gaps(tests):
        parts.append(_block("\n".join(caveats)))
    sections = [section for section in _sections(report, tests) if section.items]
    frames = sum(len((each.opening + each.closing).encode()) + _RESERVE_BYTES for each in sections)
    room = most_bytes - len("".join(parts).encode()) - frames
    for section in sections:
        parts.append(section.opening)
        for shown, item in enumerate(section.items):
            room -= len(item.encode())
            if room < 0:
                left_out = plural(len(section.items) - shown, f"more {section.noun}")
                parts.append(f"\n_{left_out} in the report's index.html._\n\n")
                break
            parts.append(item)
        parts.append(section.closing)
    return "".join(parts)
