"""Student's t distribution, for whole degrees of freedom."""

from __future__ import annotations

import functools
import math


def _tail(angle: float, freedom: int) -> float:
    """The chance of exceeding sqrt(freedom) * tan(angle). A finite series, so it is exact."""
    sine, cosine = math.sin(angle), math.cos(angle)
    odd = freedom % 2
    term, total = cosine if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    within = (angle + sine * total) * 2 / math.pi if odd else sine * total
    return (1 - within) / 2


@functools.lru_cache(maxsize=1024)
def critical(chance: float, freedom: int) -> float:
    """The value that t exceeds with this chance, which is under a half."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if _tail(middle, freedom) > chance else (low, middle)
    return math.sqrt(freedom) * math.tan(high)
