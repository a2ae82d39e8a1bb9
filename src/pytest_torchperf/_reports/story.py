"""One test's findings as one story: what moved, then why, then the command that accepts it."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._model.results import Finding
from .text import plain

#: Findings, each after the name of its measurement.
Named = Sequence[tuple[str, Finding]]

_LINES, _LEAST_CAUSES = 15, 8
#: With more headlines than this, a metric gets one for all its measurements.
_HEADLINES = 6
#: Where a line's own figures begin, as in "module head: +12 (4 -> 16)".
_FIGURES = re.compile(r"(: [+-]| \()\d[\d.,]*(?![\w.]*:).*")


class _Cause(NamedTuple):
    #: Its finding's place in the story, and its own place in that finding.
    finding: int
    position: int
    text: str


def _size(found: Finding) -> float:
    """How many times its reference. Counts start from one, so that 0 to 1 is no infinite rise."""
    if found.value is None or found.before is None:
        return 0.0
    start = float(found.unit != "s")
    return (found.value + start) / (found.before + start) if found.before + start > 0 else math.inf


def in_order(findings: Named) -> list[tuple[str, Finding]]:
    """What no command can accept comes first, and then the largest rise."""
    return sorted(findings, key=lambda each: (bool(each[1].accept), -_size(each[1])))


def _headlines(findings: Named) -> list[str]:
    folds = len(findings) > _HEADLINES
    alike: dict[object, list[tuple[str, Finding]]] = {}
    for number, (name, found) in enumerate(findings):
        alike.setdefault(found.metric if folds else number, []).append((name, found))
    return [
        f"{name}: {found.headline}" + f"; also in {', '.join(n for n, _ in rest)}" * bool(rest)
        for (name, found), *rest in alike.values()
    ]


def _turns(number: int, found: Finding) -> Iterator[tuple[tuple[int, int], _Cause]]:
    """When each of its lines gets a place. Lines that open alike are a list, largest first."""
    lists: Counter[str] = Counter()
    for position, text in enumerate(found.body):
        opening = re.sub(r"\S+\.py:\d+:?", ".py", text).partition(" ")[0]
        lists[opening] += 1
        # The others' long lists would say again what the first finding's do.
        if not number or lists[opening] == 1:
            yield (lists[opening], list(lists).index(opening)), _Cause(number, position, text)


def _causes(findings: Named, told: set[str], room: int) -> list[str]:
    """The head of every list comes before the rest of any, and each subject is named once."""
    turns = (turn for number, (_, found) in enumerate(findings) for turn in _turns(number, found))
    by_subject: dict[str, _Cause] = {}
    for _, cause in sorted(turns):
        subject = _FIGURES.sub("", cause.text)
        if cause.text not in told and (subject in by_subject or len(by_subject) < room):
            by_subject[subject] = min(cause, by_subject.get(subject, cause))
    uses = Counter(text for _, found in findings for text in set(found.body))
    several = len({name for name, _ in findings}) > 1

    def labelled(cause: _Cause) -> str:
        name, found = findings[cause.finding]
        is_plain = len(findings) == 1 or not _FIGURES.search(cause.text)
        return cause.text if is_plain else f"[{f'{name} ' * several}{found.metric}] {cause.text}"

    def is_shared(cause: _Cause) -> bool:
        """What every finding opens with, such as a switch, explains them all."""
        body = findings[cause.finding][1].body[: cause.position + 1]
        return all(uses[text] > 1 and not _FIGURES.search(text) for text in body)

    kept = sorted(by_subject.values(), key=lambda cause: (not is_shared(cause), cause))
    return list(map(labelled, kept))


def story(findings: Named) -> list[tuple[bool, str]]:
    """Its lines, each after whether it is a headline."""
    lines: list[tuple[bool, str]] = []
    told: set[str] = set()
    ordered = in_order(findings)
    for name, found in (each for each in ordered if not each[1].accept):
        fresh = [text for text in found.body if text not in told]
        lines += [(True, f"{name}: {found.headline}"), *((False, text) for text in fresh)]
        told.update(fresh)
    if moved := [each for each in ordered if each[1].accept]:
        lines += [(True, text) for text in _headlines(moved)]
        causes = _causes(moved, told, max(_LINES - len(lines) - 1, _LEAST_CAUSES))
        # They name one command, and the longest has its conditions.
        accept = max((found.accept for _, found in moved), key=len)
        lines += [(False, text) for text in (*causes, accept)]
    return [(is_headline, plain(text)) for is_headline, text in lines]


def told(findings: Named) -> str:
    return "\n".join("  " * (not is_headline) + text for is_headline, text in story(findings))
