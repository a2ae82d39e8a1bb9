"""Decides from pairs of processes whether one version is slower than another.

A process keeps its luck (memory layout, thread placement) for life, so more calls in one pair
cannot average it out. Each pair gives one reading, and intervals are taken across pairs.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from .student import critical

#: The chance that a run of unchanged code fails any test on a clock.
RUN_RISK = 0.01
#: The part of that risk kept for one-off times when the run has steady ones too.
_ONE_OFF_SHARE = 0.2
#: The chance, at each look, of passing a slowdown that is exactly at the tolerance.
_PASS_RISK = 0.05
#: Other verdicts are reported with their 99% interval. The one that decides is much wider, and
#: says little about size, since the looks stop as soon as it clears zero.
_SIZE_RISK = 0.005
#: How a question's risk is spent over looks, by number of pairs. Most verdicts fall at 4 to 7.
#: Later, one more pair changes little, so looks are spaced out and each keeps a useful share.
_SPENDING = {3: 0.03, 4: 0.22, 5: 0.22, 6: 0.13, 7: 0.08}
_SPENDING |= dict.fromkeys((9, 11, 13, 16, 19, 23, 28, 36), 0.04)
MOST_PAIRS = max(_SPENDING)
#: From here on, a question is dropped if all the pairs allowed could hardly settle it.
_HOPEFUL_PAIRS = 8
#: With this many steady questions, those whose spreads are alike share what they know of it.
_POOLED_QUESTIONS = 6
_ALIKE = 1.5
_BORROWED_PAIRS = 5
#: Up to this many pairs, a question's own spread counts for nothing if it is the smaller one.
_FEW_PAIRS = 6

#: Seconds of the calls in one block of the reference, and in the adjacent block of the change.
Round = tuple[Sequence[float], Sequence[float]]
_TICK_S = 1e-9


@dataclass(frozen=True)
class Reading:
    """What one pair of processes says."""

    #: The logarithm of the ratio of their times.
    change: float
    #: Its standard error as seen within the pair, which leaves out the processes' own luck.
    error: float = 0.0


@dataclass(frozen=True)
class Decision:
    """A verdict with its interval, as log ratios."""

    verdict: Literal["pass", "fail", "inconclusive"]
    estimate: float
    low: float
    high: float
    pairs: int
    #: It is inconclusive, and more pairs are unlikely to change that.
    hopeless: bool = False


def read_rounds(rounds: Sequence[Round]) -> Reading:
    """The typical log ratio of adjacent blocks, which share whatever the machine was doing."""
    ratios = sorted(
        math.log(max(statistics.median(after), _TICK_S) / max(statistics.median(before), _TICK_S))
        for before, after in rounds
    )
    count = len(ratios)
    cut = (count + 1) // 4
    kept = ratios[cut : count - cut]
    # The mean of the middle half ignores disturbed blocks as a median does, with less scatter.
    centre = statistics.fmean(kept)
    if len(kept) < 2:
        return Reading(centre, (ratios[-1] - ratios[0]) / 2)
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    # This runs between the sides' turns, and `statistics.stdev` reckons in exact fractions.
    spread = math.dist(winsorized, [statistics.fmean(winsorized)] * count) / math.sqrt(count - 1)
    return Reading(centre, spread * math.sqrt(count) / len(kept))


def share_risk(steady: int, one_offs: int) -> tuple[float, float]:
    """The false-alarm risk of each steady question, and of each one-off."""
    kept = _ONE_OFF_SHARE if steady and one_offs else float(not steady)
    return RUN_RISK * (1 - kept) / max(steady, 1), RUN_RISK * kept / max(one_offs, 1)


def common_spread(questions: Iterable[Sequence[Reading]]) -> float | None:
    """How far a typical question's pairs scatter, if the run has enough questions to tell."""
    known = [[each.change for each in readings] for readings in questions if len(readings) > 1]
    freedom = sum(map(len, known)) - len(known)
    if len(known) < _POOLED_QUESTIONS or freedom < 2 * _BORROWED_PAIRS:
        return None
    # It leans towards the noisier questions, since those are the ones that could fail by luck.
    return math.sqrt(statistics.fmean(map(statistics.variance, known)))


def decide(
    readings: Sequence[Reading],
    allowed: float,
    risk: float,
    common: float | None = None,
    *,
    last: bool = False,
) -> Decision:
    """One look. Over all looks, unchanged code fails with a chance of about `risk` at most.

    A question that scatters no more than the `common` spread borrows its certainty: its own
    spread is raised towards that, and counts as if more pairs had shown it. That can
    triple the risk of one that is really noisier, which the quieter ones make up for.
    The `last` look may fall between those that were planned, and takes the next one's share.
    """
    pairs = len(readings)
    estimate = statistics.fmean(each.change for each in readings)
    if pairs < 2:
        return Decision("inconclusive", estimate, -math.inf, math.inf, pairs)
    # A few pairs can agree by luck, more closely than their own noise would let them.
    noise = statistics.median(each.error for each in readings)
    spread, freedom = max(statistics.stdev(each.change for each in readings), noise), pairs - 1
    if common and common / _ALIKE**3 < spread < common * _ALIKE:
        own = freedom if pairs > _FEW_PAIRS else 0
        blended = (own * spread**2 + _BORROWED_PAIRS * common**2) / (own + _BORROWED_PAIRS)
        spread, freedom = max(spread, math.sqrt(blended)), freedom + _BORROWED_PAIRS
    error = spread / math.sqrt(pairs)
    reach = error * critical(_PASS_RISK, freedom)
    if estimate + reach <= allowed:
        return Decision("pass", estimate, estimate - reach, estimate + reach, pairs)
    look = min((each for each in _SPENDING if each >= pairs), default=0)
    due = look == pairs or (last and look > pairs > min(_SPENDING))
    sure = critical(risk * _SPENDING[look], freedom) if due else math.inf
    reach = error * min(sure, critical(_SIZE_RISK, freedom))
    low, high = estimate - reach, estimate + reach
    if due and estimate > max(error * sure, allowed):
        return Decision("fail", estimate, low, high, pairs)
    least = error * math.sqrt(pairs / MOST_PAIRS)
    may_pass = estimate - error + least * critical(_PASS_RISK, MOST_PAIRS - 1) <= allowed
    may_fail = estimate + error > least * critical(risk * _SPENDING[MOST_PAIRS], MOST_PAIRS - 1)
    hopeless = pairs >= _HOPEFUL_PAIRS and not (may_pass or may_fail)
    return Decision("inconclusive", estimate, low, high, pairs, hopeless)


#: A module is named if it explains this much of the slowdown, at this risk among all such modules.
_MODULE_SHARE = 0.15
_MODULE_RISK = 0.05


def slowed_modules(
    profiles: Sequence[tuple[Mapping[str, float], Mapping[str, float]]], slowdown_s: float
) -> list[tuple[str, float, float]]:
    """Name and own seconds before and after, where the rise stands clear of noise; largest first.

    `profiles` holds both sides' seconds by module, for each pair that took them.
    """
    if len(profiles) < 2:
        return []
    least = _MODULE_SHARE * slowdown_s
    names = {name for _, after in profiles for name, own in after.items() if own >= least}
    slowed = []
    for name in sorted(names):
        rises = [after.get(name, 0.0) - before.get(name, 0.0) for before, after in profiles]
        rise = statistics.fmean(rises)
        error = statistics.stdev(rises) / math.sqrt(len(rises))
        if rise >= max(least, error * critical(_MODULE_RISK / len(names), len(rises) - 1)):
            was = statistics.fmean(before.get(name, 0.0) for before, _ in profiles)
            # Timing each module adds to its time, and no part gains more than the whole.
            slowed.append((name, was, was + min(rise, slowdown_s)))
    return sorted(slowed, key=lambda each: each[1] - each[2])
