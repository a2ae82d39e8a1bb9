"""A gate that judged nothing, or less than it was asked to, says so."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from .._model.metrics import METRICS
from .._model.results import ACCEPTED, MEASURED, Finding, MeasurementResult, finding
from .._model.settings import Settings

_NOTHING = (
    "nothing could be judged in this test",
    "It ran no model and no loop that could be seen, and no limit applies to it.",
    "Wrap the work with the `torchperf` fixture, or set a limit such as max_time.",
)
_NEVER_CALLED = (
    "no model was seen to be called, so only building, loading and saving were measured",
    "Call it as model(x), not model.forward(x), or wrap the work with the `torchperf` fixture.",
)
#: A finding, and the name of the measurement that takes it. None is the test as a whole.
Placed = tuple[str | None, Finding]


def is_empty(results: Sequence[MeasurementResult]) -> bool:
    return all(each.kind == "test" for each in results) and not any(
        (found.verdict in ("pass", "fail") or found.code in ACCEPTED)
        and found.metric in METRICS.keys() - {"startup"}
        for each in results
        for found in each.findings
    )


def _unapplied(results: Sequence[MeasurementResult], settings: Settings) -> Iterator[Placed]:
    by_name = {each.name: each for each in results}
    own = settings.required()
    named = [(metric, name, limit) for metric, name, limit in own if name is not None]
    for metric, name, limit in named:
        if name not in by_name:
            text = f"{limit.source} names the measurement `{name}`, which never happened"
            happened = f"This test measured: {', '.join(by_name) or 'nothing'}."
            yield None, finding(metric, "fail", text, happened, limit=limit.value)
        elif all(found.metric != metric for found in by_name[name].findings):
            text = f"{metric} was not measured here, so {limit.source} was not applied"
            yield name, finding(metric, "inconclusive", text, limit=limit.value)
    judged = {found.metric for each in results for found in each.findings}
    judged |= {metric for metric, _, _ in named}
    for metric, _, limit in own if results else ():
        if metric not in judged and not METRICS[metric].optional:
            text = f"{metric} was not measured in this test, so {limit.source} was not applied"
            yield results[0].name, finding(metric, "inconclusive", text)


def unused(
    results: Sequence[MeasurementResult], settings: Settings, *, strict: bool
) -> list[Placed]:
    found = list(_unapplied(results, settings))
    if is_empty(results):
        found.append((None, finding(MEASURED, "fail" if strict else "note", *_NOTHING)))
    elif {"test"} < {each.kind for each in results} <= {"test", "construct", "load", "save"}:
        found.append((None, finding(MEASURED, "note", *_NEVER_CALLED)))
    return found


def placed(results: Sequence[MeasurementResult], more: Sequence[Placed]) -> list[MeasurementResult]:
    """The results with these findings added."""
    results = list(results)
    for name, found in more:
        fits = [each.name == name if name else each.kind == "test" for each in results]
        index = fits.index(True) if any(fits) else len(results)
        own = results[index] if index < len(results) else MeasurementResult("test", {}, [], "test")
        results[index : index + 1] = [replace(own, findings=[*own.findings, found])]
    return results
