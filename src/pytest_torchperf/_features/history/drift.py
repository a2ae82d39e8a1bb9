"""Chooses and ranks the tests of a history, and words it for the terminal."""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..._model.units import plural
from ..._reports.gains import gain
from ..._reports.text import plain, show
from .log import History
from .moves import label
from .repository import Commit
from .tracks import Point, Series, Track


class UnknownTest(Exception):
    """The text names the nearest that there are."""


@dataclass(frozen=True)
class Drift:
    """One test's counts."""

    id: str
    #: Its former names, and its removal.
    remark: str
    #: Largest drift first.
    moved: Sequence[Series]
    steady: Sequence[Series]

    @property
    def largest(self) -> float:
        return self.moved[0].drift if self.moved else -1


def _named(tracks: Sequence[Track], name: str) -> list[Track]:
    """By whole parts of an id, as pytest would take them, or else by any piece of one."""
    piece = re.escape(name.removeprefix("./").rstrip("/"))
    for pattern in (rf"(^|/|::){piece}($|/|::|\[)", piece):
        for now in (slice(-1, None), slice(None)):
            if found := [
                t for t in tracks if any(re.search(pattern, str(p)) for p in t.places[now])
            ]:
                return found
    ids = [str(track.places[-1]) for track in tracks]
    close = difflib.get_close_matches(name, ids, cutoff=0)
    nearest = f" The nearest: {', '.join(map(plain, close))}" if close else ""
    raise UnknownTest(f"no committed baseline is of a test like {name!r}.{nearest}")


def _drift(track: Track) -> Drift:
    *former, place = map(str, track.places)
    remarks = [f"formerly {', '.join(former)}"] if former else []
    remarks += [f"removed in {track.removed.short}"] if track.removed else []
    ranked = sorted(track.series(), key=lambda each: -each.drift)
    moved = [each for each in ranked if len(each.points) > 1]
    steady = [each for each in ranked if len(each.points) == 1]
    return Drift(place, "; ".join(remarks), moved, steady)


def drifts(history: History, name: str | None) -> list[Drift]:
    """Largest first. A test that is gone is shown only if it is named, and no other is."""
    tracks = [track for _, track in sorted(history.tracks.items())]
    chosen = _named(tracks, name) if name else tracks
    chosen = [each for each in chosen if not each.removed] or (chosen if name else [])
    return sorted(map(_drift, chosen), key=lambda each: -each.largest)


def title(series: Series) -> str:
    name, platform, metric = series.key
    return f"{name} {metric}" + (f" ({label(platform)})" if series.has_twin else "")


def standing(series: Series) -> str:
    """Today's value, and its drift."""
    metric, lowest = series.key.metric, series.lowest
    if series.now == lowest.value:
        return f"{show(metric, series.now)}, at its lowest"
    since = f"since its lowest, {show(metric, lowest.value)} in {lowest.commit.short}"
    return f"{show(metric, series.now)}, {gain(metric, lowest.value, series.now)} {since}"


def steps(series: Series) -> Iterator[tuple[Point, str]]:
    """Each point, with its change from the one before."""
    yield series.points[0], ""
    for last, point in itertools.pairwise(series.points):
        yield point, gain(series.key.metric, last.value, point.value)


def never_moved(test: Drift) -> str:
    each = (f"{title(series)} {show(series.key.metric, series.now)}" for series in test.steady)
    return f"Never moved: {', '.join(each)}"


def headline(history: History, tests: Sequence[Drift]) -> str:
    above = sum(test.largest > 0 for test in tests)
    span = f"{plural(len(history.commits), 'commit')} changed the baselines"
    if not above:
        return f"{span}. No count is above its lowest."
    has = "has" if above == 1 else "have"
    return f"{span}. {above:,} of {plural(len(tests), 'test')} {has} a count above its lowest."


def _commits(commits: Sequence[Commit]) -> str:
    others = len(commits) - 1
    return commits[0].short + (f" and {plural(others, 'later commit')}" if others else "")


def notes(history: History) -> list[str]:
    return [
        f"Passed over {path} in {_commits(commits)}: {cause}."
        for (path, cause), commits in history.broken.items()
    ]


def _series(series: Series) -> Iterator[str]:
    yield f"  {title(series)}: {standing(series)}"
    for point, change in steps(series):
        commit, why = point.commit, f"  [{point.why}]" if point.why else ""
        figures = f"{show(series.key.metric, point.value):>9} {change:>8}"
        yield f"    {commit.short} {commit.date} {figures}  {commit.subject}{why}"
        for each in point.via:
            yield f"    {each.short} {each.date} {'merged:':>{len(figures)}}  {each.subject}"


def to_lines(history: History, tests: Sequence[Drift], *, every_count: bool) -> Iterator[str]:
    for test in tests:
        if test.moved or every_count:
            yield test.id + (f" ({test.remark})" if test.remark else "")
            for series in test.moved:
                yield from _series(series)
            if every_count and test.steady:
                yield f"  {never_moved(test)}"
            yield ""
    yield from notes(history)
    yield headline(history, tests)
