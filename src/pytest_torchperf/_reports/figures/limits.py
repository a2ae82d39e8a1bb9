"""A limit is drawn only beside the value that was held to it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from ..._model.metrics import METRICS, badness
from ..._model.results import VERDICTS, MeasurementResult, Verdict
from .. import text

#: A limit more than this many times the largest value would squash the plot along its axis.
_FAR = 3


@dataclass(frozen=True)
class Held:
    metric: str
    verdict: Verdict
    value: float
    limit: float

    def near(self, values: Iterable[float]) -> list[float]:
        """The limit, if there is room for it in a plot of these values."""
        return [self.limit] if 0 < self.limit < _FAR * max(values) else []

    def key(self, *, drawn: bool, named: str = "") -> tuple[str, str]:
        label = f"{named or text.limit_word(self.metric)} {text.show(self.metric, self.limit)}"
        return ("limit", label) if drawn else ("", f"{label}, off the plot")


def held(measurement: MeasurementResult, metric: str, *values: float) -> Held | None:
    """The limit that spoke for one of these values, or for the metric's own.

    A finding may be about another: the time in other processes, or a size that was predicted.
    """
    values = values or (measurement.metrics.get(metric, math.nan),)
    found = [
        Held(metric, each.verdict, each.value, each.limit)
        for each in measurement.findings
        if (each.metric, each.unit) == (metric, METRICS[metric].unit)
        and each.value is not None
        and each.value in values
        and each.limit is not None
        and math.isfinite(each.limit)
    ]
    return min(
        found, key=lambda h: (VERDICTS.index(h.verdict), badness(metric, h.limit)), default=None
    )
