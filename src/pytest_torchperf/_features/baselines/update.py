"""Writes a run's measurements into the store, and accounts for what that changed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..._checks.references.comparable import Platform, platform_of
from ..._checks.references.saved_time import was_busy
from ..._model.observation import Observation
from ..._model.units import plural, show
from .collected import CollectedTest, Survey, fate
from .entry import Entry, Tests, entry_of
from .format import BaselineError
from .merge import is_luck, merge
from .store import DIRECTORY, Store, shown

_Measurements = dict[str, list[Entry]]
#: In the order of the summary. Those that need no action are counted but not listed.
_DEEDS = ("added", "updated", "removed", "unchanged", "kept")
_LISTED, _LISTED_BUSY = 6, 3


@dataclass
class UpdateSummary:
    #: By deed, a line for each test.
    deeds: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    files: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    #: Tests with a time that was not saved, because the machine was busy.
    busy: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        tally = ", ".join(f"{len(self.deeds[deed])} {deed}" for deed in _DEEDS if self.deeds[deed])
        files = f"commit {plural(len(self.files), 'changed file')} in {DIRECTORY}/"
        outcome = files if self.files else "no file changed"
        lines = [f"torchperf baselines: {tally or 'nothing to record'}; {outcome}"]
        for deed in _DEEDS:
            listed = [] if deed == "unchanged" else self.deeds[deed]
            lines += [f"  {deed} {line}" for line in listed[:_LISTED]]
            if len(listed) > _LISTED:
                lines.append(f"  {deed} {len(listed) - _LISTED} more")
        if self.busy:
            more = ", ..." if len(self.busy) > _LISTED_BUSY else ""
            lines.append(
                f"  The machine was busy, so times of {plural(len(self.busy), 'test')} were not "
                f"saved ({', '.join(self.busy[:_LISTED_BUSY])}{more}). Update when it is idle."
            )
        return lines


def _difference(name: str, old: Entry, new: Entry) -> str:
    moved = [
        f"{metric} {show(metric, old.counts[metric])} -> {show(metric, value)}"
        for metric, value in new.counts.items()
        if old.counts.get(metric, value) != value
    ]
    before = {(saved.machine, saved.threads): saved.time for saved in old.times}
    for saved in new.times:
        if saved not in old.times:
            was = before.pop((saved.machine, saved.threads), None)
            start = "on this machine" if was is None else f"{show('time', was)} ->"
            moved.append(f"time {start} {show('time', saved.time)}")
    return f"{name}: {', '.join(moved) or 'details'}"


def _without(measurements: _Measurements, platforms: set[Platform]) -> _Measurements:
    left = {
        name: [entry for entry in entries if entry.platform not in platforms]
        for name, entries in measurements.items()
    }
    return {name: entries for name, entries in left.items() if entries}


def _trimmed(measurements: _Measurements, platforms: set[Platform]) -> _Measurements:
    """Less the entries of this run's environments, unless the test needs another device."""
    devices = {entry.platform.device for entries in measurements.values() for entry in entries}
    if devices - {platform.device for platform in platforms}:
        return measurements
    return _without(measurements, platforms)


def _record(
    before: _Measurements, subject: CollectedTest, snapshots: Mapping[str, Observation]
) -> tuple[_Measurements, str, str]:
    """The test's entries after the update, the deed, and a remark on it."""
    absent = {name: entries for name, entries in before.items() if name not in snapshots}
    after = _without(absent, set(map(platform_of, snapshots.values())))
    remarks = [f"{name}: dropped" for name in absent if absent[name] != after.get(name)]
    known, lucky = bool(remarks), False
    watched = any(snapshot.kind == "test" for snapshot in snapshots.values())
    for name, snapshot in snapshots.items():
        rule = subject.rule(name, watched=watched)
        entries = {entry.platform: entry for entry in before.get(name, ())}
        old = entries.pop(platform_of(snapshot), None)
        new = entry_of(snapshot, timed=rule is not None, unmarked=subject.unmarked)
        if old is not None and new is not None:
            lucky |= is_luck(old, new) and old.counts != new.counts
            new = merge(old, new, snapshot, rule, named=subject.named)
            remarks += [_difference(name, old, new)] if new != old else []
        elif old is not None and rule is not None and not old.counts:
            new = old  # its time could not be taken in this run, as under coverage
        elif old != new:
            remarks.append(f"{name}: {'dropped' if new is None else 'new'}")
        known |= old is not None
        if new is not None:
            entries[new.platform] = new
        if entries:
            after[name] = [entries[platform] for platform in sorted(entries)]
    if after != before:
        return (after, "updated", "; ".join(remarks)) if known else (after, "added", "")
    if lucky:
        return after, "kept", "it differs by data or chance; name the test to record this run"
    return after, "unchanged" if after else "", ""


@dataclass(frozen=True)
class Update:
    root: Path
    survey: Survey
    #: By node id: the snapshots of each test that passed, and the outcome of each that did not.
    passed: Mapping[str, Mapping[str, Observation]]
    others: Mapping[str, str]

    @cached_property
    def _platforms(self) -> set[Platform]:
        return {platform_of(each) for test in self.passed.values() for each in test.values()}

    def apply(self) -> UpdateSummary:
        account, store = UpdateSummary(), Store(self.root)
        by_source: dict[str, list[str]] = defaultdict(list)
        for node_id in sorted({*self.passed, *self.others}):
            subject = self.survey.subjects.get(node_id)
            if subject is not None:
                by_source[subject.source].append(node_id)
            elif self.passed.get(node_id):
                account.errors.append(
                    f"{node_id} was not recorded: it was not collected from a file under the root "
                    f"directory, {self.root}. Set --rootdir."
                )
        stored = [source for source in store.sources() if self.survey.covers(source)]
        if not stored and not by_source:
            return account
        try:
            with store.locked():
                for source in sorted({*stored, *by_source}):
                    self._apply_to(store, source, by_source[source], account)
        except BaselineError as error:
            account.errors.append(str(error))
        return account

    def _apply_to(
        self, store: Store, source: str, node_ids: list[str], account: UpdateSummary
    ) -> None:
        try:
            before = store.read(source)
            after, deeds = self._revise(source, before, node_ids)
            if after != before:
                store.write(source, after)
                account.files.append(shown(source))
        except BaselineError as error:
            account.errors.append(f"{error}\nIt was left as it is.")
            return
        for deed, test, remark in deeds:
            account.deeds[deed].append(f"{source}::{test}" + (f" ({remark})" if remark else ""))
        for node_id in node_ids:
            rule, snapshots = self.survey.subjects[node_id].rule, self.passed.get(node_id, {})
            if any(rule(name) and was_busy(each) for name, each in snapshots.items()):
                account.busy.append(node_id)

    def _revise(
        self, source: str, before: Tests, node_ids: list[str]
    ) -> tuple[Tests, list[tuple[str, str, str]]]:
        after, deeds = dict(before), []
        unmeasured = set(self.survey.unmeasured.get(source, ()))
        for test, measurements in before.items():
            status = fate(self.survey, self.root, source, test)
            needs_all = any(each.unmarked for entries in measurements.values() for each in entries)
            if status == "gone":
                after[test] = {}
            elif status == "gone here" or (test in unmeasured and not needs_all):
                after[test] = _trimmed(measurements, self._platforms)
            if after[test] != measurements:
                deeds.append(("removed", test, "for this environment" if after[test] else ""))
        for node_id in node_ids:
            subject = self.survey.subjects[node_id]
            test = subject.test
            if node_id in self.passed:
                old, snapshots = before.get(test, {}), self.passed[node_id]
                after[test], deed, remark = _record(old, subject, snapshots)
                deeds.append((deed, test, remark))
            else:
                nothing = "" if test in before else ", and has no baseline"
                deeds.append(("kept", test, self.others[node_id] + nothing))
        return {test: entries for test, entries in after.items() if entries}, deeds
