"""Which figures a measurement or a test gets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._model.results import MeasurementResult
from . import comparisons, memory, shares, sweeps, timing
from .figure import Figure
from .waterfall import cold_start

__all__ = ["Figure", "cold_start", "of_measurement"]

#: With fewer points than this to a series, the page is short of room.
_ROOMY_POINTS = 100


def of_measurement(
    measurement: MeasurementResult, most_points: int, siblings: Sequence[MeasurementResult] = ()
) -> list[Figure]:
    """`siblings` are the test's measurements."""
    details, roomy = measurement.details, most_points >= _ROOMY_POINTS
    drawn = [
        *comparisons.against_ref(measurement),
        *comparisons.of_variants(measurement, siblings),
        *shares.of_lines(details),
        *shares.of_changes(details),
        *shares.of_traces(details),
        *timing.by_token(measurement, most_points),
        *timing.by_call(measurement, most_points),
        *(timing.distribution(measurement) if roomy else ()),
        *sweeps.by_size(measurement),
        *(memory.through_step(measurement) if roomy else ()),
        *memory.gained(measurement, most_points),
        *shares.of_denormals(details),
        *shares.of_devices(details),
    ]
    if details.dry_run:
        return [replace(each, title=f"{each.title} (predicted)") for each in drawn]
    return drawn
