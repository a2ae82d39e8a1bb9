"""One variant's speed over another's, from rounds in which both ran. It reads no clock."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

#: With this many rounds, the truth lies past an end of the interval once in a thousand times.
SURE_ROUNDS, _RISK = 10, 0.001
#: With fewer than this there is no interval.
LEAST_ROUNDS = 5
#: Where its weights lie in memory makes a model this much faster or slower than its own copy.
#: No number of rounds averages that out.
_LUCK = 0.02
_TICK_S = 1e-9
#: A call is calm up to this share of waiting for a processor. As much of any call is its own.
_CALM = 0.02
#: Rounds go on until the noise is this small, and settle for as much more after each such stretch.
_PRECISION, _STRETCH_S, _MOST_STRETCHES = 0.02, 0.7, 5
#: An open limit gets this long on a processor, unless the noise is already far below the luck.
_OPEN_S, _NEGLIGIBLE = 10.0, _LUCK / 3
#: Past this, a limit waits neither for a processor nor for the `SURE_ROUNDS` of slow calls.
_LONGEST_S = 40.0


def is_calm(time_s: float, wait_s: float) -> bool:
    return wait_s <= _CALM * time_s


class Round(NamedTuple):
    """Seconds a call of each variant, one straight after the other."""

    reference_s: float
    candidate_s: float
    #: The most of each that waiting for a processor can account for.
    waits_s: tuple[float, float] = (0.0, 0.0)

    @property
    def calm(self) -> bool:
        return all(map(is_calm, self[:2], self.waits_s))


@dataclass(frozen=True)
class Estimate:
    speedup: float
    #: How far the rounds' scatter reaches below and above it, as log ratios.
    below: float
    above: float
    #: The rounds that it rests on.
    rounds: Sequence[Round]

    @property
    def interval(self) -> tuple[float, float] | None:
        if len(self.rounds) < LEAST_ROUNDS:
            return None
        down, up = (math.exp(math.hypot(each, _LUCK)) for each in (self.below, self.above))
        return self.speedup / down, self.speedup * up


def _log_ratio(reference_s: float, candidate_s: float) -> float:
    return math.log(max(reference_s, _TICK_S) / max(candidate_s, _TICK_S))


def _outside(count: int) -> int:
    """How many of the sorted ratios lie beyond each end of the median's interval: the sign test."""
    reach = statistics.NormalDist().inv_cdf(1 - _RISK) * math.sqrt(count)
    return max(0, math.floor((count - reach - 1) / 2))


def estimate(rounds: Sequence[Round]) -> Estimate:
    """The median ratio. Its interval assumes no shape of the noise, only the random order."""
    calm = [each for each in rounds if each.calm]
    rounds = calm if len(calm) >= SURE_ROUNDS else rounds
    ratios = sorted(_log_ratio(*each[:2]) for each in rounds)
    middle, outside = statistics.median(ratios), _outside(len(ratios))
    ends = [ratios[outside], ratios[-1 - outside]]
    if not all(each.calm for each in rounds):
        # Waits add to both times, which draws each ratio towards 1. The fastest waited least.
        old_s, old_wait_s = min((each.reference_s, each.waits_s[0]) for each in rounds)
        new_s, new_wait_s = min((each.candidate_s, each.waits_s[1]) for each in rounds)
        ends.append(_log_ratio(max(old_s - old_wait_s, _CALM * old_s), new_s))
        ends.append(_log_ratio(old_s, max(new_s - new_wait_s, _CALM * new_s)))
    return Estimate(math.exp(middle), middle - min(ends), max(ends) - middle, rounds)


def wants_more(
    rounds: Sequence[Round], least: float | None, elapsed_s: float, waited_s: float = 0.0
) -> bool:
    """Whether more rounds are worth their time. `least` is the limit on the speedup."""
    if len(rounds) < SURE_ROUNDS:
        allowed_s = _STRETCH_S if least is None else _LONGEST_S
        return elapsed_s < allowed_s or 0 < len(rounds) < LEAST_ROUNDS
    found = estimate(rounds)
    noise, (low, high) = max(found.below, found.above), found.interval or (0.0, math.inf)
    if least is not None and low < least <= high and noise > _NEGLIGIBLE:
        return elapsed_s - waited_s < _OPEN_S and elapsed_s < _LONGEST_S
    stretches = max(1.0, elapsed_s / _STRETCH_S)
    return noise > _PRECISION * stretches and stretches < _MOST_STRETCHES
