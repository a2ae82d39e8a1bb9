"""Makes one measurement of the sizes that ran: each metric is that of its worst size."""

from __future__ import annotations

from dataclasses import replace

from ..._checks.explanations import EXPONENTS
from ..._checks.sizes import exponent
from ..._model.metrics import METRICS
from ..._model.observation import Evidence
from ..._model.sweeps import Sweep


def _metrics(sweep: Sweep) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for name, metric in METRICS.items():
        if values := [each.metrics[name] for each in sweep.ran(name)]:
            metrics[name] = (
                sum(values)
                if metric.summed
                else min(values)
                if metric.more_is_better
                else max(values)
            )
    for name, of in EXPONENTS.items():
        power = exponent([(each.size.extent, each.metrics[of]) for each in sweep.ran(of)])
        if power is not None:
            metrics[name] = power
    return {**metrics, "failed_sizes": sum(each.fault is not None for each in sweep.outcomes)}


def fold(sweep: Sweep) -> Evidence:
    def worst(metric: str) -> Evidence:
        outcome = sweep.worst(metric)
        return (outcome and outcome.seen) or Evidence()

    ran = sweep.ran()
    largest = (ran[-1].seen if ran else None) or Evidence()
    if (work := largest.work) is not None:
        # One entry, so that a baseline of other sizes is not compared.
        sizes, shapes = ", ".join(str(each.size) for each in ran), " or ".join(work.inputs)
        work = replace(work, inputs=(f"sizes {sizes}" + f" (up to {shapes})" * bool(shapes),))
    return Evidence(
        _metrics(sweep),
        work,
        timing=worst("time").timing,
        samples=worst("time").samples,
        tail=worst("p95").tail,
        early=worst("warmup").early,
        loading_s=worst("warmup").loading_s,
        denormals=worst("denormals").denormals,
        peaks=worst("peak_memory").peaks,
        copies=worst("peak_memory").copies,
        footprint=worst("total_memory").footprint,
        module_times=largest.module_times,
        hotspots=worst("time").hotspots,
        recorded_graph=largest.recorded_graph,
        sweep=sweep,
    )
