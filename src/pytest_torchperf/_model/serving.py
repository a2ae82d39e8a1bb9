"""Evidence on the tail of the times, on a generation's tokens, and on two variants."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

#: With fewer times than this, the 95th percentile rests on a handful of calls.
TAIL_SAMPLES = 100
_BINS = 24


def p95(samples: Sequence[float]) -> float:
    """The least sample that 95% of them do not exceed."""
    return sorted(samples)[math.ceil(len(samples) * 95 / 100) - 1]


def histogram(samples: Sequence[float]) -> list[tuple[float, float, int]]:
    """From, to and how many, for each bin that holds any. They are even on a logarithmic scale."""
    times = [each for each in samples if each > 0]
    if len(times) < 2:
        return []
    least, width = min(times), math.log(max(times) / min(times)) / _BINS
    bins = Counter(min(_BINS - 1, int(math.log(t / least) / width)) if width else 0 for t in times)

    def edge(index: int) -> float:
        return float(f"{least * math.exp(index * width):.4g}")

    return [(edge(index), edge(index + 1), bins[index]) for index in sorted(bins)]


@dataclass(frozen=True)
class Tail:
    """The slowest of the steady calls or steps."""

    timed: int
    usual_s: float
    #: The 95th percentile, had no call waited for a processor.
    calm_s: float
    #: How many stand out from the rest, and their median.
    slow: int = 0
    slow_s: float = 0.0
    #: From each of those to the next, if they come regularly.
    period: int = 0


@dataclass(frozen=True)
class TokenCost:
    flops: float
    #: The part of them in layers with weights, which a cache keeps the same for each token.
    dense_flops: float
    allocated: float
    #: The part of that which went on joining tensors.
    joined: float


@dataclass(frozen=True)
class Generated:
    """The course of a generation."""

    #: How many tokens the first one made, and whether an iterator's items told them.
    tokens: int
    by_items: bool = False
    #: Of the tokens after the first: a token's number and its median seconds; and what each cost.
    seconds: tuple[tuple[int, float], ...] = ()
    costs: tuple[TokenCost, ...] = ()
    #: Whether repeating the call went on making tokens.
    repeats: bool = True
