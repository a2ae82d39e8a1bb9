"""Judges a test's measurements against its stored entries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..._checks.references.comparable import chance, new_inputs, obstacle
from ..._checks.references.counts import compare_counts, counts_of, tolerances_of
from ..._checks.references.saved_time import (
    is_timed,
    judge_time,
    limit_of,
    machine_of,
    saved_here,
    time_rule,
)
from ..._model.evidence import Cost, Snapshot
from ..._model.record import Record
from ..._model.results import Finding, finding
from ..._model.settings import Settings
from ..._model.units import plural, show
from .entry import Entry, nearest

_UNCOMPARED = ("no_baseline", "not_comparable")


def _lacks_casts(entry: Entry, now: Snapshot) -> bool:
    """The same arithmetic, with more casts than an earlier way of counting saw."""
    if entry.environment.revision > 1 or entry.work is None or not (now.work and now.work.autocast):
        return False
    then, casts = (work.operators.get("_to_copy", Cost()).ops for work in (entry.work, now.work))
    return casts > then and entry.counts.get("flops") == counts_of(now.metrics).get("flops")


@dataclass(frozen=True)
class Judge:
    #: The test's entries, by measurement.
    entries: Mapping[str, Sequence[Entry]]
    settings: Settings
    #: The command that records this test.
    accept: str

    def _entry(self, record: Record, now: Snapshot) -> Entry | None:
        return nearest(self.entries.get(record.name, ()), now)

    def counts(self, record: Record) -> dict[str, float]:
        """The record's exact metrics that are not switched off."""
        judged = tolerances_of(record.name, self.settings)
        counts = counts_of(record.metrics)
        return {metric: value for metric, value in counts.items() if metric in judged}

    def time_limit(self, record: Record, threads: int) -> float | None:
        now, rule = record.snapshot(), time_rule(record.name, self.settings)
        entry = None if now is None else self._entry(record, now)
        if now is None or rule is None or entry is None or obstacle(entry.snapshot(), now):
            return None
        saved = saved_here(entry.times, now, threads)
        return None if saved is None else limit_of(saved, rule)

    def review(self, records: Sequence[Record], *, strict: bool) -> None:
        pairs = [
            (record, now, self._entry(record, now))
            for record in records
            if (now := record.snapshot()) is not None
        ]
        # An epoch or a phase has no inputs of its own, so it goes by those of the rest of its test.
        others = [(entry.snapshot(), now) for _, now, entry in pairs if entry is not None]
        reshaped = next(filter(None, (new_inputs(*pair) for pair in others)), None)
        lucky = next(filter(None, (chance(*pair) for pair in others)), None)
        for record, now, entry in pairs:
            found = self._missing(record) if entry is None else self._counts(record, now, entry)
            uncompared = [each for each in found if each.verdict in _UNCOMPARED]
            if strict and uncompared:
                found.append(self._refusal(uncompared[0]))
            if entry is not None:
                before = entry.snapshot()
                blocked = obstacle(before, now) or (None if now.work else reshaped)
                luck = chance(before, now) if now.work else lucky
                found += self._time(record, now, entry, blocked, luck)
            record.findings += found

    def take(self, records: Sequence[Record]) -> None:
        """In an update the run is its own reference."""
        for record in records:
            for metric, value in self.counts(record).items():
                text = f"{metric} {show(metric, value)}, taken for the baseline"
                record.findings.append(finding(metric, "pass", text, value=value))

    def _missing(self, record: Record) -> list[Finding]:
        counts = self.counts(record)
        if not counts:
            return []
        metric = "ops" if "ops" in counts else next(iter(counts))
        lines = [f"no baseline for {', '.join(counts)}", f"To record one: {self.accept}"]
        return [finding(metric, "no_baseline", *lines, value=counts[metric])]

    def _counts(self, record: Record, now: Snapshot, entry: Entry) -> list[Finding]:
        found, changes = compare_counts(
            record.name,
            entry.snapshot(),
            now,
            self.settings,
            reference="the baseline",
            accept=self.accept,
            causes=record.causes,
        )
        record.details.changes += changes
        return list(map(self._excused, found)) if _lacks_casts(entry, now) else found

    def _excused(self, found: Finding) -> Finding:
        if found.verdict != "fail" or found.metric == "syncs" or found.value is None:
            return found
        text = f"{found.metric} {show(found.metric, found.value)} has casts that the baseline lacks"
        why = "It was recorded by a release that switched autocast off inside some operators."
        cure = f"To gate it again: {self.accept}"
        return finding(found.metric, "note", text, why, cure, value=found.value)

    def _refusal(self, uncompared: Finding) -> Finding:
        reason = uncompared.message.partition("\n")[0]
        lines = ["its counts have no comparable baseline (--torchperf-strict)", reason]
        message = "\n".join([*lines, f"To record this run: {self.accept}"])
        return replace(uncompared, verdict="fail", message=message)

    def _time(
        self, record: Record, now: Snapshot, entry: Entry, blocked: str | None, luck: str | None
    ) -> list[Finding]:
        rule, timing = time_rule(record.name, self.settings), now.timing
        if rule is None or timing is None or not is_timed(now) or not entry.times:
            return []
        saved = saved_here(entry.times, now, timing.threads)
        if saved is not None and not blocked:
            return [judge_time(saved, now, timing, rule, luck=luck, accept=self.accept)]
        other, time = saved or entry.times[0], now.metrics["time"]
        reason = blocked or (
            f"it was saved on {other.machine} with {plural(other.threads, 'thread')}, "
            f"and this is {machine_of(now)} with {plural(timing.threads, 'thread')}"
        )
        text = f"time {show('time', time)} against {show('time', other.time)} in the baseline"
        return [
            finding("time", "not_comparable", f"{text}; not compared, because {reason}", value=time)
        ]
