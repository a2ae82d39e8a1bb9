"""Judges a sweep: its failed sizes, how its cost grows, and whether its predictions fit."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from .._model.results import Finding, Verdict, finding
from .._model.settings import Limit
from .._model.sweeps import MEMORIES, Fault, Found, Size, SizeOutcome, Sweep
from .._model.units import plural, show, size
from .case import Case
from .explanations import EXPONENTS, explain
from .limits import doubt_meta, memory, plain

#: Two points fit any power, so they cannot show that there is one.
LEAST_SIZES = 3
#: A prediction may be this far from what ran. Small tensors, such as scalars, are let go.
_AGREEMENT = 0.1
_SLACK_BYTES = 512
_FAULTS_SHOWN = 10


def exponent(points: Sequence[tuple[int, float]]) -> float | None:
    """The slope on log axes over the largest sizes, where fixed costs matter least.

    It takes three, and more until they span a doubling.
    """
    worst: dict[int, float] = {}
    for extent, value in points:
        if value > 0:
            worst[extent] = max(value, worst.get(extent, 0))
    ordered = sorted(worst, reverse=True)
    if len(ordered) < LEAST_SIZES:
        return None
    taken = LEAST_SIZES
    while taken < len(ordered) and ordered[taken - 1] * 2 > ordered[0]:
        taken += 1
    logs = [(math.log(extent), math.log(worst[extent])) for extent in ordered[:taken]]
    return round(statistics.linear_regression(*zip(*logs, strict=True)).slope, 3) + 0.0


def disagreement(ran: Mapping[str, float], traced: Mapping[str, float], *, ops: bool) -> str | None:
    """How a trace differs from the real call. `ops` compares the number of operators too."""
    for key in sorted(ran.keys() | traced.keys()):
        metric = key.partition("[")[0]
        if metric in (*MEMORIES, "flops") or (ops and metric == "ops"):
            real, fake = ran.get(key, 0), traced.get(key, 0)
            slack = _SLACK_BYTES if metric in MEMORIES else 0
            if abs(fake - real) > (0 if metric == "ops" else _AGREEMENT * real + slack):
                return f"{key} was {show(metric, real)} but traced as {show(metric, fake)}"
    return None


def judge_exponent(case: Case) -> list[Finding]:
    if case.metric in case.seen.metrics:
        return plain(case)
    if case.seen.sweep is None or case.limit is None:
        return []
    ran, of = len(case.seen.sweep.ran()), EXPONENTS[case.metric]
    why = f"only {ran} ran" if ran < LEAST_SIZES else f"too few differ in extent or have any {of}"
    text = f"needs {LEAST_SIZES} sizes and {why}, so {case.limit.source} was not applied"
    return [finding(case.metric, "inconclusive", f"{case.metric} {text}", limit=case.limit.value)]


def _price(outcome: SizeOutcome) -> str:
    shown = (f"{metric} {size(outcome.metrics[metric])}" for metric in MEMORIES)
    return (
        f"{outcome.size} (predicted {', '.join(shown)})" if outcome.metrics else str(outcome.size)
    )


def _nearest(bad: Size, found: Found) -> list[str]:
    if found.gave_up:
        return [f"The search for sizes that work was given up: {found.gave_up}."]
    if not found.sizes:
        return ["No size near it was found to work."]
    named = "size[{}]" if len(bad.dims) > 1 else "the size"
    rules = [f"Rule: {named.format(axis)} must be {rule}." for axis, rule in found.rules.items()]
    return [*rules, f"Nearest that work: {' and '.join(map(_price, found.sizes))}."]


def _largest(found: Found | None, which: str = "that fits") -> list[str]:
    if found and found.gave_up:
        return [f"The search for the largest size {which} was given up: {found.gave_up}."]
    sizes = " or ".join(map(_price, found.sizes)) if found else ""
    return [f"The largest size {which} is {sizes}."] if sizes else []


def _fault(sweep: Sweep, outcome: SizeOutcome, fault: Fault) -> list[str]:
    """The cure comes before torch's own words: a JUnit message keeps only the first lines."""
    near = sweep.nearest.get(outcome.size)
    lines = _nearest(outcome.size, near) if near else _largest(sweep.fitting.get(outcome.size))
    headline = f"Size {outcome.size}{' (predicted)' * outcome.predicted}: "
    in_module = bool(fault.module) and not fault.in_input
    headline += f"{fault.kind} in {fault.module}" if in_module else str(fault)
    lines += [fault.text * in_module, fault.line, fault.operator]
    return [headline, *(f"  {line}" for line in lines if line)]


def _unknown(case: Case, sweep: Sweep) -> list[Finding]:
    """For the sizes of which nothing can be said. The reason is given once."""
    by_reason: dict[str, list[str]] = {}
    for outcome in sweep.ordered:
        if outcome.doubt is not None:
            by_reason.setdefault(outcome.doubt, []).append(str(outcome.size))
    tells_why = case.metric in MEMORIES or case.settings.is_off("peak_memory", case.seen.name)
    found = []
    for reason, sizes in by_reason.items():
        text = f"{case.metric} is not known at size{'s' * (len(sizes) > 1)} {', '.join(sizes)}"
        text += f", because {reason}" if tells_why else "; see peak_memory"
        found.append(finding(case.metric, "inconclusive", text))
    return found


def judge_failed(case: Case) -> list[Finding]:
    if (sweep := case.seen.sweep) is None:
        return []
    failed = [(each, each.fault) for each in sweep.ordered if each.fault is not None]
    if not (tried := sum(each.doubt is None for each in sweep.outcomes)):
        return _unknown(case, sweep)
    limit = case.limit or Limit(0, "value", "default: none may fail")
    labels = f": {', '.join(str(each.size) for each, _ in failed)}" if failed else ""
    headline = f"failed_sizes {len(failed)} of {plural(tried, 'size')}{labels} ({limit.source})"
    lines = [line for pair in failed[:_FAULTS_SHOWN] for line in _fault(sweep, *pair)]
    verdict: Verdict = "fail" if len(failed) > limit.value else "pass"
    found = finding("failed_sizes", verdict, headline, *lines, value=len(failed), limit=limit.value)
    places = tuple(fault.place for _, fault in failed if fault.place)
    return [replace(found, places=places), *_unknown(case, sweep)]


def _only_traced(outcome: SizeOutcome) -> bool:
    """A dry run says of all its findings that they are predicted."""
    return outcome.predicted and outcome.seen is None


def _headline(outcome: SizeOutcome, metric: str) -> str:
    peaks = outcome.peaks
    device = f" on {max(peaks, key=peaks.__getitem__)}" if set(peaks) - {"cpu"} else ""
    where = f"{'predicted ' * _only_traced(outcome)}at size {outcome.size}{device}"
    return f"{metric} {size(outcome.metrics[metric])} {where}"


def _against_limit(case: Case, sweep: Sweep, worst: SizeOutcome, limit: Limit) -> Finding:
    metric, bound = case.metric, f"{size(limit.value)} ({limit.source})"
    judged = partial(finding, metric, value=worst.metrics[metric], limit=limit.value)
    if worst.metrics[metric] <= limit.value:
        return judged("pass", f"{_headline(worst, metric)} is within {bound}")
    listing = ", ".join(
        f"{size(each.metrics[metric])} at {each.size}{' (predicted)' * _only_traced(each)}"
        for each in sweep.having(metric)
    )
    # The peak leaves out weights and their state, so a size within its limit need not fit.
    which = "that fits" if metric == "total_memory" else "within this limit"
    lines = [*_largest(sweep.within_limit.get(metric), which), f"By size: {listing}."]
    why = explain(
        replace(case.seen, sweep=None, work=worst.work, footprint=worst.footprint), metric
    )
    return why.on(judged("fail", f"{_headline(worst, metric)} is over {bound}", *lines))


def _against_devices(sweep: Sweep, outcome: SizeOutcome) -> list[Finding]:
    """Never a failure: the machine that predicts is seldom the one that has to hold the size."""
    rooms = {d: n for d, n in sweep.rooms.items() if d in outcome.peaks or d in outcome.input_bytes}
    fits, lines = outcome.fits(rooms), []
    for at, free in sorted(rooms.items()):
        total = outcome.total(at)
        room = size(free + total - outcome.needs(at))
        lines.append(f"Its total_memory on {at} is {size(total)}, and there is room for {room}.")
    headline = f"{_headline(outcome, 'peak_memory')}: size {outcome.size} "
    headline += f"{'fits' if fits else 'does not fit'} this machine"
    lines += _largest(sweep.fitting.get(outcome.size))
    verdict: Verdict = "pass" if fits else "note"
    found = finding("peak_memory", verdict, headline, *lines, value=outcome.metrics["peak_memory"])
    return [found] if rooms and outcome.predicted else []


def judge_peak(case: Case) -> list[Finding]:
    """For each of `MEMORIES`."""
    sweep, limit, metric = case.seen.sweep, case.limit, case.metric
    if sweep is None:
        return memory(case) if metric in case.seen.metrics else []
    known, unknown = sweep.having(metric), _unknown(case, sweep)
    if limit is None and metric == "total_memory":
        return []
    if limit is None:
        unlimited = case.settings.limit("total_memory", case.seen.name) is None
        return [f for each in known if unlimited for f in _against_devices(sweep, each)] + unknown
    worst = max(known, key=lambda each: each.metrics[metric], default=None)
    # With a size unknown, a pass would read as "it fits".
    if worst is None or (unknown and worst.metrics[metric] <= limit.value):
        return unknown
    found = _against_limit(case, sweep, worst, limit)
    return doubt_meta(case, worst.metrics[metric], [found]) + unknown
