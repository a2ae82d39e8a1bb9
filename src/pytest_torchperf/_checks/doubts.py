"""What besides the code could have lengthened a time, and by how much."""

from __future__ import annotations

import math

from .._model.evidence import Timing
from .._model.units import seconds


def device_slowdown(timing: Timing) -> float:
    return math.prod(each.slowdown for each in timing.disturbances)


def undisturbed_s(value_s: float, timing: Timing) -> float:
    """The least that `value_s` could be with no tracer, no inspection and an undisturbed device."""
    return (value_s - timing.tracer_s - timing.inspection_s) / device_slowdown(timing)


def interference(timing: Timing) -> list[str]:
    """What `undisturbed_s` takes off."""
    clauses = [f"{each.what} (up to {each.slowdown:.2f}x)" for each in timing.disturbances]
    if timing.tracer:
        clauses.append(f"{timing.tracer} was running (up to {seconds(timing.tracer_s)})")
    if timing.inspected:
        clauses.append(
            f"it was inspected while it was timed (up to {seconds(timing.inspection_s)})"
        )
    return clauses


def doubt_on_limit(
    value_s: float, bound_s: float, timing: Timing | None, *, busy: str | None
) -> str | None:
    """What could have put a time past its bound. `busy` names the competition, where it counts."""
    if timing is None:
        return None
    stalled_s = timing.stalled_s if busy else 0.0
    if undisturbed_s(value_s - stalled_s, timing) > bound_s:
        return None
    waited = f"{busy} kept it off a processor for {seconds(stalled_s)}"
    if value_s - stalled_s <= bound_s:
        return f"{waited}, which explains it."
    text = f"It could be because {' and '.join(interference(timing))}."
    if undisturbed_s(value_s, timing) > bound_s:
        text += f" {waited}."
    if timing.tracer:
        return f"{text} Time this test without {timing.tracer}."
    return f"{text} Repeat the work." if timing.inspected else text
