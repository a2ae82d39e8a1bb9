"""A test's cold start, stage by stage."""

from __future__ import annotations

import math

from ..._model import units
from ..._model.results import TestResult
from .. import text
from .figure import Bar, Figure

#: The kinds of measurement whose first call gives the first answer.
_ANSWERS = ("forward", "prefill")


def cold_start(test: TestResult) -> Figure | None:
    """From nothing to the first answer, as a waterfall. None for a test that builds no model."""
    # A watched test's `test` is the whole body, which holds the other measurements.
    parts = [each for each in test.measurements if each.kind in ("construct", "load", *_ANSWERS)]

    def total(metric: str, kind: str | None = None) -> float:
        chosen = (each for each in parts if kind in (None, each.kind))
        return sum(text.finite(each.metrics).get(metric, 0) for each in chosen)

    def paid_once(metric: str) -> float:
        """Wherever in the test: an import or a compilation is part of any cold start."""
        paid = [(m.kind, text.finite(m.metrics).get(metric, 0)) for m in test.measurements]
        whole = sum(seconds for kind, seconds in paid if kind == "test")
        return max(whole, sum(seconds for kind, seconds in paid if kind != "test"))

    answers = (each for each in parts if each.kind in _ANSWERS)
    first_calls = (dict(m.details.calls).get(1, m.metrics.get("time", 0)) for m in answers)
    reading, copying = total("read_time"), total("copy_time")
    stages = {
        "start-up": paid_once("startup"),
        "construction": total("time", "construct"),
        "reading": reading,
        "copying": copying,
        "loading": 0 if reading or copying else total("time", "load"),
        "compiling": paid_once("compile_time"),
        "first call": next(first_calls, 0),
    }
    stages = {name: seconds for name, seconds in stages.items() if 0 < seconds < math.inf}
    if len(stages) < 2 or not parts:
        return None
    whole, bars, start = sum(stages.values()), [], 0.0
    for name, seconds in stages.items():
        bars.append(Bar(name, units.seconds(seconds), start, 100 * seconds / whole))
        start += bars[-1].length
    return Figure(f"Cold start: {units.seconds(whole)}", bars=bars)
