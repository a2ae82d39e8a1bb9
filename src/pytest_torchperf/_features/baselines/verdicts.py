"""Judges a test's measurements against its stored entries."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..._checks.references.comparable import chance, differences, new_inputs, obstacle, platform_of
from ..._checks.references.counts import compare_counts, counts_of, tolerances_of
from ..._checks.references.one_offs import has_time_limit
from ..._checks.references.saved_time import (
    is_timed,
    judge_time,
    limit_of,
    machine_of,
    saved_here,
    time_rule,
    with_threads,
)
from ..._checks.references.strict import is_uncompared, strictly
from ..._model.details import Change
from ..._model.evidence import Cost
from ..._model.observation import ONE_OFFS, Observation
from ..._model.results import ADDABLE, GAIN, Finding, Judged, finding
from ..._model.settings import Settings
from ..._model.topics import about
from ..._model.units import plural, show
from ..._reports.triage import moved
from .entry import Entry, nearest


def _lacks_casts(entry: Entry, now: Observation) -> bool:
    """The same arithmetic, with more casts than an earlier way of counting saw."""
    if entry.environment.revision > 1 or entry.work is None or not (now.work and now.work.autocast):
        return False
    then, casts = (work.operators.get("_to_copy", Cost()).ops for work in (entry.work, now.work))
    return casts > then and entry.counts.get("flops") == counts_of(now.metrics).get("flops")


def _without_empty_steps(entry: Entry) -> Entry | None:
    """The first release took a loader's wait for its second batch for a step."""
    if entry.is_old and entry.counts.get("ops") == 0:
        return None
    return replace(entry, times=tuple(each for each in entry.times if not each.is_old))


def _widest_gap(found: list[Finding]) -> Finding | None:
    return max(filter(is_uncompared, found), key=moved, default=None)


def _marked(found: Finding, elsewhere: str) -> Finding:
    """`elsewhere` is how the baseline's environment differs."""
    if found.before is None or found.value is None:
        return found
    if found.verdict == "note" and found.value < found.before:
        return replace(found, code=GAIN)
    if found.verdict == "fail" and elsewhere:
        where = f"The baseline is from another environment ({elsewhere})"
        return found.noting(about("context", f"{where}, but this count is the same in both."))
    return found


@dataclass(frozen=True)
class Baseline:
    #: The test's entries, by measurement.
    entries: Mapping[str, Sequence[Entry]]
    settings: Settings
    #: The command that records this test.
    accept: str
    #: In an update the run is its own reference.
    updating: bool = False
    #: Why the file could not be read.
    error: str | None = None

    def _entry(self, now: Observation) -> Entry | None:
        entry = nearest(self.entries.get(now.name, ()), now)
        return _without_empty_steps(entry) if entry and now.reads_ahead else entry

    def _judged_counts(self, now: Observation) -> dict[str, float]:
        judged = tolerances_of(now.name, self.settings)
        return {name: value for name, value in counts_of(now.metrics).items() if name in judged}

    def counts_one_offs(self) -> bool:
        recorded = (entry for entries in self.entries.values() for entry in entries)
        return self.updating or any(not entry.is_old for entry in recorded)

    def stored(self, name: str) -> list[Observation]:
        return [entry.snapshot for entry in self.entries.get(name, ())]

    def time_limit(self, observe: Callable[[], Observation]) -> float | None:
        if not self.entries:
            return None
        now = observe()
        rule, entry = time_rule(now.name, self.settings), self._entry(now)
        if now.timing is None or rule is None or entry is None or obstacle(entry.snapshot, now):
            return None
        saved = saved_here(entry.times, now, now.timing.threads)
        return None if saved is None else limit_of(saved, rule)

    def compare(self, judged: list[Judged], *, strict: bool) -> list[Judged]:
        if self.error is not None:
            metric = "ops" if "ops" in judged[0].seen.metrics else "time"
            return [judged[0].adding(finding(metric, "fail", self.error)), *judged[1:]]
        if self.updating:
            return [each.adding(*self._taken(each.seen)) for each in judged]
        pairs = [(each, self._entry(each.seen)) for each in judged]
        # An epoch or a phase has no inputs of its own, so it goes by those of the rest of its test.
        others = [(entry.snapshot, each.seen) for each, entry in pairs if entry is not None]
        reshaped = next(filter(None, (new_inputs(*pair) for pair in others)), None)
        lucky = next(filter(None, (chance(*pair) for pair in others)), None)
        compared = []
        for each, entry in pairs:
            now = each.seen
            found, changes = (self._missing(now), []) if entry is None else self._counts(now, entry)
            found = self._spared(now, entry, found)
            # What a one-off lacks, or owes to chance, can come from the order of the tests.
            spared = now.kind in ONE_OFFS and entry and not obstacle(entry.snapshot, now)
            if strict and not spared and (gap := _widest_gap(found)):
                text = "its counts have no comparable baseline"
                cure = f"To record this run: {self.accept}"
                figures = gap.metric, gap.verdict, gap.value, gap.limit, gap.unit
                found.append(strictly(Finding(*figures, text, (gap.headline,), cure)))
            if entry is not None:
                before = entry.snapshot
                alone = now.work is not None and now.kind not in ONE_OFFS
                blocked = obstacle(before, now) or (None if alone else reshaped)
                luck = chance(before, now) or (None if alone else lucky)
                found += self._time(now, entry, blocked, luck)
            compared.append(each.adding(*found, changes=changes))
        return compared

    def _spared(self, now: Observation, entry: Entry | None, found: list[Finding]) -> list[Finding]:
        """Marks the counts that the baseline could not have had."""
        once, current = now.kind in ONE_OFFS, self.counts_one_offs()
        if entry is not None:
            spared = entry.is_old or once
        elif current:  # a cache decides which test builds, loads or saves
            spared = once and self.settings.watched and now.kind != "test"
        else:
            # The first release left some loops uncounted, as one whose epochs are one step each.
            loops = now.kind in ("train", "eval") and self.settings.watched and bool(self.entries)
            spared = loops or (now.kind in ("save", "phase") and now.work is None)
        lacks = once and now.kind != "test" and self.entries and not current and now.work is None
        if lacks and not has_time_limit(now.name, self.settings):
            text = "it is not counted, since its baseline is from an earlier release"
            cure = f"To count it: {self.accept}"
            found = [*found, finding("ops", "no_baseline", text, cure=cure, code=ADDABLE)]
        return [
            replace(each, code=ADDABLE) if spared and each.verdict == "no_baseline" else each
            for each in found
        ]

    def _taken(self, now: Observation) -> Iterator[Finding]:
        then = entry.counts if (entry := self._entry(now)) else {}
        for metric, value in self._judged_counts(now).items():
            text = f"{metric} {show(metric, value)}, taken for the baseline"
            yield finding(metric, "pass", text, value=value, before=then.get(metric))

    def _missing(self, now: Observation) -> list[Finding]:
        if not (counts := self._judged_counts(now)):
            return []
        metric = "ops" if "ops" in counts else next(iter(counts))
        text, cure = f"no baseline for {', '.join(counts)}", f"To record one: {self.accept}"
        return [finding(metric, "no_baseline", text, cure=cure, value=counts[metric])]

    def _counts(self, now: Observation, entry: Entry) -> tuple[list[Finding], list[Change]]:
        then = with_threads(entry.snapshot, entry.times, now)
        found, changes = compare_counts(
            now.name, then, now, self.settings, reference="the baseline", accept=self.accept
        )
        elsewhere = differences(entry.platform, platform_of(now))
        found = [_marked(each, elsewhere) for each in found]
        return list(map(self._excused, found)) if _lacks_casts(entry, now) else found, changes

    def _excused(self, found: Finding) -> Finding:
        if found.verdict != "fail" or found.metric == "syncs" or found.value is None:
            return found
        text = f"{found.metric} {show(found.metric, found.value)} has casts that the baseline lacks"
        why = "It was recorded by a release that switched autocast off inside some operators."
        cure = f"To gate it again: {self.accept}"
        return finding(found.metric, "note", text, why, cure=cure, value=found.value)

    def _time(
        self, now: Observation, entry: Entry, blocked: str | None, luck: str | None
    ) -> list[Finding]:
        rule, timing = time_rule(now.name, self.settings), now.timing
        if rule is None or timing is None or not is_timed(now) or not entry.times:
            return []
        saved = saved_here(entry.times, now, timing.threads)
        if saved is not None and not blocked:
            then = entry.snapshot
            return [judge_time(saved, now, timing, rule, luck=luck, accept=self.accept, then=then)]
        other, time = saved or entry.times[0], now.metrics["time"]
        reason = blocked or (
            f"it was saved on {other.machine} with {plural(other.threads, 'thread')}, "
            f"and this is {machine_of(now)} with {plural(timing.threads, 'thread')}"
        )
        text = f"time {show('time', time)} against {show('time', other.time)} in the baseline"
        text += f"; not compared, because {reason}"
        return [finding("time", "not_comparable", text, value=time)]
