"""The part of a measurement's evidence that reports plot and tabulate."""

from __future__ import annotations

from .._model.observation import Observation
from .._model.results import Details, SizeResult

_PLOTTED = 120


def details_of(seen: Observation) -> Details:
    levels, memory = seen.followed.levels if seen.followed else None, {}
    for name, series in ({**levels.host, **levels.devices} if levels else {}).items():
        if name not in ("mapped", "objects") and len(series.steps) > 1:
            gains = [value - series.values[0] for value in series.values]
            memory[name] = list(zip(series.steps, gains, strict=True))[
                :: -(-len(gains) // _PLOTTED)
            ]
    return Details(
        calls=list(seen.calls),
        warmup_calls=seen.warmup_calls,
        memory=memory,
        epochs=list(levels.passes[1:]) if levels else [],
        denormals={
            each.group: {name: n / total for name, n, total in each.places}
            for each in seen.denormals
        },
        device_peaks=seen.peaks,
        device_copies=seen.copies,
        sizes=[
            SizeResult(
                each.size.dims,
                each.metrics if each.works else {},
                str(each.fault) if each.fault else None,
                each.predicted,
            )
            for each in (seen.sweep.outcomes if seen.sweep else ())
        ],
    )
