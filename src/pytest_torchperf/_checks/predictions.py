"""A dry run's findings: each says that it is predicted, and none passes if the run broke off."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .._model.dry_runs import PREDICTED, Kernels, Refusal
from .._model.results import MEASURED, Finding, MeasurementResult, finding
from .unused_limits import placed

_LEFT_OUT = "The figure leaves out the CUDA context, kernels' workspaces and fragmentation."
_BEFORE_THE_STEPS = ("construct", "load", "test")
_ON_HOST = (
    "What is built or loaded on the host counts too. To leave that out, limit one measurement, "
    'as in {"train": ...} or {"forward": ...}.'
)


def _marked(found: Finding, of: MeasurementResult, kernels: Kernels) -> Finding:
    if found.metric not in PREDICTED or found.value is None:
        return found
    found = replace(found, headline=f"{found.headline} (predicted)")
    on_gpu = kernels == "cuda" and found.metric in ("total_memory", "peak_memory")
    trains = of.details.footprint and "gradients" in of.details.footprint.kinds
    if on_gpu and found.verdict == "fail" and of.name in _BEFORE_THE_STEPS and not trains:
        found = found.noting(_ON_HOST)
    return found.noting(_LEFT_OUT) if on_gpu else found


def _without_a_lone_step(results: list[MeasurementResult]) -> list[MeasurementResult]:
    """A loop is found only as its first step ends, so that step has no counts of its own."""
    lone = [each for each in results if each.kind == "train" and not each.metrics]
    rest = [each for each in results if each.findings or each not in lone]
    text = "`train` was not predicted, because no second optimizer step was seen"
    cause = "Later steps may need more: they hold the optimizer's state beside the activations."
    note = finding("total_memory", "note", text, cause, cure="Fix: take two steps or more.")
    return placed(rest, [(None, note)] if lone else [])


def as_predicted(
    results: Sequence[MeasurementResult], kernels: Kernels, refusal: Refusal | None
) -> list[MeasurementResult]:
    def kept(each: MeasurementResult) -> list[Finding]:
        # What was over a limit by then would be over it in the end too.
        standing = (f for f in each.findings if not refusal or f.verdict == "fail")
        return [_marked(f, each, kernels) for f in standing]

    results = [replace(each, findings=kept(each)) for each in results]
    if refusal is None:
        return _without_a_lone_step(results)
    results = [replace(each, metrics={}) for each in results]
    headline = f"the dry run predicts nothing, because {refusal.reason}"
    stop = finding(MEASURED, "fail", headline, *filter(None, [refusal.line]), cure=refusal.cure)
    return placed(results, [(None, replace(stop, places=(refusal.place,) * bool(refusal.place)))])
