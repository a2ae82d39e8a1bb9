"""What the working tree's baselines gained and lost since a commit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._model.files import read_at_most
from ..baselines.accepted import Known, Waiver
from ..baselines.entry import Entry, Measurements, Tests
from ..baselines.format import MOST_BYTES, BaselineError, parse
from .identity import Place, former_places
from .moves import Move, label, moves, predecessor
from .repository import Repository


class Subject(NamedTuple):
    place: Place
    measurement: str


def _accepted(entries: list[Entry]) -> tuple[dict[str, Known], dict[str, Waiver]]:
    known = {metric: each for entry in entries for metric, each in entry.known.items()}
    return known, {metric: each for entry in entries for metric, each in entry.waivers.items()}


def _times(old: Entry, new: Entry) -> list[Move]:
    before = {(saved.machine, saved.threads): saved.time for saved in old.times}
    pairs = ((before.get((each.machine, each.threads), each.time), each) for each in new.times)
    return [
        Move("time", then, now.time, remark=f"saved on {now.machine}")
        for then, now in pairs
        if then != now.time
    ]


@dataclass
class Difference:
    moves: list[tuple[Subject, Move]] = field(default_factory=list)
    waivers: list[tuple[Subject, str, Waiver]] = field(default_factory=list)
    #: By metric, what was known then and what is known now.
    known: list[tuple[Subject, str, Known | None, Known | None]] = field(default_factory=list)
    #: Entries that have nothing to be compared with.
    added: list[tuple[Subject, Entry]] = field(default_factory=list)
    removed: list[tuple[Subject, Entry]] = field(default_factory=list)
    #: Counts that only one side has.
    gated: list[tuple[Subject, list[str]]] = field(default_factory=list)
    ungated: list[tuple[Subject, list[str]]] = field(default_factory=list)
    renamed: dict[Place, Place] = field(default_factory=dict)
    #: By path, why a file was passed over: as it was in the commit, and as it is now.
    broken_then: dict[str, str] = field(default_factory=dict)
    broken_now: dict[str, str] = field(default_factory=dict)

    def _counts(self, subject: Subject, before: list[Entry], after: list[Entry]) -> None:
        followed = set()
        for new in after:
            if (old := predecessor(before, new)) is None:
                self.added.append((subject, new))
                continue
            followed.add(old.platform)
            for move in (*moves(old, new), *_times(old, new)):
                if len(after) > 1 and old.platform == new.platform:
                    remark = "; ".join(filter(None, (move.remark, label(new.platform))))
                    move = move._replace(remark=remark)
                self.moves.append((subject, move))
            for listed, one, other in ((self.gated, new, old), (self.ungated, old, new)):
                if only := sorted(one.counts.keys() - other.counts.keys()):
                    listed.append((subject, only))
        self.removed += [(subject, old) for old in before if old.platform not in followed]

    def _acceptances(self, subject: Subject, before: list[Entry], after: list[Entry]) -> None:
        (knew, waived), (known, waivers) = _accepted(before), _accepted(after)
        for metric in sorted({*knew, *known}) if after else ():
            if knew.get(metric) != known.get(metric):
                self.known.append((subject, metric, knew.get(metric), known.get(metric)))
        self.waivers += [(subject, m, each) for m, each in waivers.items() if waived.get(m) != each]

    def compare(self, place: Place, before: Measurements, after: Measurements) -> None:
        for name in sorted({*before, *after}):
            old, new = before.get(name, []), after.get(name, [])
            if old != new:
                self._acceptances(Subject(place, name), old, new)
                old, new = ([e for e in side if e.has_figures] for side in (old, new))
                self._counts(Subject(place, name), old, new)


def _on_disk(repository: Repository, path: str) -> Tests:
    try:
        return parse(read_at_most(repository.tree / path, MOST_BYTES))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise BaselineError(error.strerror) from None


def _former(
    then: Mapping[Place, Measurements], now: Mapping[Place, Measurements], files: Mapping[str, str]
) -> dict[Place, Place]:
    """`files` has the new name of each test file that git knows to be renamed."""
    gone = {place: each for place, each in then.items() if place not in now}
    come = {place: each for place, each in now.items() if place not in then}
    former = {Place(files.get(old.source, ""), old.test): old for old in gone}
    former = {new: old for new, old in former.items() if new in come}
    for new, old in former.items():
        del come[new], gone[old]
    return former | former_places(gone, come)


def since(repository: Repository, commit: str) -> Difference:
    difference, blobs = Difference(), repository.edits_since(commit)
    files = repository.renames_since(commit, blobs) if blobs else {}
    then: dict[Place, Measurements] = {}
    now: dict[Place, Measurements] = {}
    for path, data in zip(blobs, repository.contents(blobs.values()), strict=True):
        failures = difference.broken_now
        try:
            new = _on_disk(repository, path)
            failures = difference.broken_then
            old = {} if data is None else parse(data)
        except BaselineError as error:
            failures[path] = str(error)
            continue
        for side, tests in ((then, old), (now, new)):
            side |= {Place(repository.source(path), test): each for test, each in tests.items()}
    former = difference.renamed = _former(then, now, files)
    for place in sorted({*then, *now} - set(former.values())):
        difference.compare(place, then.get(former.get(place, place), {}), now.get(place, {}))
    difference.moves.sort(key=lambda each: -each[1].size)
    return difference
