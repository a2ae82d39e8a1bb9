"""Decides what an update keeps of an entry, so that unchanged code changes no byte."""

from __future__ import annotations

from dataclasses import replace

from ...._checks.references.comparable import chance, new_inputs
from ...._checks.references.counts import COMPILED, exceeds
from ...._checks.references.one_offs import default_for
from ...._checks.references.saved_time import TimeRule, is_faster, is_slower, limit_of, saved_here
from ...._model.evidence import Work
from ...._model.metrics import METRICS, Tolerance
from ...._model.observation import Observation
from ..entry import Entry


def _substance(work: Work | None) -> object:
    """What stays the same from one run of the same code to the next."""
    return work and replace(work, decisions={}, marks={}, varies=False)


def _has_moved(metric: str, old: float, new: float, kind: str) -> bool:
    tolerance = default_for(metric, kind) or METRICS[metric].tolerance or Tolerance()
    return exceeds(new, old, tolerance) or exceeds(old, new, tolerance)


def _is_same(old: Entry, new: Entry, kind: str) -> bool:
    """Python's calls move a little with the tests that came before."""
    counts, calls = dict(new.counts), "python_calls"
    both = _made_by(old) == _made_by(new) and calls in counts and calls in old.counts
    if both and not _has_moved(calls, old.counts[calls], counts[calls], kind):
        counts[calls] = old.counts[calls]
    return (old.counts, _substance(old.work)) == (counts, _substance(new.work))


def _made_by(entry: Entry) -> object:
    return entry.python_calls and entry.python_calls.python, entry.environment.torch


def _is_other_work(old: Entry, new: Entry, kind: str) -> bool:
    """Whether times saved on other machines were of work that this update replaces."""
    return bool(new_inputs(old.snapshot, new.snapshot)) or any(
        _has_moved(metric, old.counts[metric], value, kind)
        for metric, value in new.counts.items()
        if metric in old.counts
    )


def is_luck(old: Entry, new: Entry) -> bool:
    """Whether chance could explain all that differs."""
    before, after = old.snapshot, new.snapshot
    if old.work is None or new.work is None or new_inputs(before, after):
        return False
    return bool(chance(before, after)) and old.work.grad_mode == new.work.grad_mode


def _was_taken_for_chance(old: Entry, new: Entry) -> bool:
    """An entry that lists no steps blames chance for any that are uneven, and so gates nothing."""
    if old.work is None or new.work is None or old.counts != new.counts:
        return False
    return bool(new.work.steps) and not (old.work.steps or new.work.varies)


def merge(old: Entry, new: Entry, now: Observation, rule: TimeRule | None, *, named: bool) -> Entry:
    """`new` was made from `now`, and is of the same environment as `old`.

    A test that was `named` by its id has this run taken even where chance could explain it.
    """
    compiled = {metric: old.counts[metric] for metric in COMPILED if metric in old.counts}
    new = replace(new, counts={**compiled, **new.counts})
    lucky = is_luck(old, new) and not named
    if lucky and _was_taken_for_chance(old, new):
        kept = replace(new, times=old.times)
    elif lucky:
        kept = replace(old, counts={**new.counts, **old.counts})
    elif _is_same(old, new, now.kind):
        kept = replace(old, environment=new.environment) if old.is_old else old
    else:
        kept = replace(new, times=() if _is_other_work(old, new, now.kind) else old.times)
    times = list(kept.times) if rule else []
    for fresh in new.times:
        saved = saved_here(times, now, fresh.threads)
        if saved is None:
            times.append(fresh)
        elif saved.is_old and fresh.sorting:
            times[times.index(saved)] = fresh
        elif rule and now.timing and not lucky:
            time, both = now.metrics["time"], (saved, now, now.timing, rule)
            moved = time > limit_of(saved, rule) or saved.time > limit_of(fresh, rule)
            if (named and moved) or is_slower(*both) or is_faster(*both):
                times[times.index(saved)] = fresh
    return replace(kept, times=tuple(times), unmarked=new.unmarked)
