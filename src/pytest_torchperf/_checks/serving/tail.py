"""`p95` against its limit."""

from __future__ import annotations

from dataclasses import replace

from ..._model.observation import STEP_NOUNS
from ..._model.results import Finding, finding
from ..._model.serving import TAIL_SAMPLES, Tail
from ..._model.units import count, plural, seconds
from ..case import Case
from ..doubts import doubt_on


def _frequency(tail: Tail, noun: str) -> str:
    if not tail.slow:
        return f"No {noun}s stand out: the median is {seconds(tail.usual_s)}."
    often = f"one in every {tail.period}" if tail.period else ""
    often = often or f"about one in {count(round(tail.timed / tail.slow))}"
    times = f"about {seconds(tail.slow_s)}, against a median of {seconds(tail.usual_s)}"
    return f"{count(tail.slow)} of {plural(tail.timed, noun)} were slow, {often}: {times}."


def judge_tail(case: Case) -> list[Finding]:
    limit, tail, timing = case.limit, case.seen.tail, case.seen.timing
    if limit is None or tail is None or timing is None:
        return []
    noun = STEP_NOUNS.get(case.seen.kind, "step")
    if tail.timed < TAIL_SAMPLES:
        text = f"p95 {seconds(case.value)} is of only {plural(tail.timed, noun)}"
        needs = f"{limit.source} is judged from {TAIL_SAMPLES} steady {noun}s on."
        return [finding("p95", "inconclusive", text, needs, value=case.value, limit=limit.value)]
    # One wait for a processor makes a slow call, so even the user's own limit allows for them.
    timing = replace(timing, stalled_s=case.value - tail.calm_s)
    busy = "Other workers" if case.crowded else "A busy machine"
    (found,) = case.held_to(
        limit.value, limit.source, doubt_on(case.value, limit.value, timing, busy)
    )
    if found.verdict != "fail":
        return [found]
    return [replace(found, causes=(_frequency(tail, noun), *found.causes))]
