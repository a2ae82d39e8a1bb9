"""A dry run's findings: each says that it is predicted, and none passes if the run broke off."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .._model.dry_runs import PREDICTED, Kernels, Refusal
from .._model.results import MEASURED, Finding, MeasurementResult, finding
from .unused_limits import placed

_LEFT_OUT = "It leaves out the CUDA context, kernels' workspaces and fragmentation."


def _marked(found: Finding, kernels: Kernels) -> Finding:
    if found.metric not in PREDICTED:
        return found
    found = replace(found, headline=f"{found.headline} (predicted)")
    on_gpu = kernels == "cuda" and found.metric in ("total_memory", "peak_memory")
    return found.noting(_LEFT_OUT) if on_gpu else found


def as_predicted(
    results: Sequence[MeasurementResult], kernels: Kernels, refusal: Refusal | None
) -> list[MeasurementResult]:
    def kept(each: MeasurementResult) -> list[Finding]:
        # What was over a limit by then would be over it in the end too.
        return [_marked(f, kernels) for f in each.findings if not refusal or f.verdict == "fail"]

    results = [replace(each, findings=kept(each)) for each in results]
    if refusal is None:
        return results
    results = [replace(each, metrics={}) for each in results]
    headline = f"the dry run predicts nothing, because {refusal.reason}"
    stop = finding(MEASURED, "fail", headline, *filter(None, [refusal.line]), cure=refusal.cure)
    return placed(results, [(None, replace(stop, places=(refusal.place,) * bool(refusal.place)))])
