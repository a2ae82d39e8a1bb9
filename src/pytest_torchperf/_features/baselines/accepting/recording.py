"""What an update does to a test's known findings and waivers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ...._checks.references.counts import EXACT
from ...._model.results import NOW_KNOWN, NOW_WAIVED, MeasurementResult
from ...._model.units import plural, show
from ..accepted import Waiver
from ..entry import Entry, Measurements, pruned
from .known import alike, known_in, revised
from .waivers import waiver_of


def _revised(
    entries: Sequence[Entry], blank: Entry, own: MeasurementResult, accepted: set[str], ref: str
) -> tuple[list[Entry], list[str]]:
    """`blank` is an entry of this environment."""
    near = alike(entries, blank.platform)
    before = known_in(near)
    after = revised(before, own, accepted)
    changed = {metric for metric in {*before, *after} if before.get(metric) != after.get(metric)}
    known = {metric: after[metric] for metric in after if metric in changed}
    waived = (each for each in own.findings if each.code == NOW_WAIVED)
    waivers = {each.metric: waiver_of(each, own, ref) for each in waived}

    def rewritten(entry: Entry) -> Entry:
        outdated, here = changed if entry in near else (), entry.platform == blank.platform
        old_known = {m: size for m, size in entry.known.items() if m not in outdated}
        old_waivers = {m: waiver for m, waiver in entry.waivers.items() if m not in waivers}
        if here:
            return replace(entry, known=old_known | known, waivers=old_waivers | waivers)
        return replace(entry, known=old_known, waivers=old_waivers)

    said = [f"{metric} is cured" for metric in before if metric not in after]
    said += [f"{metric} known at {show(metric, each.size)}" for metric, each in known.items()]
    clocks = ((m, waiver) for m, waiver in waivers.items() if m not in EXACT)
    said += [f"{m} waived, {show(m, w.before)} -> {show(m, w.after)}" for m, w in clocks]
    every = {each.platform: each for each in (blank, *entries)}
    return [rewritten(every[platform]) for platform in sorted(every)], said


def with_accepted(
    before: Measurements,
    results: Sequence[MeasurementResult],
    blanks: Mapping[str, Entry],
    ref: str,
) -> tuple[Measurements, list[str]]:
    """A test's entries, with what this run accepted and less what is cured; and remarks on that."""
    after, remarks = dict(before), []
    findings = [found for own in results for found in own.findings]
    accepted = {found.metric for found in findings if found.code == NOW_KNOWN}
    for own in (each for each in results if each.name in blanks):
        name = own.name
        after[name], said = _revised(before.get(name, []), blanks[name], own, accepted, ref)
        remarks += [f"{name}: {', '.join(said)}"] * bool(said)
    counts = sum(found.code == NOW_WAIVED and found.metric in EXACT for found in findings)
    return pruned(after), remarks + [f"{plural(counts, 'count')} waived"] * bool(counts)


def waivers_in(measurements: Measurements) -> list[Waiver]:
    entries = (each for entries in measurements.values() for each in entries)
    return [waiver for each in entries for waiver in each.waivers.values()]


def without_waivers(measurements: Measurements, ended: Callable[[Waiver], bool]) -> Measurements:
    def left(entry: Entry) -> Entry:
        return replace(entry, waivers={m: w for m, w in entry.waivers.items() if not ended(w)})

    return pruned({name: list(map(left, entries)) for name, entries in measurements.items()})
