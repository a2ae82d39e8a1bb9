"""From inspected steps to a measurement's exact metrics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..._checks.references import unevenness
from ..._checks.references.source_lines import COLUMNS
from ..._model.evidence import Cost, DenormalCount, Work
from ..._model.footprint import Footprint
from .. import models
from ..denormals import census
from ..mistakes.decoding import ModelCall
from .draws import fingerprint, python_generators
from .tally import Tally

if TYPE_CHECKING:
    from ..instruments import Instruments

_SPREAD = 1.05
#: The bytes to which CUDA's caching allocator rounds each request up.
_CUDA_BLOCK = 512


@dataclass(frozen=True)
class Counted:
    """A tally without its references to the user's objects."""

    metrics: dict[str, float]
    work: Work
    #: The shapes of the step's inputs, and of all that its outermost modules were given.
    inputs: str
    fed: str
    calls: tuple[ModelCall, ...]
    peaks: dict[str, int]
    copies: dict[str, int]
    footprint: Footprint
    #: Bytes of the weights that were made in it.
    made_weights: int
    activations: DenormalCount | None
    #: It is no typical work, as when GradScaler left out an optimizer's step.
    skipped: bool
    #: The random numbers that Python drew in it; they, or data, could make the next step differ.
    drew_lots: str
    steered: bool
    #: Only dropout was random, and no flag or index was read: the usual step that logs its loss.
    only_dropout: bool
    #: Values were read in it, or the test had drawn random numbers before it.
    exposed: bool

    @property
    def cost(self) -> Cost:
        return Cost(**{metric: self.metrics.get(metric, 0) for metric in COLUMNS})


def count(tools: Instruments, tally: Tally, inputs: str = "", steps: int = 1) -> Counted | None:
    """`inputs` is the arguments' signature; without one, the first module call's is taken."""
    tools.devices.touch(tally.devices)
    if tally.spoiled:
        return None
    known, unit = tools.models.alive(), _CUDA_BLOCK if tools.settings.dry_run == "cuda" else 1
    paths = models.paths(tally.modules.values(), known)
    names, weights = tally.names(paths), tally.weights.settle(known, paths)
    work, values, generators = tally.work(names, weights, steps), tally.values, python_generators()
    drew_lots = fingerprint(tally.generators, generators)
    footprint = tally.footprint(names, unit)
    tally.storages.close()
    held = {"model_memory": sum(weights.values()), "total_memory": sum(footprint.kinds.values())}
    by_values: object = work.decisions or (tally.random and work.syncs)
    if tools.settings.dry_run:  # no value that it can read comes from the weights
        by_values = work.decisions and tally.random
    layers = models.numbered(tally.modules.values(), paths)
    return Counted(
        metrics=tally.metrics(steps) | held,
        work=replace(work, memory=footprint.kinds, layers=layers),
        footprint=replace(footprint, layer=layers.get(footprint.module, "")),
        made_weights=sum(b.size for b in tally.storages.alive() if b.made and b.kind == "weights"),
        inputs=inputs or next(iter(tally.inputs), ""),
        fed=" ".join(tally.inputs),
        calls=tuple(tally.model_calls.ended),
        peaks=dict(tally.storages.peaks),
        copies={route: total // steps for route, total in tally.copies.items()},
        activations=census.of_activations(values, names) if values else None,
        skipped=tally.skipped,
        drew_lots=drew_lots,
        steered=bool(drew_lots or by_values),
        only_dropout=not (drew_lots or work.decisions or tally.drew),
        exposed=bool(work.decisions or work.syncs) or generators != tools.generators,
    )


def differ(*steps: Counted) -> bool:
    """Whether any two of them did different work on inputs of one shape."""
    return any(
        one.inputs == other.inputs and one.metrics[metric] > other.metrics[metric] * _SPREAD
        for one in steps
        for other in steps
        for metric in ("ops", "flops", "allocated")
    )


def is_uneven(inspected: Sequence[Counted]) -> bool:
    """A first step that still set something up does not count, unless chance may steer them."""
    return differ(*(inspected if any(each.steered for each in inspected) else inspected[-2:]))


def _shows_chance(course: Sequence[Counted]) -> bool:
    """Whether something other than the step's number may have made them differ."""
    costs = [each.cost for each in course]
    if unevenness.rises(costs):
        return False
    if any(each.drew_lots for each in course):
        return True
    reshaped = len({(each.inputs, each.fed) for each in course}) > 1
    return (reshaped or any(each.exposed for each in course)) and not unevenness.alternates(costs)


def typical(inspected: Sequence[Counted], later: Sequence[Counted]) -> Counted:
    """The middle one, which leaves out a step that also logged, or still set something up."""
    ranked = sorted(inspected, key=lambda each: (each.metrics["ops"], each.metrics["flops"]))
    middle, course = ranked[(len(ranked) - 1) // 2], [*inspected, *later]
    inputs = tuple(sorted({each.inputs for each in inspected}))
    at_first, at_all = is_uneven(inspected), bool(later) and differ(*course)
    by_lot = at_all and any(each.drew_lots for each in course)
    work = replace(
        middle.work,
        inputs=inputs,
        varies=(at_first or by_lot) and _shows_chance(course),
        steps=tuple(
            each.cost for each in course if (at_first or at_all) and (each.inputs,) == inputs
        ),
        lengthening=unevenness.lengthening([each.inputs for each in course]),
    )
    if len(course) == 1 and middle.drew_lots:
        # One call cannot show that it varies, so it is compared only after the same draws.
        work = replace(work, decisions=work.decisions | {"a random draw": middle.drew_lots})
    return replace(middle, work=work)
