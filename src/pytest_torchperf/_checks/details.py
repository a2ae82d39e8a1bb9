"""The part of a measurement's evidence that reports plot and tabulate."""

from __future__ import annotations

import math

from .._model.observation import Observation
from .._model.results import Details, SizeResult
from .growth.trend import points_of

_PLOTTED = 120


def details_of(seen: Observation) -> Details:
    levels, memory, sizes = seen.followed.levels if seen.followed else None, {}, []
    for name, series in ({**levels.host, **levels.devices} if levels else {}).items():
        if name not in ("mapped", "objects") and len(series.steps) > 1:
            gains = [(step, value - series.values[0]) for step, value in points_of(series, -1)]
            memory[name] = gains[:: math.ceil(len(gains) / _PLOTTED)]
    for each in seen.sweep.outcomes if seen.sweep else ():
        metrics, error = each.metrics if each.works else {}, str(each.fault) if each.fault else None
        sizes.append(SizeResult(each.size.dims, metrics, error, each.predicted))
    shares = {str(c.group): {name: n / of for name, n, of in c.places} for c in seen.denormals}
    return Details(
        calls=list(seen.calls),
        warmup_calls=seen.warmup_calls,
        memory=memory,
        epochs=list(levels.passes[1:]) if levels else [],
        denormals=shares,
        device_peaks=seen.peaks,
        device_copies=seen.copies,
        sizes=sizes,
    )
