"""What besides the code could have lengthened a time, as one ordered table."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .._model.evidence import Timing
from .._model.units import count, seconds

#: The most that a page fault was seen to cost, with the zeroing and the later release of its page.
_FAULT_S = 4e-6
#: Work that ran for less than this in all can lie wholly inside a slow spell of the machine.
_SPELL_S = 0.25
#: The most that is put down to a spell that left no trace, such as a busy hypervisor's.
_SPELL_FACTOR = 10
#: A call that waits this share of its time for a processor also runs up to this much slower on it.
_CONTENDED, _CROWDING = 0.05, 1.6
#: What runs once must have done real work then (not hit a cache), and far more of it now.
_ONCE_LEAST_S, _ONCE_FACTOR, _ONCE_RISE_S = 0.02, 3.0, 0.5


@dataclass(frozen=True)
class Overrun:
    """A time past its bound, which is a limit or else follows from a saved time."""

    value_s: float
    bound_s: float
    timing: Timing
    #: For a limit: who competed for the processors, where that counts.
    busy: str | None = None
    #: For a saved time: that, how much slower the machine is now, and the page faults gained.
    saved_s: float | None = None
    slowness: float = 1.0
    faults: float = 0.0
    #: Work that is short, or runs once, gets the benefit of the doubt.
    lenient: bool = False
    once: bool = False

    @property
    def calm_s(self) -> float:
        """The least that it could be with the processors to itself."""
        if self.saved_s is None:
            return self.value_s - (self.timing.stalled_s if self.busy else 0.0)
        calm_s = min(self.value_s, self.timing.mean_s - self.timing.stalled_s)
        return min(calm_s, max(self.timing.fastest_s, calm_s / _SPELL_FACTOR))

    def undisturbed(self, time_s: float) -> float:
        """The least that a time could be with no tracer, no inspection and a quiet device."""
        slowdown = math.prod(each.slowdown for each in self.timing.disturbances)
        return (time_s - self.timing.tracer_s - self.timing.inspection_s) / slowdown

    @property
    def least_s(self) -> float:
        return self.undisturbed(self.calm_s)


def _fast_call(over: Overrun) -> str | None:
    fastest_s = over.timing.fastest_s
    holds = over.saved_s is not None and max(over.calm_s, fastest_s) <= over.bound_s
    words = f"the fastest call took {seconds(fastest_s)}, so the machine may be busy"
    return words if holds else None


def _kept_waiting(over: Overrun) -> str | None:
    stalled = seconds(over.timing.stalled_s)
    words = f"the machine was busy: threads waited {stalled} for a processor"
    if over.saved_s is None:
        words = f"{over.busy} kept it off a processor for {stalled}, which explains it."
    return words if over.calm_s <= over.bound_s else None


def _interference(over: Overrun) -> str | None:
    if over.least_s > over.bound_s:
        return None
    timing = over.timing
    clauses = [f"{each.what} (up to {each.slowdown:.2f}x)" for each in timing.disturbances]
    if timing.tracer:
        clauses.append(f"{timing.tracer} was running (up to {seconds(timing.tracer_s)})")
    if timing.inspected:
        cost = seconds(timing.inspection_s)
        clauses.append(f"it was inspected while it was timed (up to {cost})")
    if over.saved_s is not None:
        return " and ".join(clauses)
    words = f"It could be because {' and '.join(clauses)}."
    if over.undisturbed(over.value_s) > over.bound_s:
        words += f" {over.busy} kept it off a processor for {seconds(timing.stalled_s)}."
    if timing.tracer:
        return f"{words} Time this test without {timing.tracer}."
    return f"{words} Repeat the work." if timing.inspected else words


def _slow_machine(over: Overrun) -> str | None:
    words = f"the machine itself ran {over.slowness:.2f}x slower than when the time was saved"
    return words if over.least_s / over.slowness <= over.bound_s else None


def _shared_caches(over: Overrun) -> str | None:
    contended = over.timing.stalled_s > _CONTENDED * over.timing.mean_s
    holds = over.saved_s is not None and contended and over.least_s <= over.bound_s * _CROWDING
    words = "the machine was busy, and other processes share the processor's caches"
    return words if holds else None


def _page_faults(over: Overrun) -> str | None:
    words = f"the allocator could explain it, with {count(over.faults)} more page faults"
    return words if over.least_s / over.slowness - over.faults * _FAULT_S <= over.bound_s else None


def _cold_cache(over: Overrun) -> str | None:
    saved_s = over.saved_s or 0.0
    worked_s = min(over.least_s, over.timing.cpu_s) / over.slowness - over.faults * _FAULT_S
    far_s = max(over.bound_s, saved_s * _ONCE_FACTOR, saved_s + _ONCE_RISE_S)
    holds = over.lenient and over.once and (saved_s < _ONCE_LEAST_S or worked_s <= far_s)
    return "it runs once, so test order or the disk cache could explain it" if holds else None


def _slow_spell(over: Overrun) -> str | None:
    timing = over.timing
    short = not over.once and max(timing.span_s, timing.samples * timing.mean_s) < _SPELL_S
    usual_s = over.undisturbed(min(over.value_s, timing.mean_s - timing.stalled_s))
    holds = over.lenient and short and usual_s <= over.bound_s * _SPELL_FACTOR
    return "the work was too short to outlast a slow spell of the machine" if holds else None


#: The first that holds is given. Only `_kept_waiting` and `_interference` can hold for a limit.
_DOUBTS = (
    _fast_call,
    _kept_waiting,
    _interference,
    _slow_machine,
    _shared_caches,
    _page_faults,
    _cold_cache,
    _slow_spell,
)


def doubt_on(over: Overrun) -> str | None:
    return next((words for rule in _DOUBTS if (words := rule(over)) is not None), None)
