"""What besides the code could have lengthened a time."""

from __future__ import annotations

import math

from .._model.evidence import Timing
from .._model.units import seconds


def undisturbed(timing: Timing, time_s: float) -> float:
    """The least that a time could be with no tracer, no inspection and a quiet device."""
    slowdown = math.prod(each.slowdown for each in timing.disturbances)
    return (time_s - timing.tracer_s - timing.inspection_s) / slowdown


def interference(timing: Timing) -> str:
    """What `undisturbed` takes off, in words."""
    clauses = [f"{each.what} (up to {each.slowdown:.2f}x)" for each in timing.disturbances]
    if timing.tracer:
        clauses.append(f"{timing.tracer} was running (up to {seconds(timing.tracer_s)})")
    if timing.inspected:
        cost = seconds(timing.inspection_s)
        clauses.append(f"it was inspected while it was timed (up to {cost})")
    return " and ".join(clauses)


def doubt_on(value_s: float, limit_s: float, timing: Timing, busy: str | None) -> str | None:
    """For a time past its limit. `busy` is who competed for the processors, where that counts."""
    calm_s = value_s - (timing.stalled_s if busy else 0.0)
    kept_waiting = f"{busy} kept it off a processor for {seconds(timing.stalled_s)}"
    if calm_s <= limit_s:
        return f"{kept_waiting}, which explains it."
    if undisturbed(timing, calm_s) > limit_s:
        return None
    words = f"It could be because {interference(timing)}."
    if undisturbed(timing, value_s) > limit_s:
        words += f" {kept_waiting}."
    if timing.tracer:
        return f"{words} Time this test without {timing.tracer}."
    return f"{words} Repeat the work." if timing.inspected else words
