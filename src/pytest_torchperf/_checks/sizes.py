"""Judges a sweep: its failed sizes, how its cost grows, and whether its predictions fit."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence

from .._model.results import Finding, Verdict, finding
from .._model.settings import Limit
from .._model.units import plural, show, size

#: Two points fit any power, so they cannot show that there is one.
LEAST_SIZES = 3
#: A prediction may be this far from what ran. Small tensors, such as scalars, are let go.
_AGREEMENT = 0.1
_SLACK_BYTES = 512
_FAULTS_SHOWN = 10


def exponent(points: Sequence[tuple[int, float]]) -> float | None:
    """The slope on log axes over the largest sizes, where fixed costs matter least.

    It takes three, and more until they span a doubling.
    """
    worst: dict[int, float] = {}
    for extent, value in points:
        if value > 0:
            worst[extent] = max(value, worst.get(extent, 0))
    ordered = sorted(worst, reverse=True)
    if len(ordered) < LEAST_SIZES:
        return None
    taken = LEAST_SIZES
    while taken < len(ordered) and ordered[taken - 1] * 2 > ordered[0]:
        taken += 1
    logs = [(math.log(extent), math.log(worst[extent])) for extent in ordered[:taken]]
    slope = statistics.linear_regression([x for x, _ in logs], [y for _, y in logs]).slope
    return round(slope, 3) + 0.0


def no_exponent(metric: str, of: str, ran: int, limit: Limit) -> Finding:
    why = f"only {ran} ran" if ran < LEAST_SIZES else f"too few differ in extent or have any {of}"
    text = f"{metric} needs {LEAST_SIZES} sizes and {why}, so {limit.source} was not applied"
    return finding(metric, "inconclusive", text, limit=limit.value)


def disagreement(ran: Mapping[str, float], traced: Mapping[str, float], *, ops: bool) -> str | None:
    """How a trace differs from the real call. `ops` compares the number of operators too."""
    for key in sorted(ran.keys() | traced.keys()):
        metric = key.partition("[")[0]
        if metric in ("peak_memory", "flops") or (ops and metric == "ops"):
            real, fake = ran.get(key, 0), traced.get(key, 0)
            slack = _SLACK_BYTES if metric == "peak_memory" else 0
            if abs(fake - real) > (0 if metric == "ops" else _AGREEMENT * real + slack):
                return f"{key} was {show(metric, real)} but traced as {show(metric, fake)}"
    return None


def judge_failed(faults: Mapping[str, Sequence[str]], tried: int, limit: Limit | None) -> Finding:
    """`faults` holds the lines that explain each failed size, by its label."""
    bound, source = (limit.value, limit.source) if limit else (0, "default: none may fail")
    count = len(faults)
    headline = f"failed_sizes {count} of {plural(tried, 'size')}"
    headline += f": {', '.join(faults)} ({source})" if faults else f" ({source})"
    lines = [line for each in list(faults.values())[:_FAULTS_SHOWN] for line in each]
    verdict: Verdict = "fail" if count > bound else "pass"
    return finding("failed_sizes", verdict, headline, *lines, value=count, limit=bound)


def judge_peak(where: str, peak: float, limit: Limit, lines: Sequence[str]) -> Finding:
    """`where` names the size with the highest peak, and says if that is a prediction."""
    over = peak > limit.value
    headline = (
        f"peak_memory {size(peak)} {where} is {'over' if over else 'within'} "
        f"{size(limit.value)} ({limit.source})"
    )
    verdict: Verdict = "fail" if over else "pass"
    return finding("peak_memory", verdict, headline, *lines, value=peak, limit=limit.value)
