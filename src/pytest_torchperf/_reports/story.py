"""One test's findings as one story: what moved, then why, then the command that accepts it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._model.results import Finding
from .._model.topics import topic_of
from .._model.units import times
from .text import plain

#: Findings, each after the name of its measurement.
Named = Sequence[tuple[str, Finding]]

_LINES, _LEAST_CAUSES = 15, 8
#: The order in which kinds of line get a place, and that in which they are read.
_URGENCY = {"switch": 0, "line": 1, "own": 1, "module": 2, "context": 2, "operator": 3}
_READING = ("switch", "line", "own", "module", "operator")


class _Cause(NamedTuple):
    #: Its finding's place in the story, and its own place in that finding.
    finding: int
    position: int
    kind: str
    text: str


def _size(found: Finding) -> float:
    """How many times its reference."""
    if found.value is None or found.before is None:
        return 0.0
    return times(found.unit, found.before, found.value)


def in_order(findings: Named) -> list[tuple[str, Finding]]:
    """What no command can accept comes first, and then the largest rise."""
    return sorted(findings, key=lambda each: (bool(each[1].accept), -_size(each[1])))


def accept_line(findings: Named) -> str:
    """They all name one command, and the longest has its conditions."""
    return max((found.accept for _, found in findings), key=len, default="")


def _headlines(findings: Named) -> Iterator[str]:
    by_metric: dict[str, list[tuple[str, Finding]]] = {}
    for name, found in findings:
        by_metric.setdefault(found.metric, []).append((name, found))
    for (name, found), *rest in by_metric.values():
        also = ", ".join(other for other, _ in rest)
        yield f"{name}: {found.headline}" + f"; also in {also}" * bool(rest)


def _offers(findings: Named) -> Iterator[tuple[tuple[int, int], _Cause]]:
    """The lines worth telling, each after how soon. A finding's lines of one kind are ranked."""
    metrics: set[str] = set()
    for number, (_, found) in enumerate(findings):
        kinds = [topic_of(text).partition(" ")[0] for text in found.body]
        ranks: Counter[str] = Counter()
        for position, (kind, text) in enumerate(zip(kinds, found.body, strict=True)):
            rank = 0 if kind in ("switch", "context") else ranks[kind]
            ranks[kind] += 1
            urgency = _URGENCY.get(kind, len(_URGENCY))
            if found.metric in metrics:  # the same again, in another measurement
                wanted = not rank and urgency <= _URGENCY["line"]
            elif number:  # a source line names its operators
                wanted = (
                    not rank and kind in _URGENCY and not (kind == "operator" and ranks["line"])
                )
            else:
                wanted = len(findings) == 1 or (kind in _URGENCY and rank <= (urgency == 1))
            if wanted:
                yield (rank, urgency), _Cause(number, position, kind, text)
        metrics.add(found.metric)


def _causes(findings: Named, told: set[str], room: int) -> Iterator[str]:
    """Each subject once, in the terms of the largest rise that blames it."""
    by_subject: dict[str, _Cause] = {}
    for _, cause in sorted(_offers(findings)):
        subject = topic if " " in (topic := topic_of(cause.text)) else cause.text
        if cause.text not in told and (subject in by_subject or len(by_subject) < room):
            by_subject[subject] = min(cause, by_subject.get(subject, cause))
    if len(findings) == 1:
        yield from (cause.text for cause in sorted(by_subject.values()))
        return
    for kind in (*_READING, "context"):
        for cause in sorted(each for each in by_subject.values() if each.kind == kind):
            name, found = findings[cause.finding]
            label = found.metric if name == findings[0][0] else f"{found.metric} in {name}"
            yield cause.text if kind in ("switch", "context") else f"[{label}] {cause.text}"


def story(findings: Named, *, command: bool = True) -> list[tuple[bool, str]]:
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
        lines += [(False, text) for text in (*causes, *[accept_line(moved)] * command)]
    return [(is_headline, plain(text)) for is_headline, text in lines]


def told(findings: Named) -> str:
    return "\n".join("  " * (not is_headline) + text for is_headline, text in story(findings))
