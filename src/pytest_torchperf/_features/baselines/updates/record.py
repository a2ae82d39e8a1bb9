"""Puts one test's measurements among its entries."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ...._checks.references.comparable import Platform, differences, platform_of
from ...._model.observation import Observation
from ...._model.units import distance, plural, show
from ..entry import Entry, Measurements, entry_of, nearest, where
from .account import Deed
from .collected import CollectedTest
from .merge import is_luck, merge

#: A change in words, after how far it went.
_Remark = tuple[float, str]
#: The rest is in `diff`.
_COUNTS_SHOWN, _MEASUREMENTS_SHOWN = 4, 2


def _first(parts: list[str], most: int, noun: str) -> list[str]:
    rest = len(parts) - most
    return [*parts[:most], plural(rest, f"more {noun}")] if rest > 1 else parts


def _moves(old: Entry, new: Entry) -> list[_Remark]:
    """Of the counts; the largest first."""
    moves = []
    for metric, after in new.counts.items():
        if (before := old.counts.get(metric, after)) != after:
            share = f" ({after / before - 1:+.0%})" if before > 0 and after >= 0 else ""
            words = f"{metric} {show(metric, before)} -> {show(metric, after)}{share}"
            moves.append((distance(metric, before, after), words))
    return sorted(moves, reverse=True)


def _difference(name: str, old: Entry, new: Entry) -> _Remark:
    moves = _moves(old, new)
    moved = _first([words for _, words in moves], _COUNTS_SHOWN, "count")
    if added := [metric for metric in new.counts if metric not in old.counts]:
        moved.append(plural(len(added), "new count"))
    before = {(saved.machine, saved.threads): saved.time for saved in old.times}
    for saved in new.times:
        if saved not in old.times:
            was = before.pop((saved.machine, saved.threads), None)
            start = "on this machine" if was is None else f"{show('time', was)} ->"
            moved.append(f"time {start} {show('time', saved.time)}")
    return moves[0][0] if moves else 0.0, f"{name}: {', '.join(moved) or 'details'}"


def _from_elsewhere(name: str, others: list[Entry], new: Entry) -> list[_Remark]:
    """The largest change from the nearest environment, as after an upgrade."""
    if (other := nearest(others, new.snapshot)) is None:
        return []
    extent, words = next(iter(_moves(other, new)), (0.0, "the same counts"))
    return [(extent, f"{name}: {words}; {differences(other.platform, new.platform)}")]


def without(measurements: Measurements, platforms: set[Platform]) -> Measurements:
    return where(measurements, lambda entry: entry.platform not in platforms)


def record(
    before: Measurements, subject: CollectedTest, snapshots: Mapping[str, Observation]
) -> tuple[Measurements, Deed]:
    """The test's entries after the update. Known findings and waivers stay as they are."""
    absent = {name: entries for name, entries in before.items() if name not in snapshots}
    after = without(absent, set(map(platform_of, snapshots.values())))
    remarks = [(0.0, f"{name}: dropped") for name in absent if absent[name] != after.get(name)]
    existed, lucky = bool(remarks), False
    arrivals: list[_Remark] = []
    watched = any(snapshot.kind == "test" for snapshot in snapshots.values())
    for name, snapshot in snapshots.items():
        rule = subject.rule(name, watched=watched)
        entries = {entry.platform: entry for entry in before.get(name, ())}
        stored = entries.pop(platform_of(snapshot), None)
        old = replace(stored, known={}, waivers={}) if stored and stored.has_figures else None
        new = entry_of(snapshot, timed=rule is not None, unmarked=subject.unmarked)
        if old is not None and new is not None:
            lucky |= is_luck(old, new) and old.counts != new.counts
            new = merge(old, new, snapshot, rule, named=subject.named)
            remarks += [_difference(name, old, new)] if new != old else []
        elif old is not None and rule is not None and not old.counts:
            new = old  # its time could not be taken in this run, as under coverage
        elif old != new:
            remarks.append((0.0, f"{name}: {'dropped' if new is None else 'new'}"))
            others = [entry for entry in entries.values() if entry.counts]
            arrivals += _from_elsewhere(name, others, new) if new else []
        existed |= old is not None
        if stored and (stored.known or stored.waivers):
            new = new or Entry(environment=stored.environment, counts={}, unmarked=stored.unmarked)
            new = replace(new, known=stored.known, waivers=stored.waivers)
        if new is not None:
            entries[new.platform] = new
        if entries:
            after[name] = [entries[platform] for platform in sorted(entries)]
    if after != before:
        told = sorted(remarks if existed else arrivals, key=lambda each: -each[0])
        parts = [words for _, words in told]
        remark = "; ".join(
            _first(parts, _MEASUREMENTS_SHOWN, "measurement") if existed else parts[:1]
        )
        return after, Deed("updated" if existed else "added", remark, told[0][0] if told else 0.0)
    if lucky:
        return after, Deed("kept", "it differs by data or chance; name the test to record this run")
    return after, Deed("unchanged" if after else "")
