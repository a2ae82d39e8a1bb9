"""The values that each count of one test has had."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._checks.references.comparable import Platform
from ..._reports.gains import share
from ..baselines.entry import Entry, Measurements
from .identity import Place
from .moves import moves, predecessor
from .repository import Commit


class Key(NamedTuple):
    measurement: str
    platform: Platform
    metric: str


class Point(NamedTuple):
    commit: Commit
    value: float
    #: What lies behind the move to this value.
    why: str = ""
    #: Of a merge, the merged commits that moved the count.
    via: tuple[Commit, ...] = ()


@dataclass(frozen=True)
class Series:
    key: Key
    #: Oldest first. Each differs from the one before.
    points: Sequence[Point]
    #: Only its environment tells it from another of the same test.
    has_twin: bool

    @property
    def now(self) -> float:
        return self.points[-1].value

    @property
    def lowest(self) -> Point:
        return min(reversed(self.points), key=lambda point: point.value)

    @property
    def drift(self) -> float:
        return share(self.key.metric, self.lowest.value, self.now)


def _release(entry: Entry) -> list[int]:
    return [int(part) for part in entry.platform.torch.split(".") if part.isdecimal()]


def _continued(entries: Sequence[Entry], new: Entry) -> Entry | None:
    """An upgrade of torch carries a series on. Any other new environment starts its own."""
    old = predecessor(entries, new)
    return old if old and (old.platform == new.platform or _release(old) < _release(new)) else None


@dataclass
class Track:
    #: Its names, oldest first.
    places: list[Place]
    #: As they were last seen, which outlasts the removal of the test.
    measurements: Measurements = field(default_factory=dict)
    removed: Commit | None = None
    _points: dict[Key, list[Point]] = field(default_factory=dict)
    #: Entries that an upgrade has left behind, and that nobody has updated since.
    _outdated: set[tuple[str, Platform]] = field(default_factory=set)

    def record(
        self, commit: Commit, measurements: Measurements, via: Mapping[Key, Sequence[Commit]]
    ) -> None:
        for name, entries in measurements.items():
            before = self.measurements.get(name, [])
            pairs = [(_continued(before, new), new) for new in entries if new not in before]
            for old, new in pairs:
                if old is not None and old.platform != new.platform:
                    self._carry_on(name, old, new)
            for old, new in pairs:
                self._extend(commit, name, old, new, via)
        self.measurements, self.removed = measurements, None

    def _carry_on(self, name: str, old: Entry, new: Entry) -> None:
        self._outdated.add((name, old.platform))
        for metric in old.counts:
            earlier = self._points[Key(name, old.platform, metric)]
            self._points[Key(name, new.platform, metric)] = list(earlier)

    def _extend(
        self,
        commit: Commit,
        name: str,
        old: Entry | None,
        new: Entry,
        via: Mapping[Key, Sequence[Commit]],
    ) -> None:
        platform, moved = new.platform, moves(old, new) if old else []
        why = {each.metric: "; ".join(filter(None, (each.cause, each.remark))) for each in moved}
        for metric, value in new.counts.items():
            key = Key(name, platform, metric)
            points = self._points.setdefault(key, [])
            if not points or points[-1].value != value:
                points.append(Point(commit, value, why.get(metric, ""), tuple(via.get(key, ()))))
                self._outdated.discard((name, platform))

    def series(self) -> Iterator[Series]:
        """Of the counts that it last had."""
        for name, entries in self.measurements.items():
            counted = [each for each in entries if each.counts]
            current = [each for each in counted if (name, each.platform) not in self._outdated]
            for entry in current or counted:
                for metric in entry.counts:
                    key = Key(name, entry.platform, metric)
                    yield Series(key, self._points[key], len(current or counted) > 1)
