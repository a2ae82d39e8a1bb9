"""Follows a test from one name to the next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from ..baselines.entry import Measurements


class Place(NamedTuple):
    source: str
    test: str

    def __str__(self) -> str:
        return f"{self.source}::{self.test}"


_Key = Callable[[Place, Measurements], Hashable]


def _counts(measurements: Measurements) -> Hashable:
    each = ((name, entry) for name, entries in measurements.items() for entry in entries)
    return frozenset((name, count) for name, entry in each for count in entry.counts.items())


def _inputs(measurements: Measurements) -> Hashable:
    each = ((name, entry) for name, entries in measurements.items() for entry in entries)
    return frozenset((name, entry.work and entry.work.inputs) for name, entry in each)


#: What a test that went and one that came must share to be the same, the surest first. Git's own
#: likeness of two baselines says little, since one changed count changes whole tables.
_KEYS: tuple[_Key, ...] = (
    lambda place, held: (place.test, _counts(held)),
    lambda place, held: (place.test, PurePosixPath(place.source).name),
    lambda place, held: (place.test, _inputs(held)),
    lambda place, held: (place.source, _counts(held)),
)


def _alone(tests: Mapping[Place, Measurements], key: _Key) -> dict[Hashable, Place]:
    places: dict[Hashable, list[Place]] = defaultdict(list)
    for place, measurements in tests.items():
        places[key(place, measurements)].append(place)
    return {shared: group[0] for shared, group in places.items() if len(group) == 1}


def former_places(
    gone: Mapping[Place, Measurements], come: Mapping[Place, Measurements]
) -> dict[Place, Place]:
    """For each test that came, the one that went and can only be the same."""
    left, new, former = dict(gone), dict(come), {}
    for key in _KEYS if gone and come else ():
        then, now = _alone(left, key), _alone(new, key)
        for shared in then.keys() & now.keys():
            former[now[shared]] = then[shared]
            del left[then[shared]], new[now[shared]]
    return former
