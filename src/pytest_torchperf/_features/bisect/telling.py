"""Words for what a bisection found. The last lines name the commit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..._model.results import Finding
from ..._model.units import plural
from ..._reports.story import story
from .commits import Commit
from .search import Bisected, Question, Suspect

_TESTS_SHOWN, _COMMITS_SHOWN = 5, 10
#: Findings that can be accepted are told as one story. How to accept them is beside the point.
_LEFT_OUT = "accept"


def _findings(findings: dict[Question, Finding], *, causes: bool = True) -> Iterator[str]:
    by_test: dict[str, list[tuple[str, Finding]]] = {}
    for key, found in findings.items():
        accept = _LEFT_OUT if found.verdict == "fail" else ""
        by_test.setdefault(key.test, []).append((key.measurement, replace(found, accept=accept)))
    for test, own in list(by_test.items())[:_TESTS_SHOWN]:
        yield f"  {test}"
        for is_headline, text in story(own, command=False):
            if is_headline or causes:
                yield f"    {text}" if is_headline else f"      {text}"
    if len(by_test) > _TESTS_SHOWN:
        yield f"  and {plural(len(by_test) - _TESTS_SHOWN, 'more test')}"


def _commits(commits: list[Commit]) -> Iterator[str]:
    if len(commits) > _COMMITS_SHOWN:
        yield from (f"  {commits[0]}", f"  ({len(commits) - 2} more)", f"  {commits[-1]}")
    else:
        yield from (f"  {each}" for each in commits)


def _suspect(suspect: Suspect, *, first: bool) -> Iterator[str]:
    commits, failures = suspect.commits, suspect.step.having("fail")
    if suspect.is_certain:
        did = "added work" if any(key.is_count for key in failures) else "made them slower"
        yield f"{'The first' if first else 'A later'} commit that {did}: {commits[0]}"
        if suspect.merge is not None:
            yield f"  It came in with the merge {suspect.merge}"
        yield from _findings(failures)
    elif suspect.status == "confirmed":
        yield f"Cannot decide between these {len(commits)} commits, since only the last one runs:"
        yield from (*_commits(commits), *_findings(failures))
    elif suspect.status == "likely":
        yield "Cannot decide. This is the likeliest, but a full comparison did not confirm it:"
        yield from (*_commits(commits), *_findings(suspect.step.having("inconclusive")))
    else:
        yield (
            "Cannot decide: no commit that was tried is past the tolerance by itself. "
            "The change may have built up, and passes the tolerance about here:"
        )
        yield from _commits(commits)


def left_out(found: Bisected) -> Iterator[str]:
    return (f"{test} is left out: {why}" for test, why in found.overall.lost.items())


def tell(found: Bisected, good: str) -> Iterator[str]:
    if found.suspects:
        yield f"From {good} to HEAD:"
        yield from _findings(found.overall.having("fail"), causes=False)
        if found.doubts:
            yield "An earlier slowdown could not be ruled out:"
            yield from _findings(found.doubts)
        for suspect in found.suspects:
            yield ""
            yield from _suspect(suspect, first=suspect is found.suspects[-1])
    elif found.doubts:
        yield f"Cannot decide whether {good} is faster than HEAD:"
        yield from _findings(found.doubts)
    else:
        times = {key: each for key, each in found.overall.findings.items() if key.metric == "time"}
        yield from _findings(times)
        yield f"{good} is not faster than HEAD, and does no less work, so there is nothing to find."
        yield (
            "Both ran today's test files. Other changes that are not committed were left out; "
            "for those, run pytest --torchperf-against=HEAD."
        )
