"""The finding on memory or handles that grow: the rule's verdict, unless an excuse holds."""

from __future__ import annotations

from dataclasses import replace

from ..._model.metrics import METRICS
from ..._model.observation import STEP_NOUNS
from ..._model.results import Finding, finding
from ..._model.units import plural, size
from ..case import Case, Explanation
from .causes import explain, forecast
from .rules import assess


def judge_growth(case: Case) -> list[Finding]:
    seen, metric, limit = case.seen, case.metric, case.limit
    across = seen.across_loops
    followed = across if across is not None and metric in across.scenes else seen.followed
    growth = None if followed is None else assess(metric, followed.levels, limit)
    if followed is None or growth is None:
        return []
    why = Explanation()
    if growth.verdict == "fail" and (scene := followed.scenes.get(metric)):
        why = explain(metric, assess(metric, scene.levels, limit) or growth, scene)
        if why.harmless and limit is None:
            growth = replace(growth, verdict="note", reason=why.harmless)
        elif why.harmless and growth.in_reserve:
            text = f"{metric} may be over its limit, but {why.harmless}"
            return [finding(metric, "inconclusive", text)]
        elif not why.harmless and metric != "handle_growth":
            free = followed.free.get(growth.source if metric == "device_growth" else "")
            why = replace(why, remarks=[*why.remarks, *forecast(growth, followed.levels, free)])
    if growth.verdict == "inconclusive":
        # One line says that the loop was too short, not one for each metric.
        asked = metric == "ram_growth" or limit is not None
        return [finding(metric, "inconclusive", f"{metric} {growth.reason}")] * asked
    step = STEP_NOUNS.get(seen.kind, "step")
    amount = size(growth.rate)
    if metric == "handle_growth":
        kind = "process" if growth.source == "processes" else growth.source[:-1] or "handle"
        amount = plural(round(growth.rate, 2), kind)
    unit: str = METRICS[metric].unit
    text = f"{amount} per {step} for {plural(growth.steps, step)}"
    if limit and limit.basis == "epoch":
        text, unit = f"{size(growth.value)} per epoch", "B/epoch"
    elif limit and limit.basis == "total":
        text, unit = f"{size(growth.value)} in {plural(growth.steps, step)}", "B"
    if growth.reason:
        default = limit is None and growth.verdict == "fail"
        text += f" ({'default rule: ' if default else ''}{growth.reason})"
    found = finding(metric, growth.verdict, f"{metric} {text}", value=growth.value)
    return [replace(why.on(found), unit=unit, limit=limit.value if limit else None)]
