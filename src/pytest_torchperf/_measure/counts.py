"""From inspected calls to a measurement's exact metrics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from .._checks.references import unevenness
from .._model.evidence import Cost, DenormalCount, Work
from .._model.record import Record
from .._model.units import size
from .._probes import models
from .._probes.denormals import census
from .._probes.operators.tally import Tally, python_generators
from .account import note
from .meter import Meter

_SPREAD = 1.05
_SHOWN = 3
#: The metrics whose largest parts explain them, and how to print a part.
_EXPLAINED = {
    "peak_memory": size,
    "allocated": size,
    "flops": "{:,.0f}".format,
    "ops": "{:g}".format,
}


@dataclass(frozen=True)
class Counted:
    """A tally without its references to the user's objects."""

    metrics: dict[str, float]
    work: Work
    inputs: str
    peaks: dict[str, int]
    copies: dict[str, int]
    activations: DenormalCount | None
    #: Chance or data could make the next call differ.
    steered: bool
    #: Python drew a random number in it.
    drew_lots: bool
    #: Values were read in it, or the test had drawn random numbers before it.
    exposed: bool
    #: The shapes given to its outermost modules.
    fed: str

    @property
    def cost(self) -> Cost:
        return Cost(*(self.metrics[m] for m in ("ops", "flops", "allocated", "peak_memory")))


def count(meter: Meter, tally: Tally, inputs: str = "", steps: int = 1) -> Counted | None:
    """`inputs` is the arguments' signature; without one, the first module call's is taken."""
    for model in models.roots(tally.modules.values()):
        meter.models.add(model)
    meter.devices.touch(tally.devices)
    if tally.spoiled:
        return None
    known = meter.models.alive()
    work = tally.work(known, steps)
    values, drew_lots = tally.values, tally.drew_lots()
    return Counted(
        metrics=tally.metrics(steps),
        work=work,
        inputs=inputs or next(iter(tally.inputs), ""),
        peaks=dict(tally.storages.peaks),
        copies={route: total // steps for route, total in tally.copies.items()},
        activations=census.of_activations(values, tally.names(known)) if values else None,
        steered=bool(work.decisions) or drew_lots or (tally.random and bool(work.syncs)),
        drew_lots=drew_lots,
        exposed=bool(work.decisions or work.syncs) or python_generators() != meter.generators,
        fed=" ".join(tally.inputs),
    )


def joined(parts: list[Counted]) -> list[Counted]:
    """Stretches of one measurement as one: what each made is still there for the next."""
    if len(parts) < 2:
        return parts
    totals = {metric: sum(part.metrics[metric] for part in parts) for metric in parts[0].metrics}
    largest = max(parts, key=lambda part: part.metrics["allocated"])
    return [replace(largest, metrics=totals)]


def differ(one: Counted, other: Counted) -> bool:
    """Whether two calls on inputs of one shape did different work."""
    pairs = (sorted((one.metrics[m], other.metrics[m])) for m in ("ops", "flops", "allocated"))
    return one.inputs == other.inputs and any(high > low * _SPREAD for low, high in pairs)


def _is_uneven(inspected: list[Counted]) -> bool:
    """A first call that still set something up does not count, unless chance may steer them."""
    compared = inspected if any(each.steered for each in inspected) else inspected[-2:]
    return any(differ(one, other) for one in compared for other in compared)


def want_more(inspected: list[Counted]) -> bool:
    """Whether further steps would tell a pattern from chance."""
    inputs = [each.inputs for each in inspected]
    return _is_uneven(inspected) or bool(unevenness.lengthening(inputs, least=3))


def _shows_chance(inspected: list[Counted]) -> bool:
    """Whether something other than the step's number may have made them differ."""
    costs = [each.cost for each in inspected]
    if unevenness.rises(costs):
        return False
    if any(each.drew_lots for each in inspected):
        return True
    reshaped = len({(each.inputs, each.fed) for each in inspected}) > 1
    return (reshaped or any(each.exposed for each in inspected)) and not unevenness.alternates(
        costs
    )


def _largest(work: Work, metric: str) -> list[str]:
    lines = []
    for title, table in (("modules", work.modules), ("operators", work.operators)):
        parts = sorted(((getattr(cost, metric), n) for n, cost in table.items() if n), reverse=True)
        shown = [f"`{name}` {_EXPLAINED[metric](part)}" for part, name in parts[:_SHOWN] if part]
        if shown:
            lines.append(f"Largest {title}: {', '.join(shown)}")
    return lines


def apply(
    meter: Meter, record: Record, inspected: list[Counted], later: Sequence[Counted] = ()
) -> None:
    """`later` steps serve only to show how the work moves from one to the next."""
    if not inspected:
        return
    # The middle one leaves out a step that also logged, or still set something up.
    ranked = sorted(inspected, key=lambda each: (each.metrics["ops"], each.metrics["flops"]))
    typical = ranked[(len(ranked) - 1) // 2]
    inputs, course = tuple(sorted({each.inputs for each in inspected})), [*inspected, *later]
    uneven = _is_uneven(inspected)
    record.work = work = replace(
        typical.work,
        inputs=inputs,
        varies=uneven and _shows_chance(course),
        steps=tuple(each.cost for each in course) if uneven and len(inputs) == 1 else (),
        lengthening=unevenness.lengthening([each.inputs for each in course]),
    )
    record.metrics.update(typical.metrics)
    record.details.device_peaks, record.details.device_copies = typical.peaks, typical.copies
    for metric in _EXPLAINED:
        record.causes[metric] = _largest(work, metric)
    reads = sorted(work.syncs.items(), key=lambda item: -item[1])[:5]
    record.causes["syncs"] = [f"{times:g} at {line}" for line, times in reads]
    if work.uncounted:
        names = ", ".join(work.uncounted)
        note(meter, record, "flops", f"flops is a lower bound: there is no formula for {names}")
