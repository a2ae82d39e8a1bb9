"""How far a value has moved from its reference."""

from __future__ import annotations

import math

from .._model.metrics import METRICS
from . import text

#: A smaller change would print as 0.0%.
_FINE = 0.0005


def _is_exponent(metric: str) -> bool:
    return metric in METRICS and METRICS[metric].unit == "exponent"


def share(metric: str, before: float, after: float) -> float:
    """The relative change. An exponent's is that of the work, at twice the size."""
    if _is_exponent(metric):
        return math.expm1(min(after - before, 64) * math.log(2))
    if before <= 0:
        return math.copysign(math.inf, after - before) if after != before else 0.0
    return after / before - 1


def gain(metric: str, before: float, after: float) -> str:
    """As "+25.0%", or as an amount where a percentage means nothing."""
    moved = share(metric, before, after)
    if _is_exponent(metric) or not math.isfinite(moved):
        return f"{'+' if after > before else '-'}{text.show(metric, abs(after - before))}"
    return f"{100 * moved:+.1g}%" if 1e-6 <= abs(moved) < _FINE else text.change(moved)
