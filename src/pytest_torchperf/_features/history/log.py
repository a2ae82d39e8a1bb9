"""Replays the commits that changed the baselines, along the first parents of HEAD."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..baselines.entry import Measurements, Tests
from ..baselines.format import BaselineError, parse
from .identity import Place, former_places
from .repository import Commit, Edit, Repository
from .tracks import Key, Track

#: By test and count, the merged commits that moved it.
_Via = dict[Place, dict[Key, list[Commit]]]


@dataclass
class History:
    #: Those that changed a baseline, oldest first.
    commits: list[Commit] = field(default_factory=list)
    tracks: dict[Place, Track] = field(default_factory=dict)
    #: By path and cause, the commits at which a file was passed over.
    broken: dict[tuple[str, str], list[Commit]] = field(default_factory=dict)
    #: The baselines are older than the first commit of this shallow clone.
    cut: bool = False


class _Reader:
    """A commit changes few of a file's tests, so only those are decoded again."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[dict[str, Any], Tests]] = {}

    def read(self, path: str, data: bytes | None) -> Tests:
        if data is None:
            return {}
        (written, known), now = self._last.get(path, ({}, {})), {}

        def has_changed(test: str, value: Any) -> bool:
            now[test] = value
            return test not in written or written[test] != value

        changed = parse(data, has_changed)
        tests = {test: changed[test] if test in changed else known[test] for test in now}
        self._last[path] = now, tests
        return tests


def _merges(commits: Mapping[str, Commit]) -> Iterator[tuple[Commit, list[Commit]]]:
    """Each first parent, with the commits that it brought in, merges aside. Oldest first."""
    order = {name: number for number, name in enumerate(commits)}
    line = [next(iter(commits.values()))]
    while line[-1].parents:
        line.append(commits[line[-1].parents[0]])
    seen = {commit.id for commit in line}
    for commit in reversed(line):
        merged, waiting = [], list(commit.parents[1:])
        while waiting:
            if (name := waiting.pop()) not in seen:
                seen.add(name)
                waiting += commits[name].parents
                merged += [commits[name]] if len(commits[name].parents) < 2 else []
        yield commit, sorted(merged, key=lambda each: -order[each.id])


def _counts(measurements: Measurements) -> dict[Key, float]:
    entries = ((name, e.platform, e.counts) for name, each in measurements.items() for e in each)
    return {Key(n, at, metric): v for n, at, counts in entries for metric, v in counts.items()}


class _Replay:
    def __init__(self, repository: Repository, contents: Iterator[bytes | None]) -> None:
        self._repository, self._contents, self._reader = repository, contents, _Reader()
        self._files: dict[str, Tests] = {}
        #: By new place, the old one of a test whose baseline has yet to follow it.
        self._awaited: dict[Place, Place] = {}
        self.history = History()

    def _move(self, old: Place, new: Place) -> None:
        if old in self.history.tracks:
            track = self.history.tracks[new] = self.history.tracks.pop(old)
            track.places.append(new)

    def rename(self, files: Mapping[str, str]) -> None:
        """The baseline may follow its test file in a later commit."""
        for place in [each for each in self.history.tracks if each.source in files]:
            new = Place(files[place.source], place.test)
            self._awaited[new] = self._awaited.pop(place, place)
            self._move(place, new)

    def _passed_over(self, commit: Commit, path: str, error: BaselineError) -> None:
        self.history.broken.setdefault((path, str(error)), []).append(commit)

    def merged(self, edits: Sequence[tuple[Commit, Edit]]) -> _Via:
        via: _Via = defaultdict(lambda: defaultdict(list))
        for commit, edit in edits:
            before, after = next(self._contents), next(self._contents)
            try:
                old = self._reader.read(edit.path, before)
            except BaselineError:  # it has its note already
                old = self._files.get(edit.path, {})
            try:
                new = self._reader.read(edit.path, after)
            except BaselineError as error:
                self._passed_over(commit, edit.path, error)
                continue
            for test in (test for test in new if new[test] != old.get(test)):
                place = Place(self._repository.source(edit.path), test)
                for key, _ in _counts(new[test]).items() - _counts(old.get(test, {})).items():
                    via[place][key].append(commit)
        return via

    def apply(self, commit: Commit, edits: Sequence[Edit], via: _Via) -> None:
        tracks = self.history.tracks
        gone: dict[Place, Measurements] = {}
        changed: dict[Place, Measurements] = {}
        for edit in edits:
            try:
                new = self._reader.read(edit.path, next(self._contents))
            except BaselineError as error:
                self._passed_over(commit, edit.path, error)
                continue
            source, old = self._repository.source(edit.path), self._files.get(edit.path, {})
            gone |= {Place(source, test): old[test] for test in old if test not in new}
            changed |= {Place(source, t): new[t] for t in new if new[t] != old.get(t)}
            self._files[edit.path] = new
        self._awaited = {new: old for new, old in self._awaited.items() if new not in changed}
        gone |= {new: gone[old] for new, old in self._awaited.items() if old in gone}
        gone = {place: each for place, each in gone.items() if place in tracks}
        come = {p: each for p, each in changed.items() if p not in tracks or tracks[p].removed}
        for place in gone:
            tracks[place].removed = commit
        for place, former in former_places(gone, come).items():
            self._move(former, place)
        for place, measurements in changed.items():
            tracks.setdefault(place, Track([place])).record(commit, measurements, via[place])
        self.history.commits.append(commit)


def read(repository: Repository, head: str) -> History:
    commits = repository.commits(head)
    edits, line = repository.edits(commits.values()), list(_merges(commits))
    first = next((at for at, (commit, _) in enumerate(line) if commit.id in edits), None)
    if first is None:
        return History()
    steps, blobs = [], []
    for commit, merged in line[first:]:
        own = edits.get(commit.id, [])
        brought = [(each, edit) for each in merged if own for edit in edits.get(each.id, ())]
        steps.append((commit, own, brought))
        blobs += [blob for _, edit in brought for blob in (edit.old_blob, edit.blob)]
        blobs += [edit.blob for edit in own]
    paths = {edit.path for each in edits.values() for edit in each}
    renames = repository.renames([commit for commit, _ in line[first:]], paths)
    replay = _Replay(repository, repository.contents(blobs))
    for commit, own, brought in steps:
        if commit.id in renames:
            replay.rename(renames[commit.id])
        if own:
            replay.apply(commit, own, replay.merged(brought))
    replay.history.cut = first == 0 and repository.is_shallow()
    return replay.history
