"""The judge: observations and settings go in, findings come out. It reads no clock."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from .._model.errors import ProbeErrors
from .._model.metrics import METRICS
from .._model.observation import Observation
from .._model.results import INTERNAL_ERROR, Finding, Judged, Verdict, finding
from .._model.settings import Settings
from . import limits, sizes
from .advice import ADVICE
from .case import Case
from .denormals import judge_denormals
from .details import details_of
from .explanations import explain
from .growth.verdict import judge_growth
from .same_fault import told_once

Rule = Callable[[Case], list[Finding]]


def _if_measured(rule: Rule) -> Rule:
    return lambda case: rule(case) if case.metric in case.seen.metrics else []


#: By the name that a metric's row gives.
RULES: dict[str, Rule] = {
    "limit": _if_measured(limits.plain),
    "time": _if_measured(limits.time),
    "early_time": _if_measured(limits.early_time),
    "startup": _if_measured(limits.startup),
    "warmup": _if_measured(limits.warmup),
    "slowdown": _if_measured(limits.slowdown),
    "data_wait": _if_measured(limits.data_wait),
    "recompiles": _if_measured(limits.recompiles),
    "memory": _if_measured(limits.memory),
    "peak": lambda case: sizes.judge_peak(case) if case.seen.sweep else RULES["memory"](case),
    "denormals": judge_denormals,
    "growth": judge_growth,
    "failed_sizes": sizes.judge_failed,
    "exponent": sizes.judge_exponent,
}


def error_findings(errors: Mapping[str, str], *, strict: bool) -> list[Finding]:
    """`errors` holds the plugin's own, by what it was doing."""
    verdict: Verdict = "fail" if strict else "inconclusive"
    cure = "This is a fault in pytest-torchperf, not in the test. Please report it."
    return [
        finding(
            INTERNAL_ERROR,
            verdict,
            f"torchperf failed while {doing}, so that was not checked",
            error,
            cure=cure,
        )
        for doing, error in errors.items()
    ]


def _judge_one(seen: Observation, settings: Settings, crowded: bool, errors: ProbeErrors) -> Judged:
    found: list[Finding] = []
    # A sweep's failed sizes say more than the memory of those that ran, so they lead.
    last = "peak_memory" if seen.sweep else None
    for name, metric in sorted(METRICS.items(), key=lambda row: row[0] == last):
        if not settings.is_off(name, seen.name):
            why = functools.partial(explain, seen, name)
            case = Case(seen, name, settings, crowded, why)
            found += errors.guard(f"judging {name}", RULES[metric.rule], case) or ()
    for advice in ADVICE:
        for note in errors.guard("giving advice", advice, seen) or ():
            if not settings.is_off(note.metric, seen.name):
                found.append(replace(note, value=seen.metrics.get(note.metric)))
    return Judged(seen, tuple(found), details_of(seen))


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
    judged = told_once(
        [_judge_one(seen, settings, crowded, met) for seen in observations], settings
    )
    own = error_findings(met.first, strict=strict)
    return [each.adding(*own) for each in judged[:1]] + judged[1:]
