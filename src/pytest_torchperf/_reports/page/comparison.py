"""How the run, and each test, stood against a git ref or a baseline."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from ..._model.details import Interval, Standing
from ..._model.metrics import METRICS
from ..._model.results import Finding, MeasurementResult, TestResult
from ..._model.units import plural
from .. import text
from ..gains import gain, share
from .cell import Cell, Tone
from .tiles import label

_SENTENCES = {
    "compared": "Compared with {ref}",
    "renamed": "Compared with {detail} in {ref}",
    "new": "A new test, which was also run on the code of {ref}",
    "unchanged": "Not timed against {ref}: no file that it imports or reads differs",
    "failed_on_ref": "Not compared with {ref}: {detail}",
    "not_compared": "Not compared with {ref}: {detail}",
}
_COMPARED = ("compared", "renamed", "new")
#: A rise from zero sorts above any other.
_FROM_NOTHING = 1e9


def standing_of(test: TestResult) -> Standing | None:
    return next(filter(None, (each.details.against for each in test.measurements)), None)


def was_compared(test: TestResult) -> bool:
    standing = standing_of(test)
    return standing is not None and standing.status in _COMPARED


def told(test: TestResult) -> str:
    if (standing := standing_of(test)) is None:
        return ""
    return _SENTENCES[standing.status].format(ref=standing.ref, detail=standing.detail)


def headlines(tests: Sequence[TestResult]) -> Iterator[str]:
    """A line for each ref. Shards may have had several."""
    by_ref: dict[tuple[str, str], list[Standing]] = {}
    for standing in filter(None, map(standing_of, tests)):
        by_ref.setdefault((standing.ref, standing.commit), []).append(standing)
    for (ref, commit), standings in by_ref.items():
        total = len(tests) if len(by_ref) == 1 else len(standings)
        number = Counter[str](each.status for each in standings)
        compared = sum(number[status] for status in _COMPARED)
        rest = {"unchanged": number["unchanged"]}
        rest["not compared"] = total - compared - number["unchanged"]
        line = f"Against {ref} ({commit[:10]}): {compared:,} of {plural(total, 'test')} compared"
        line += "".join(f", {n:,} {words}" for words, n in rest.items() if n) + "."
        if python := standings[0].python:
            versions = ", ".join(standings[0].versions) or "the same versions"
            line += f" Its side ran in {python}: {versions}."
        yield line


def tone_of(paired: Interval, measurement: MeasurementResult) -> Tone:
    """Red only if the pairs failed, and not for a limit that the test's own run broke."""
    own = [found for found in measurement.findings if found.metric == paired.metric]
    # Results of the first release have no `before` to tell the two apart.
    of_pairs = [found for found in own if found.before is not None] or own
    if paired.low > 0 and any(found.verdict == "fail" for found in of_pairs):
        return "worse"
    return "better" if paired.high < 0 else ""


def _move(found: Finding, measurement: MeasurementResult) -> tuple[tuple[float, ...], Cell] | None:
    """A finding's change, after its rank: a failure, or else a paired time, or else the largest."""
    before, value, metric = found.before, found.value, found.metric
    if before is None or value is None or not math.isfinite(before + value):
        return None
    paired = next((each for each in measurement.details.intervals if each.metric == metric), None)
    is_count = metric in METRICS and METRICS[metric].tolerance is not None
    unremarkable = found.verdict == "pass" and not (before != value if is_count else paired)
    if found.verdict == "not_comparable" or unremarkable:
        return None
    moved = max(-_FROM_NOTHING, min(share(metric, before, value), _FROM_NOTHING))
    better = paired.high < 0 if paired else found.verdict == "note" and moved < 0
    word = label(found) if found.verdict == "inconclusive" or label(found) == "waived" else ""
    failed, remark = found.verdict == "fail", ", ".join(filter(None, (metric, word)))
    tone: Tone = "worse" if failed else "better" if better else ""
    rank = (failed, bool(word), bool(paired) and metric == "time", abs(moved))
    return rank, Cell(gain(metric, before, value), moved, remark, tone)


def change(test: TestResult) -> Cell:
    """The change that says most, or why there is none."""
    findings = [(found, each) for each in test.measurements for found in each.findings]
    if moves := list(filter(None, (_move(*pair) for pair in findings))):
        return max(moves, key=lambda move: move[0])[1]
    # Results of the first release have intervals, and no `before`.
    if paired := [each for m in test.measurements for each in m.details.intervals]:
        largest = max(paired, key=lambda each: abs(each.estimate))
        return Cell(text.change(largest.estimate), largest.estimate, largest.metric)
    if (standing := standing_of(test)) and standing.status not in _COMPARED:
        return Cell(remark=standing.status.replace("_", " "))
    if kept := [f for f, _ in findings if f.before is not None and f.verdict == "pass"]:
        same = all(found.before == found.value for found in kept)
        return Cell(value=0.0, remark="no change" if same else "within tolerance")
    missing = any(found.verdict == "no_baseline" for found, _ in findings)
    return Cell(remark="no baseline" if missing and not standing else "not compared")


def has_reference(test: TestResult) -> bool:
    return standing_of(test) is not None or change(test).value is not None
