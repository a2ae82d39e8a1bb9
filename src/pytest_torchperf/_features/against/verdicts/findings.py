"""Words for what the pairs of processes showed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...._checks.case import Explanation
from ...._checks.profiles import compare_profiles
from ...._checks.references.counts import compare_counts
from ...._checks.references.switches import rethreaded, switched
from ...._model.details import Change, Interval, LineTime
from ...._model.evidence import Work
from ...._model.metrics import Tolerance
from ...._model.results import Finding, finding
from ...._model.topics import about
from ...._model.units import percent, plural, seconds
from .comparison import MetricComparison, TestComparison
from .decision import slowed_modules

_MODULES_SHOWN = 3
_FILES_SHOWN = 4


@dataclass
class Additions:
    """What the comparison adds to one measurement."""

    findings: list[Finding] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    intervals: list[Interval] = field(default_factory=list)
    profile: list[LineTime] = field(default_factory=list)


def unseen_line(files: Sequence[str], reference: str) -> str:
    more = f" and {len(files) - _FILES_SHOWN} more" if len(files) > _FILES_SHOWN else ""
    return (
        f"Both sides share the installed packages and built extensions, so the comparison cannot "
        f"see what changed since {reference} in {', '.join(files[:_FILES_SHOWN])}{more}."
    )


def _allowance(tolerance: Tolerance) -> str:
    parts = [percent(tolerance.relative)] if tolerance.relative or not tolerance.absolute else []
    return " plus ".join(parts + [seconds(tolerance.absolute)] * bool(tolerance.absolute))


def _extent(asked: MetricComparison, rises: Sequence[float]) -> str:
    """As "6.1% slower (5.2 to 7.0)"; in seconds where the reference took next to no time."""
    estimate, low, high = rises if rises[0] >= 0 else (-rises[0], -rises[2], -rises[1])
    way = "slower" if rises[0] >= 0 else "faster"
    if asked.before < asked.offset:
        amount, bounds = seconds(estimate), f"{seconds(low)} to {seconds(high)}"
    else:
        amount = f"{estimate / asked.before:.1%}"
        bounds = f"{100 * low / asked.before:.1f} to {100 * high / asked.before:.1f}"
    return f"{amount} {way}" + (f" ({bounds})" if len(asked.readings) > 1 else "")


def _causes(
    case: TestComparison, name: str, before_s: float, slowdown_s: float, judged: Additions
) -> Explanation:
    sides = [
        (before[name], after[name])
        for before, after in (run.snapshots for run in case.runs)
        if name in before and name in after
    ]
    profiles = [(old.module_times, new.module_times) for old, new in sides]
    slowed = slowed_modules([each for each in profiles if all(each)], slowdown_s)
    judged.changes += [Change("time", "module", *each) for each in slowed]
    named = next((new.work for _, new in sides if new.work), Work()).named
    lines = [
        about("module", f"{named(at)} takes {seconds(b)} of its own, up from {seconds(a)}.", at)
        for at, a, b in slowed[:_MODULES_SHOWN]
    ]
    switches = [line for pair in sides[:1] for line in (*switched(*pair), *rethreaded(*pair))]
    sampled = [(old.hotspots.get("time", ()), new.hotspots.get("time", ())) for old, new in sides]
    why, judged.profile = compare_profiles(sampled, before_s, before_s + slowdown_s)
    return replace(why, causes=[*switches, *why.causes, *lines])


def _clock(
    case: TestComparison, key: tuple[str, str], reference: str, stop: str, judged: Additions
) -> Finding:
    (name, metric), asked = key, case.questions[key]
    decision, before = asked.decision, asked.before
    assert decision is not None
    rises = [asked.rise(each) for each in (decision.estimate, decision.low, decision.high)]
    if math.isfinite(decision.high) and before >= asked.offset:
        estimate, low, high = (rise / before for rise in rises)
        judged.intervals.append(Interval(metric, estimate, low, high, decision.pairs))
    after, limit = before + rises[0], asked.tolerance.limit(before)
    lines = [
        f"{metric} {_extent(asked, rises)} than {reference}: {seconds(after)}, was "
        f"{seconds(before)} (tolerance {_allowance(asked.tolerance)}, "
        f"{plural(decision.pairs, 'pair')} of processes)"
    ]
    cause = Explanation()
    if decision.verdict == "fail" and metric == "time":
        cause = _causes(case, name, before, rises[0], judged)
    if decision.verdict == "fail" and case.upgrade:
        named, changes = case.upgrade.causes((name, metric), before, after)
        cause = replace(cause, causes=[*named, *cause.causes])
        judged.changes += changes
    if decision.verdict == "inconclusive":
        why = "it varies too much from one process to the next" if decision.hopeless else stop
        lines.append(f"Undecided, because {why}.")
    found = finding(metric, decision.verdict, *lines, value=after, limit=limit)
    return cause.on(replace(found, before=before))


def conclude(
    case: TestComparison, reference: str, stop: str, unseen: Sequence[str]
) -> dict[str, Additions]:
    """`stop` says why no more pairs were added, for the questions that are still open."""
    before, after = case.runs[0].snapshots
    measurements = {name: Additions() for name in after if name in before}
    for key in sorted(case.questions, key=lambda key: key[1] != "time"):
        judged = measurements.setdefault(key[0], Additions())
        judged.findings.append(_clock(case, key, reference, stop, judged))
    for name in before.keys() & after.keys():
        old, new, judged = before[name], after[name], measurements[name]
        if name in case.mismatched and not case.settings.is_off("time", name):
            text = f"time not compared with {reference}, because {case.mismatched[name]}"
            judged.findings.append(finding("time", "not_comparable", text))
        if case.upgrade and case.upgrade.versions:
            findings, changes = case.upgrade.counts(name, old, new, case.settings, reference)
        else:
            findings, changes = compare_counts(
                name, old, new, case.settings, reference=reference, accept=None
            )
        judged.findings += findings
        judged.changes += changes
    if unseen and measurements:
        note = finding("time", "note", unseen_line(unseen, reference))
        next(iter(measurements.values())).findings.append(note)
    return measurements
