"""Compares exact metrics with those of a baseline, or of another version of the code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..._model.details import Change
from ..._model.evidence import Work
from ..._model.metrics import METRICS, Tolerance
from ..._model.observation import Observation
from ..._model.results import Finding, Verdict, finding
from ..._model.settings import Settings
from ..._model.units import percent, show
from ..case import Explanation
from ..explanations import explain
from ..python_calls import reconsidered
from .blame import COSTS, blame, blamed_places, in_context
from .comparable import chance, obstacle
from .one_offs import default_for

#: CI pages show only the start of a failure, so the metrics that point closest to a cause lead.
_TELLING = (
    "graph_breaks",
    "recompiles",
    "syncs",
    "hidden_syncs",
    "flops",
    "allocated",
    "peak_memory",
)
_ALL = (name for name, metric in METRICS.items() if metric.tolerance is not None)
EXACT = tuple(dict.fromkeys((*_TELLING, *_ALL)))
#: Absent when an earlier test had already compiled the code, which is no change.
COMPILED = ("graph_breaks", "recompiles")

#: Averages and fitted exponents are kept to this many decimals, so that they repeat exactly.
_DECIMALS = 3
_ROUNDING = 1e-9


def tidy(value: float) -> float:
    if type(value) is int:
        return value
    rounded = round(value, _DECIMALS)
    return int(rounded) if rounded == int(rounded) else rounded


def counts_of(metrics: Mapping[str, float]) -> dict[str, float]:
    return {metric: tidy(metrics[metric]) for metric in EXACT if metric in metrics}


def tolerances_of(name: str, settings: Settings, kind: str = "") -> dict[str, Tolerance]:
    """The exact metrics that are compared for the measurement `name`."""
    wanted = (metric for metric in EXACT if not settings.is_off(metric, name))
    given = {metric: settings.tolerance(metric, default_for(metric, kind)) for metric in wanted}
    return {metric: tolerance for metric, tolerance in given.items() if tolerance is not None}


def exceeds(value: float, reference: float, tolerance: Tolerance) -> bool:
    return value > max(reference, tolerance.limit(reference)) + _ROUNDING


_INTERRUPTED = finding(
    "ops",
    "not_comparable",
    "nothing was counted, because every step now holds other work, such as a validation pass",
)


def allowance(metric: str, tolerance: Tolerance) -> str:
    if tolerance.relative:
        more = f" and {show(metric, tolerance.absolute)}" if tolerance.absolute else ""
        return f"+{percent(tolerance.relative)}{more}"
    return f"+{show(metric, tolerance.absolute)}" if tolerance.absolute else "no rise"


def difference(metric: str, old: float, new: float, reference: str) -> str:
    """As "ops 120, up 20% from 100 in the baseline"."""
    if new == old:
        return f"{metric} {show(metric, new)}, as in {reference}"
    share = f" {percent(abs(new / old - 1))}" if old > 0 else ""
    way = "up" if new > old else "down"
    return f"{metric} {show(metric, new)}, {way}{share} from {show(metric, old)} in {reference}"


def _one_sided(metric: str, old: float | None, new: float | None, reference: str) -> list[Finding]:
    if metric.startswith("collective") and not (old or new):  # another test left a process group
        return []
    if new is None:
        if old is None or metric in COMPILED:
            return []
        text = f"{metric} was not measured in this run; it is {show(metric, old)} in {reference}"
        return [finding(metric, "not_comparable", text)]
    headline = f"{metric} {show(metric, new)}"
    if metric not in COMPILED:
        return [finding(metric, "no_baseline", f"{headline} is not in {reference}", value=new)]
    text = f"{headline}; nothing was compiled during this measurement in {reference}"
    return [finding(metric, "note" if new else "pass", text, value=new)]


def _step_over(metric: str, then: Work, now: Work, tolerance: Tolerance) -> Sequence[float]:
    """Then and now, of the uneven step that rose most, if that is past the tolerance."""
    steps = zip(then.steps, now.steps, strict=False) if metric in COSTS else ()
    pairs = [(getattr(old, metric), getattr(new, metric)) for old, new in steps]
    over = [(old, new) for old, new in pairs if exceeds(new, old, tolerance)]
    return max(over, key=lambda pair: pair[1] - pair[0], default=())


def _newly_counted(then: Work, now: Work) -> float:
    """The FLOPs of operators that have gained a formula since."""
    gained = set(then.uncounted) - set(now.uncounted)
    return sum(cost.flops for name, cost in now.operators.items() if name in gained)


def compare_counts(
    name: str,
    before: Observation,
    after: Observation,
    settings: Settings,
    *,
    reference: str,
    accept: str | None,
) -> tuple[list[Finding], list[Change]]:
    """Judge each exact metric of the measurement `name`.

    `reference` names `before` in messages, and `accept` is the command that accepts a change.
    """
    findings: list[Finding] = []
    changes: list[Change] = []
    at_all, luck = obstacle(before, after), chance(before, after)
    works = before.work or Work(), after.work or Work()
    then, now = counts_of(before.metrics), counts_of(after.metrics)
    for metric, tolerance in tolerances_of(name, settings, after.kind).items():
        old, new = then.get(metric), now.get(metric)
        if old is None or new is None:
            gaps = _one_sided(metric, old, new, reference)
            if gaps and new is None and after.interrupted:
                gaps = [] if _INTERRUPTED in findings else [_INTERRUPTED]
            findings += gaps
            continue
        new -= _newly_counted(*works) if metric == "flops" else 0
        blocked = at_all and obstacle(before, after, metric)
        typical = blocked or luck or exceeds(new, old, tolerance)
        step = () if typical else _step_over(metric, *works, tolerance)
        old, new = step or (old, new)
        rose, fell = exceeds(new, old, tolerance), exceeds(old, new, tolerance)
        headline = difference(metric, old, new, reference)
        headline += ", in one of its uneven steps" if step else ""
        limit: float | None = tolerance.limit(old)
        bound = f"limit {show(metric, tolerance.limit(old))}, {allowance(metric, tolerance)}"
        evidence, moved = blame(metric, before, after) if (rose or fell) and not step else ([], [])
        changes += moved
        why = Explanation()
        if rose:
            why = Explanation(evidence, places=blamed_places(metric, before, after))
            if not evidence and not step and accept:  # a ref's side keeps no such evidence
                why = explain(after, metric)
            evidence = in_context(why.lines, before, after)
        verdict: Verdict
        if blocked or (luck and (rose or fell)):
            verdict, limit = "not_comparable", None
            lines = [f"{headline}; not compared, because {blocked or luck}", *evidence]
            if not blocked:
                lines.append("To gate it, give it fixed work: the same data, seed and length.")
            advice = "To record this run"
        elif rose:
            verdict, lines = "fail", [f"{headline} ({bound})", *evidence]
            advice = "To accept the change"
        elif fell:
            verdict, lines = "note", [f"{headline}: an improvement"]
            advice = "The baseline can be tightened"
        else:
            verdict, advice = "pass", ""
            lines = [f"{headline} ({bound})" + (f"; {luck}" if luck else "")]
        found = finding(metric, verdict, *lines, value=new, limit=limit, before=old)
        if verdict != "pass":
            command = f"{advice}: {accept}" if accept else ""
            found = replace(found, accept=command, places=tuple(why.places))
        findings.append(found)
    return [reconsidered(found, before, after) for found in findings], changes
