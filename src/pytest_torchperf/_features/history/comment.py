"""A difference of baselines as Markdown, for a pull request."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..._model.units import percent, plural
from ..._reports.gains import gain
from ..._reports.markup import COMMENT_BYTES, Section, code, fitted, header, row
from ..._reports.text import show
from ..baselines.accepted import Known, Waiver
from ..baselines.entry import Entry
from .difference import Difference, Subject
from .moves import Move, label

_NAMES = "Test", "Measurement"
_FIGURES = "Metric", "Before:", "After:", "Change:"
#: What is shown of an entry that has nothing to be compared with.
_MAIN_COUNTS = ("flops", "ops", "peak_memory", "model_memory")


def _names(subject: Subject) -> tuple[str, str]:
    return code(str(subject.place)), code(subject.measurement)


def _figures(metric: str, before: float, after: float) -> tuple[str, ...]:
    return code(metric), show(metric, before), show(metric, after), gain(metric, before, after)


def _table(title: str, titles: Sequence[str], rows: list[str], noun: str) -> Section:
    return Section(f"{title}\n\n{header(*titles)}", rows, noun, "\n")


def _move(subject: Subject, move: Move) -> str:
    behind = "; ".join(map(code, filter(None, (move.cause, move.remark))))
    return row(*_names(subject), *_figures(move.metric, move.before, move.after), behind)


def _waiver(subject: Subject, metric: str, waiver: Waiver) -> str:
    allowed = percent(waiver.relative) if waiver.relative else show(metric, waiver.absolute)
    figures = _figures(metric, waiver.before, waiver.after)
    return row(*_names(subject), *figures, f"+{allowed} and the tolerance")


def _known(subject: Subject, metric: str, then: Known | None, now: Known | None) -> str:
    def size(known: Known) -> str:
        return code(", ".join(known.failing)) if known.failing else show(metric, known.size)

    sides = size(then) if then else "not known", size(now) if now else "cured"
    return row(*_names(subject), code(metric), *sides)


def _entries(title: str, entries: list[tuple[Subject, Entry]]) -> Section:
    metrics = [name for name in _MAIN_COUNTS if any(name in each.counts for _, each in entries)]
    rows = []
    for subject, entry in sorted(entries, key=lambda each: -each[1].counts.get("flops", 0)):
        counts = (show(name, entry.counts.get(name)) for name in metrics)
        rows.append(row(*_names(subject), *counts, code(label(entry.platform))))
    titles = (*_NAMES, *(f"{name}:" for name in metrics), "Environment")
    return _table(f"### {title}", titles, rows, "baseline")


def _one_sided(words: str, listed: list[tuple[Subject, list[str]]]) -> Iterator[str]:
    tests: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for subject, metrics in listed:
        tests[tuple(metrics)].add(str(subject.place))
    for names, ids in tests.items():
        which = code(min(ids)) + (f" and {plural(len(ids) - 1, 'other')}" if len(ids) > 1 else "")
        yield f"{words} in {which}: {', '.join(map(code, names))}."


def _remarks(difference: Difference) -> Iterator[str]:
    yield from _one_sided("No longer recorded", difference.ungated)
    yield from _one_sided("Newly recorded", difference.gated)
    renames = (
        (old.source, new.source) if old.test == new.test else (str(old), str(new))
        for new, old in difference.renamed.items()
    )
    yield from (f"Moved from {code(old)} to {code(new)}." for old, new in sorted(set(renames)))


def _sections(difference: Difference) -> Iterator[Section]:
    # These two are few and weigh most, so they come first, where nothing can crowd them out.
    waivers = sorted(difference.waivers, key=lambda e: -Move(e[1], e[2].before, e[2].after).size)
    title = "### New waivers\n\nThese rises are accepted for this change, and end at its merge."
    rows = [_waiver(*each) for each in waivers]
    yield _table(title, (*_NAMES, *_FIGURES, "Allowed:"), rows, "waiver")
    rows = [_known(*each) for each in difference.known]
    yield _table("### Known findings", (*_NAMES, "Metric", "Before:", "After:"), rows, "finding")
    rows = [_move(*each) for each in difference.moves]
    yield _table("### Changes", (*_NAMES, *_FIGURES, "Behind it"), rows, "change")
    yield _entries("Removed baselines", difference.removed)
    yield _entries("New baselines", difference.added)
    yield Section("", [f"- {line}\n" for line in _remarks(difference)], "remark", "\n")


def _headline(difference: Difference) -> str:
    rises = sum(move.after > move.before for _, move in difference.moves)
    cured = sum(now is None for *_, now in difference.known)
    tally = {
        "rise": rises,
        "fall": len(difference.moves) - rises,
        "new waiver": len(difference.waivers),
        "known finding": len(difference.known) - cured,
        "cured finding": cured,
        "removed baseline": len(difference.removed),
        "new baseline": len(difference.added),
    }
    unread = difference.broken_then or difference.broken_now
    nothing = "no count moved" + (" in the files that could be read" if unread else "")
    return ", ".join(plural(number, noun) for noun, number in tally.items() if number) or nothing


def to_markdown(difference: Difference, ref: str, notes: Sequence[str] = ()) -> str:
    """`notes` are Markdown already."""
    head = f"## torchperf baselines since {code(ref)}: {_headline(difference)}\n\n"
    broken = {f"at {code(ref)}": difference.broken_then, "now": difference.broken_now}
    unread = [
        f"Passed over {code(path)}, which cannot be read {when}: {code(cause)}."
        for when, causes in broken.items()
        for path, cause in causes.items()
    ]
    first = Section("", [f"> {note}\n\n" for note in (*notes, *unread)], "note")
    sections = [first, *_sections(difference)]
    return fitted(head, sections, COMMENT_BYTES, "the diff of .torchperf").rstrip("\n")
