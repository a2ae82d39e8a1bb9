"""The closing summary, shortened so that it cannot bury pytest's own."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .._model.units import plural
from . import table, text, triage
from .document import Report
from .story import Named, story
from .text import Line, Tone, shortened, wrapped
from .triage import Group, ReportedTest

#: A summary fits one screen, or a few screens if the run is of so few tests that all are read.
_MOST_LINES = 48
_FEW_TESTS, _MOST_LINES_OF_FEW = 10, 150
#: The lines that each part may take are lowered through these until the whole fits.
_ROOMS = (60, 30, 20, 14, 12, 10, 8, 6, 5, 4, 3)
#: Errors of the plugin's own keep this many, whatever else there is to say.
_INTERNAL_ROOM = 10
#: Tests in which nothing was judged, where not all can be named.
_NAMES = 3
_UNJUDGED_HINT = "Wrap their work with the `torchperf` fixture, or set a limit such as max_time."


class _Part(NamedTuple):
    """A paragraph: whole, or shortened to about a given number of lines."""

    title: list[Line]
    whole: Callable[[], Iterable[Line]]
    short: Callable[[int], list[Line]]


def _story(findings: Named, width: int, *, causes: bool) -> Iterator[Line]:
    for is_headline, line in story(findings):
        if is_headline:
            yield from wrapped(line, width, 2)
        elif causes:
            # A command is for pasting, so it stays on one line.
            yield from wrapped(line, width + len(line) * ("--torchperf-update" in line), 4)


def _group(group: Group, width: int, *, causes: bool) -> list[Line]:
    name = shortened(text.plain(group.test), max(width - len(group.others), width // 2))
    body = _story([(group.measurement, group.found)], width, causes=causes)
    return [Line(name + group.others), *body]


def _grouped(groups: list[Group], width: int, room: int, *, causes: bool) -> list[Line]:
    """Every group's headline comes before any group's cause."""
    blocks: list[list[Line]] = []
    for group in groups:
        block = _group(group, width, causes=False)
        is_last = len(blocks) + 1 == len(groups)
        if blocks and len(block) + (not is_last) > room:
            break
        blocks.append(block[:room])
        room -= len(blocks[-1])
    if rest := groups[len(blocks) :]:
        metrics = ", ".join(dict.fromkeys(text.plain(each.found.metric) for each in rest))
        more = f"... and {plural(sum(each.findings for each in rest), 'more finding')}: {metrics}"
        blocks.append([Line(text.cut(more, width))])
        room -= 1
    for index, group in enumerate(groups[: len(groups) - len(rest)] if causes else ()):
        extra = _group(group, width, causes=True)[len(blocks[index]) :]
        if len(extra) <= room:
            blocks[index] += extra
            room -= len(extra)
    return [line for block in blocks for line in block]


def _listing(
    title: str, tone: Tone, listed: triage.Listed, width: int, *, causes: bool = True
) -> Iterator[_Part]:
    def whole() -> Iterator[Line]:
        for entry, findings in listed:
            yield Line(shortened(text.plain(entry.test.id), width))
            yield from _story(findings, width, causes=causes)
            if not findings and entry.cause_outside:
                yield from wrapped(entry.cause_outside, width, 2)

    def short(room: int) -> list[Line]:
        note = f"{plural(outside, 'test')} failed, but not on a measurement; see pytest's output."
        lines = _grouped(groups, width, room - bool(outside), causes=causes)
        return [*lines, *(wrapped(note, width) if outside else ())]

    groups, outside = triage.groups(listed), sum(not findings for _, findings in listed)
    if listed:
        yield _Part([Line(f"{title} ({plural(len(listed), 'test')}):", tone)], whole, short)


def _unjudged(names: list[str], width: int) -> Iterator[_Part]:
    def lines(most: int) -> list[Line]:
        shown = [Line(f"  {shortened(text.plain(name), width - 2)}") for name in names[:most]]
        more = [Line(f"  ... and {len(names) - most:,} more")] if 0 < most < len(names) else []
        return [*shown, *more, *wrapped(_UNJUDGED_HINT, width)]

    if names:
        title = Line(f"Nothing could be judged in {plural(len(names), 'test')}:", "yellow")
        yield _Part([title], lambda: lines(len(names)), lambda room: lines(min(room - 3, _NAMES)))


def _sentences(sentences: list[str], width: int) -> Iterator[_Part]:
    def short(room: int) -> list[Line]:
        most = max(1, room // len(blocks))
        lines = [
            Line(line.text[: width - 3] + "...", line.tone) if number == most < len(block) else line
            for block in blocks[:room]
            for number, line in enumerate(block[:most], 1)
        ]
        return lines + [Line(f"... and {len(blocks) - room:,} more")] * (len(blocks) > room)

    if blocks := [list(wrapped(each, width, tone="yellow")) for each in sentences]:
        yield _Part([], lambda: itertools.chain(*blocks), short)


def _remarks(report: Report, tests: list[ReportedTest], width: int) -> Iterator[_Part]:
    """What would otherwise pass in silence."""
    warned = triage.listed([entry for entry in tests if entry.standing == "warned"], "fail")
    yield from _listing("Would fail, but only reported", "yellow", warned, width)
    yield from _listing("Inconclusive", "yellow", triage.listed(tests, "inconclusive"), width)
    yield from _unjudged(report.unjudged, width)
    yield from _sentences(triage.comparison_gaps(tests), width)


def _fitted(part: _Part, room: int | None) -> tuple[list[Line], bool]:
    """The paragraph, and whether it is whole."""
    body = list(itertools.islice(part.whole(), room and room + 1))
    if room is None or len(body) <= room:
        return [*part.title, *body], True
    return [*part.title, *part.short(room)], False


def _summary(
    parts: list[_Part], tests: list[ReportedTest], width: int, verbose: bool, hint: str, total: str
) -> list[Line]:
    most = _MOST_LINES_OF_FEW if len(tests) <= _FEW_TESTS else _MOST_LINES
    internal = _listing(triage.INTERNAL_TITLE, "red", triage.internal_errors(tests), width)
    errors = [_fitted(part, None if verbose else _INTERNAL_ROOM) for part in internal]
    for room in [None] if verbose else [most, *(each for each in _ROOMS if each < most)]:
        fitted = [*(_fitted(part, room) for part in parts), *errors]
        ending = [] if all(whole for _, whole in fitted) else list(wrapped(hint, width))
        paragraphs = [*(body for body, _ in fitted), [*ending, *wrapped(total, width, 0, "bold")]]
        lines = [line for each in paragraphs if each for line in (Line(""), *each)][1:]
        if len(lines) <= most:
            break
    return [Line(text.for_terminal(line.text), line.tone) for line in lines]


def closing(report: Report, width: int, *, verbose: bool = False) -> list[Line]:
    """For a run without a report. Empty if there is nothing to say."""
    tests = triage.entries(report)
    parts, hint = list(_remarks(report, tests, width)), "pytest -v lists every finding."
    return _summary(parts, tests, width, verbose, hint, total="")


def full(report: Report, width: int, *, causes: bool, verbose: bool = False) -> list[Line]:
    """The table and every remark. `causes`: of failures too, which pytest has already printed."""
    tests = triage.entries(report)
    rows = list(table.table(sorted(tests, key=lambda entry: entry.number), width))
    worst = table.worst_first(tests)
    noted = triage.listed([entry for entry in tests if entry.has_notes], "note")
    failed = [(entry, entry.findings("fail")) for entry in tests if entry.standing == "failed"]
    incomplete = [f"Incomplete: {text.plain(reason)}." for reason in report.incomplete]
    parts = [
        _Part([], lambda: rows, lambda room: table.excerpt(worst, width, room)),
        *_listing("Notes", "cyan", noted, width),
        *_remarks(report, tests, width),
        *_listing("Failed", "red", failed, width, causes=causes),
        *_sentences(incomplete, width),
    ]
    hint = "The report's page, and pytest -v, show every measurement and finding."
    total = triage.counts_in_words(tests) or "No test was measured"
    return _summary(parts, tests, width, verbose, hint, total=f"{total}.")
