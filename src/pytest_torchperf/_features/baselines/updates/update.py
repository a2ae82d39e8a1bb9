"""Writes a run's measurements into the store."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ...._checks.references.comparable import Platform, platform_of
from ...._checks.references.saved_time import was_busy
from ...._model.observation import Observation
from ...._model.results import MeasurementResult
from ..accepted import Waiver
from ..accepting.recording import waivers_in, with_accepted, without_waivers
from ..entry import Measurements, Tests, blank_entry, with_figures
from ..format import BaselineError
from ..store import Store, shown
from .account import Deed, UpdateSummary
from .collected import Survey, fate
from .record import record, without


def _trimmed(measurements: Measurements, platforms: set[Platform]) -> Measurements:
    """Less the entries of this run's environments, unless the test needs another device."""
    devices = {entry.platform.device for entries in measurements.values() for entry in entries}
    if devices - {platform.device for platform in platforms}:
        return measurements
    return without(measurements, platforms)


@dataclass(frozen=True)
class Update:
    root: Path
    survey: Survey
    #: By node id: the snapshots of each test that passed, and the outcome of each that did not.
    passed: Mapping[str, Mapping[str, Observation]]
    others: Mapping[str, str]
    #: By node id, the findings of each test that passed.
    results: Mapping[str, Sequence[MeasurementResult]] = field(default_factory=dict)
    #: The git ref that the run was compared with.
    ref: str = ""
    is_merged: Callable[[Waiver], bool] = lambda _: False
    #: The run is there for its waivers, so it starts no record of a test's counts.
    only_waives: bool = False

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
            waivers = [waiver for each in after.values() for waiver in waivers_in(each)]
            after = {test: without_waivers(each, self.is_merged) for test, each in after.items()}
            after = {test: entries for test, entries in after.items() if entries}
            if after != before:
                store.write(source, after)
                account.files.append(shown(source))
        except BaselineError as error:
            account.errors.append(f"{error}\nIt was left as it is.")
            return
        for test, deed in deeds:
            account.deeds[deed.verb].append((f"{source}::{test}", deed))
        merged = sum(map(self.is_merged, waivers))
        account.merged += merged
        account.unmerged += 0 if self.only_waives else len(waivers) - merged
        for node_id in node_ids:
            subject, snapshots = self.survey.subjects[node_id], self.passed.get(node_id, {})
            timed = (each for name, each in snapshots.items() if subject.rule(name))
            if self._records(before.get(subject.test, {})) and any(map(was_busy, timed)):
                account.busy.append(node_id)

    def _revise(
        self, source: str, before: Tests, node_ids: list[str]
    ) -> tuple[Tests, list[tuple[str, Deed]]]:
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
                deeds.append((test, Deed("removed", "for this environment" if after[test] else "")))
        for node_id in node_ids:
            test = self.survey.subjects[node_id].test
            if node_id in self.passed:
                after[test], deed = self._recorded(before.get(test, {}), node_id)
            else:
                deed = Deed("kept" if test in before else "not recorded", self.others[node_id])
            deeds.append((test, deed))
        return after, deeds

    def _records(self, before: Measurements) -> bool:
        return not self.only_waives or bool(with_figures(before))

    def _recorded(self, before: Measurements, node_id: str) -> tuple[Measurements, Deed]:
        subject, snapshots = self.survey.subjects[node_id], self.passed[node_id]
        after, deed = before, Deed("")
        if self._records(before):
            after, deed = record(before, subject, snapshots)
        blanks = {name: blank_entry(each, subject.unmarked) for name, each in snapshots.items()}
        after, remarks = with_accepted(after, self.results.get(node_id, ()), blanks, self.ref)
        if remarks and deed.verb not in ("added", "updated"):
            deed = Deed("updated" if before else "added")
        return after, deed._replace(remark="; ".join(filter(None, (*remarks, deed.remark))))
