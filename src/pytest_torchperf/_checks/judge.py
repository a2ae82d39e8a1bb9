"""The judge: observations and settings go in, findings come out. It reads no clock."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from .._model.details import Details
from .._model.errors import ProbeErrors
from .._model.metrics import METRICS
from .._model.observation import Observation
from .._model.results import INTERNAL_ERROR, MISTAKE, REPEATED, Finding, Judged, Verdict, finding
from .._model.settings import Settings
from . import limits, sizes
from .advice import ADVICE
from .case import Case
from .denormals import judge_denormals
from .explanations import explain
from .growth.rules import rises_within
from .growth.verdict import judge_growth
from .python_calls import judge_calls
from .serving.tail import judge_tail
from .serving.variants import judge_speedup

#: By the name that a metric's row gives.
RULES: dict[str, Callable[[Case], list[Finding]]] = {
    "limit": limits.plain,
    "time": limits.time,
    "p95": judge_tail,
    "throughput": limits.throughput,
    "speedup": judge_speedup,
    "early_time": limits.early_time,
    "warmup": limits.warmup,
    "slowdown": limits.slowdown,
    "data_wait": limits.data_wait,
    "recompiles": limits.recompiles,
    "memory": limits.memory,
    "peak": sizes.judge_peak,
    "calls": judge_calls,
    "denormals": judge_denormals,
    "growth": judge_growth,
    "failed_sizes": sizes.judge_failed,
    "exponent": sizes.judge_exponent,
}
#: These read the evidence, so they can speak where there is no figure.
_BY_EVIDENCE = ("calls", "peak", "denormals", "growth", "failed_sizes", "exponent")
#: The measurement that tells most about a fault comes first.
_BREADTH = {"forward": 1, "epochs": 2, "phase": 2, "test": 3}


def error_findings(errors: Mapping[str, str], *, strict: bool) -> list[Finding]:
    """`errors` holds the plugin's own, by what it was doing."""
    verdict: Verdict = "fail" if strict else "inconclusive"
    cure = "This is a fault in pytest-torchperf, not in the test. Please report it."
    headline = "torchperf failed while {}, so that was not checked".format
    return [finding(INTERNAL_ERROR, verdict, headline(at), errors[at], cure=cure) for at in errors]


def _judge_one(seen: Observation, settings: Settings, crowded: bool, errors: ProbeErrors) -> Judged:
    found: list[Finding] = []
    # A sweep's failed sizes say more than the memory of those that ran, so they lead.
    last = "peak_memory" if seen.sweep else None
    for name, metric in sorted(METRICS.items(), key=lambda row: row[0] == last):
        known = name in seen.metrics or metric.rule in _BY_EVIDENCE
        if known and not settings.is_off(name, seen.name):
            case = Case(seen, name, settings, crowded, functools.partial(explain, seen, name))
            found += errors.guard(f"judging {name}", RULES[metric.rule], case) or ()
    for advice in ADVICE:
        for note in errors.guard("giving advice", tuple[Finding, ...], advice(seen)) or ():
            if not settings.is_off(note.metric, seen.name):
                found.append(replace(note, value=seen.metrics.get(note.metric)))
    return Judged(seen, tuple(found), Details.of(seen))


def _distance(judged: Judged) -> tuple[int, bool, float]:
    """From a fault. A loop that runs between another's passes sees that one's leak at its rate."""
    seen, rate = judged.seen, judged.seen.metrics.get("ram_growth", 0)
    within = rate > 0 and seen.followed is not None and rises_within(seen.followed.levels)
    return _BREADTH.get(seen.kind, 0), not within, -rate


def _told_once(judged: list[Judged], settings: Settings) -> list[Judged]:
    """Measurements overlap, so several can see one fault. It is reported once."""
    told: dict[tuple[str, str, str], str] = {}

    def once(name: str, found: Finding) -> Finding | None:
        if not found.culprit or found.verdict not in ("fail", "note"):
            return found
        first = told.setdefault((found.metric, found.verdict, found.culprit), name)
        if found.code == MISTAKE:
            return found if first == name else None
        if first == name or settings.limit(found.metric, name) is not None:
            return found
        headline = f"{found.metric}: the same as in `{first}`"
        figures = found.value, found.limit, found.unit
        code = REPEATED if found.verdict == "fail" else ""
        return Finding(found.metric, "note", *figures, headline, code=code)

    if sum(any(found.culprit for found in each.findings) for each in judged) < 2:
        return judged
    findings = {
        j.seen.name: tuple(filter(None, (once(j.seen.name, f) for f in j.findings)))
        for j in sorted(judged, key=_distance)
    }
    return [replace(each, findings=findings[each.seen.name]) for each in judged]


def judge(
    observations: Sequence[Observation],
    settings: Settings,
    errors: Mapping[str, str] = {},
    *,
    crowded: bool = False,
    strict: bool = False,
) -> list[Judged]:
    """By the user's limits and the default rules. `errors` are those met while measuring."""
    met = ProbeErrors(errors)
    alone = [_judge_one(seen, settings, crowded, met) for seen in observations]
    judged = _told_once(alone, settings)
    own = error_findings(met.first, strict=strict)
    return [each.adding(*own) for each in judged[:1]] + judged[1:]
