"""The plan of each kind of measurement."""

from __future__ import annotations

import math
from dataclasses import replace

from .._model.dry_runs import ABSENT
from .._model.metrics import GROWING, INSPECTED, METRICS
from .._model.plan import Plan
from .._model.settings import Settings

#: A loop that is interrupted at every step is left alone after this many tries.
_LOOP_TRIES = 12
_NO_GROWTH = frozenset(GROWING)


def once(kind: str, name: str, settings: Settings, *, exclusive: bool = True) -> Plan:
    """Inspecting adds to the only time that there is, so it is done only for a limit."""
    scans = kind == "phase" and settings.limits_any("denormals", kind=name)
    counts = scans or settings.limits_any(*INSPECTED, kind=name)
    without = _NO_GROWTH | {"data_wait"} | (set() if scans else {"denormals"})
    return Plan(
        kind,
        "stretches",
        inspections=math.inf if counts else 0,
        without=without,
        exclusive=exclusive,
    )


def forward(most_calls: int | None) -> Plan:
    """The cold calls are a fixed number, so that a stateful call counts the same each run."""
    plan = Plan("forward", "calls", cold=3, early=10, inspect_from=4, inspections=7)
    if most_calls is None or most_calls >= 16:
        return plan
    if most_calls >= 8:
        return replace(plan, inspections=2, capped=True)
    return replace(plan, cold=1, inspect_from=min(2, most_calls), inspections=1, capped=True)


def generation(most_calls: int | None) -> Plan:
    """The first one shows what a token is. All draw the same random numbers, so few are counted."""
    plan = Plan("generate", "calls", early=10, inspect_from=2, inspections=3)
    if most_calls is None or most_calls >= 16:
        return plan
    return replace(
        plan, inspections=1, without=frozenset({"python_calls"} if most_calls < 8 else ())
    )


def comparison(most_calls: int | None) -> Plan:
    return replace(forward(most_calls), kind="compare")


def part(kind: str, of: Plan) -> Plan:
    """A part of each call, which is inspected and timed apart. Growth is of the whole call."""
    return replace(of, kind=kind, without=of.without | _NO_GROWTH)


def whole(of: Plan) -> Plan:
    return replace(of, inspections=0, without=frozenset(METRICS) - _NO_GROWTH, exclusive=False)


def dry(plan: Plan) -> Plan:
    """There is no clock to spare or to warm up for: only the first call may set something up."""
    plan = replace(plan, without=plan.without | ABSENT, exclusive=False, paced=False)
    if plan.steps == "calls":
        return replace(plan, cold=1, inspect_from=min(2, plan.inspect_from))
    return replace(plan, inspections=math.inf) if plan.steps == "stretches" else plan


def one_size(most_calls: int | None) -> Plan:
    return replace(forward(most_calls), without=_NO_GROWTH | {"python_calls"}, brief=True)


def sweep() -> Plan:
    """It has no steps of its own: each size has a recorder, and what they saw is joined."""
    return Plan("sweep", "stretches", without=frozenset(METRICS))


def pedantic(warmup_rounds: int, iterations: int) -> Plan:
    without = frozenset(() if iterations == 1 else ("warmup",))
    return Plan(
        "forward", "rounds", cold=max(1, warmup_rounds), early=10, without=without, exclusive=False
    )


def found_calls(settings: Settings) -> Plan:
    return Plan(
        "forward",
        "found calls",
        early=3,
        inspections=6,
        dense=math.inf if settings.limits_any("p95") else 21,
        longest_gap=2,
        without=_NO_GROWTH,
    )


def loop(kind: str, settings: Settings, *, inspect_from: int = 2) -> Plan:
    clocks = ("time", "p95", "throughput", "data_wait", "warmup")
    dense = math.inf if settings.limits_any(*clocks) else 10
    return Plan(
        kind,
        "loop",
        early=3,
        inspect_from=inspect_from,
        inspections=_LOOP_TRIES,
        dense=dense,
        longest_gap=24,
        paced=True,
    )


def training(settings: Settings) -> Plan:
    return replace(loop("train", settings), found_late=True, trains=True)


def bare_loop(kind: str, settings: Settings, least_steps: int) -> Plan:
    """Anything may lie between a model's calls, so their first gap says nothing of warm-up."""
    plan = loop(kind, settings, inspect_from=least_steps)
    return replace(plan, early=1, without=frozenset({"warmup"}), found_late=True)


def epochs(settings: Settings) -> Plan:
    plan = loop("epochs", settings)
    return replace(plan, early=1, inspections=0, without=frozenset({"warmup"}), paced=False)
