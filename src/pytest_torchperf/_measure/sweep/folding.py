"""Makes one measurement of the sizes that ran: each metric is that of its worst size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._checks import sizes as checks
from ..._model.metrics import METRICS
from ..._model.record import Record
from ..._model.settings import Settings
from ..._model.units import show
from .rows import Outcome

#: Paid once, by whichever size came first or needed it.
_SUMMED = ("startup", "compile_time", "recompiles")
_EXPONENTS = {"memory_exponent": "peak_memory", "flops_exponent": "flops"}


def _listing(good: Sequence[Outcome], metric: str) -> str:
    known = (each for each in good if metric in each.metrics)
    return ", ".join(f"{show(metric, each.metrics[metric])} at {each.size}" for each in known)


def _fold_metric(record: Record, parts: Sequence[tuple[Outcome, Record]], metric: str) -> None:
    known = [(outcome, part) for outcome, part in parts if metric in part.metrics]
    if not known:
        return
    outcome, worst = max(reversed(known), key=lambda pair: pair[1].metrics[metric])
    values = [part.metrics[metric] for _, part in known]
    record.metrics[metric] = sum(values) if metric in _SUMMED else max(values)
    listing = _listing([each for each, _ in known], metric)
    record.causes[metric] = [
        f"Highest at size {outcome.size}. By size: {listing}.",
        *worst.causes.get(metric, ()),
    ]
    if metric == "time":
        record.timing, record.samples = worst.timing, worst.samples
    elif metric == "warmup":
        record.early, record.loading_s = worst.early, worst.loading_s
    elif metric == "denormals":
        record.denormals, record.details.denormals = worst.denormals, worst.details.denormals
        record.culprits["denormals"] = worst.culprits.get("denormals", "")
    elif metric == "peak_memory":
        record.details.device_peaks = worst.details.device_peaks
        record.details.device_copies = worst.details.device_copies


def _steepest(good: Sequence[Outcome], of: str) -> list[str]:
    """The operator and module whose part grew most between the two largest sizes."""
    works = [each.record.work for each in good[-2:] if each.record and each.record.work]
    lines = []
    for title in ("modules", "operators") if len(works) == 2 else ():
        before, after = (
            {name: getattr(cost, of) for name, cost in getattr(work, title).items() if name}
            for work in works
        )
        name = max(after, key=lambda each: after[each] - before.get(each, 0), default=None)
        if name is not None and after[name] > before.get(name, 0):
            lines.append(
                f"Of the {title}, `{name}` grows most: from {show(of, before.get(name, 0))} "
                f"at {good[-2].size} to {show(of, after[name])} at {good[-1].size}."
            )
    return lines


def _fit(record: Record, good: Sequence[Outcome], settings: Settings) -> None:
    for metric, of in _EXPONENTS.items():
        power = checks.exponent([(each.size.extent, each.metrics.get(of, 0)) for each in good])
        limit = settings.limit(metric, record.name)
        if power is not None:
            record.metrics[metric] = power
            record.causes[metric] = [f"{of} is {_listing(good, of)}.", *_steepest(good, of)]
        elif limit is not None:
            record.findings.append(checks.no_exponent(metric, of, len(good), limit))


def fold(record: Record, good: Sequence[Outcome], settings: Settings) -> None:
    """`good` holds the sizes that ran, smallest first."""
    parts = [(each, each.record) for each in good if each.record is not None]
    for metric in METRICS:
        _fold_metric(record, parts, metric)
    _fit(record, good, settings)
    if not parts:
        return
    largest = parts[-1][1]
    record.environment, record.module_times = largest.environment, largest.module_times
    record.recorded_graph = largest.recorded_graph
    if largest.work is not None:
        # One entry, so that a baseline of other sizes is not compared.
        shapes = " or ".join(largest.work.inputs)
        sizes = f"sizes {', '.join(str(each.size) for each in good)}"
        record.work = replace(largest.work, inputs=(sizes + f" (up to {shapes})" * bool(shapes),))
    notes = (each for each in largest.findings if not settings.is_off(each.metric, record.name))
    record.findings += notes
