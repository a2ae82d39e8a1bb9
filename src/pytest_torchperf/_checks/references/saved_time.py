"""Judges a time against one saved in another run, on a machine whose state may have changed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..._model.evidence import Timing
from ..._model.metrics import Tolerance
from ..._model.observation import ONE_OFFS, Observation
from ..._model.results import SAVED_TIME, Finding, Verdict, finding
from ..._model.settings import Settings
from ..._model.topics import about
from ..._model.units import count, plural, seconds
from ..case import Explanation
from ..doubts import interference, undisturbed
from ..explanations import explain
from .comparable import platform_of
from .counts import allowance, difference
from .switches import switched

#: Caches and clock speed alone move a short call by this much between processes.
_TINY_S = 50e-6
_FEW_SAMPLES = 3
#: A time of which other processes took this share is not saved.
_BUSY = 0.25
#: A yardstick that was this much slower when the time was saved could hide a slowdown.
_SLOW_THEN = 1.5
#: The most that a page fault was seen to cost, with the zeroing and the later release of its page.
_FAULT_S = 4e-6
#: Work that ran for less than this in all can lie wholly inside a slow spell of the machine.
_SPELL_S = 0.25
#: The most that is put down to a spell that left no trace, such as a busy hypervisor's.
_SPELL_FACTOR = 10
#: A call that waits this share of its time for a processor also runs up to this much slower on it.
_CONTENDED, _CROWDING = 0.05, 1.8
#: What runs once must have done real work then (not hit a cache), and far more of it now.
_ONCE_LEAST_S, _ONCE_FACTOR, _ONCE_RISE_S = 0.02, 3.0, 0.5


@dataclass(frozen=True)
class SavedTime:
    machine: str
    threads: int
    #: The median, less what other processes took of it.
    time: float
    fastest: float
    page_faults: float = 0
    #: The times of fixed tasks. The first is read from older baselines, and no longer saved.
    yardstick: float | None = None
    sorting: float | None = None

    @property
    def is_old(self) -> bool:
        return self.yardstick is not None


@dataclass(frozen=True)
class TimeRule:
    tolerance: Tolerance
    #: The tolerance is on the test itself, so what runs once is judged as plainly as the rest.
    own: bool = False


def time_rule(name: str, settings: Settings) -> TimeRule | None:
    tolerance = settings.tolerance("saved_time")
    if tolerance is None or settings.is_off("time", name):
        return None
    own = any(layer.own and "saved_time" in layer.tolerances for layer in settings.layers)
    return TimeRule(tolerance, own)


def machine_of(snapshot: Observation) -> str:
    environment = snapshot.environment
    python = ".".join(environment.python.split(".")[:2])
    parts = [environment.processor, plural(environment.cores, "core"), environment.system]
    parts.append(f"Python {python}")
    if snapshot.work is None or platform_of(snapshot).device != "cpu":
        parts += sorted(set(environment.accelerators.values()))
    return ", ".join(parts)


def _short(value: float) -> float:
    return float(f"{value:.3g}")


def is_timed(snapshot: Observation) -> bool:
    """A whole test's time is left out: it holds the plugin's own work and whatever came first."""
    return snapshot.timing is not None and "time" in snapshot.metrics and snapshot.kind != "test"


def was_busy(snapshot: Observation) -> bool:
    """Whether other processes took so much of a time that it would blind the gate if saved."""
    if (timing := snapshot.timing) is None or not is_timed(snapshot):
        return False
    shared = any(each.shared and 1 - 1 / each.slowdown > _BUSY for each in timing.disturbances)
    return shared or timing.stalled_s > _BUSY * timing.mean_s


def to_save(snapshot: Observation) -> SavedTime | None:
    timing = snapshot.timing if is_timed(snapshot) else None
    # A counted one-off has no other time. It errs high, which raises no alarm later.
    bent = timing and (timing.tracer or (timing.inspected and snapshot.kind not in ONE_OFFS))
    if timing is None or bent or was_busy(snapshot):
        return None
    calm = max(timing.fastest_s, timing.mean_s - timing.stalled_s)
    times = _short(min(snapshot.metrics["time"], calm)), _short(timing.fastest_s)
    faults, sorting = round(timing.page_faults), timing.sorting_s and _short(timing.sorting_s)
    return SavedTime(machine_of(snapshot), timing.threads, *times, faults, sorting=sorting)


def saved_here(times: Iterable[SavedTime], snapshot: Observation, threads: int) -> SavedTime | None:
    here = (machine_of(snapshot), threads)
    return next((saved for saved in times if (saved.machine, saved.threads) == here), None)


def with_threads(then: Observation, times: Iterable[SavedTime], now: Observation) -> Observation:
    """A baseline with the threads that it had on this machine. Another machine's are no switch."""
    here = [saved.threads for saved in times if saved.machine == machine_of(now)]
    if now.timing is None or not here or now.timing.threads in here:
        return then
    return replace(then, timing=replace(now.timing, threads=here[0]))


def limit_of(saved: SavedTime, rule: TimeRule) -> float:
    return max(rule.tolerance.limit(saved.time), saved.time + _TINY_S)


def _slowness(saved: SavedTime, timing: Timing) -> float:
    """How much slower the machine itself is now."""
    tasks = (timing.sorting_s, saved.sorting), (timing.yardstick_s, saved.yardstick)
    return next((now_s / then_s for now_s, then_s in tasks if now_s and then_s), 1.0)


def _at_saved_speed(time_s: float, now: Observation, timing: Timing, slowness: float) -> float:
    """A slow machine stretches what it computes, in a loader's workers too, but no sleep."""
    computed_s = min(time_s, timing.cpu_s + now.metrics.get("data_wait", 0.0) * time_s)
    return time_s - computed_s + computed_s / slowness


def _runs_once(now: Observation, timing: Timing) -> bool:
    return now.kind in ONE_OFFS or timing.samples < _FEW_SAMPLES


def _benefit_of_doubt(
    saved: SavedTime, now: Observation, timing: Timing, limit_s: float, worked_s: float
) -> str | None:
    """For work that is short, or runs once. `worked_s` is the least that it surely computed."""
    if _runs_once(now, timing):
        far_s = max(limit_s, saved.time * _ONCE_FACTOR, saved.time + _ONCE_RISE_S)
        holds = saved.time < _ONCE_LEAST_S or worked_s <= far_s
        return "it runs once, so test order or the disk cache could explain it" if holds else None
    short = max(timing.span_s, timing.samples * timing.mean_s) < _SPELL_S
    usual_s = undisturbed(timing, min(now.metrics["time"], timing.mean_s - timing.stalled_s))
    holds = short and usual_s <= limit_s * _SPELL_FACTOR
    return "the work was too short to outlast a slow spell of the machine" if holds else None


def may_fail(step_s: float, limit_s: float, span_s: float, rule: TimeRule) -> bool:
    """Whether steps that are over their limit, and have run for `span_s`, are nearing a failure."""
    return rule.own or span_s >= _SPELL_S / 3 or step_s > limit_s * _SPELL_FACTOR


def _doubt(saved: SavedTime, now: Observation, timing: Timing, rule: TimeRule) -> str | None:
    """What could explain a time past its limit, other than slower code."""
    limit_s, slowness = limit_of(saved, rule), max(1.0, _slowness(saved, timing))
    faults = max(0.0, timing.page_faults - saved.page_faults)
    # What it usually was, and the least that it could be, with the processors to itself.
    usual_s = min(now.metrics["time"], timing.mean_s - timing.stalled_s)
    calm_s = min(usual_s, max(timing.fastest_s, usual_s / _SPELL_FACTOR))
    least_s = undisturbed(timing, calm_s)
    # Like goes with like: sorting gives the machine's usual speed, and the older task its best.
    alike_s = undisturbed(timing, usual_s) if saved.sorting else least_s
    as_then_s = _at_saved_speed(alike_s, now, timing, slowness)
    if max(calm_s, timing.fastest_s) <= limit_s:
        return f"the fastest call took {seconds(timing.fastest_s)}, so the machine may be busy"
    if calm_s <= limit_s:
        return f"the machine was busy: threads waited {seconds(timing.stalled_s)} for a processor"
    if least_s <= limit_s:
        return interference(timing)
    if as_then_s <= limit_s:
        return f"the machine itself ran {slowness:.2f}x slower than when the time was saved"
    unexplained_s = min(as_then_s, least_s)
    if timing.stalled_s > _CONTENDED * timing.mean_s and unexplained_s <= limit_s * _CROWDING:
        return "the machine was busy, and other processes share the processor's caches"
    if unexplained_s - faults * _FAULT_S <= limit_s:
        return f"the allocator could explain it, with {count(faults)} more page faults"
    worked_s = min(least_s, timing.cpu_s) / slowness - faults * _FAULT_S
    return None if rule.own else _benefit_of_doubt(saved, now, timing, limit_s, worked_s)


def judge_time(
    saved: SavedTime,
    now: Observation,
    timing: Timing,
    rule: TimeRule,
    *,
    luck: str | None,
    accept: str,
    then: Observation | None = None,
) -> Finding:
    """`luck` says why the work itself may differ by chance. `then` is the rest of the baseline."""
    time, limit = now.metrics["time"], limit_of(saved, rule)
    bound = allowance("time", rule.tolerance)
    if limit > rule.tolerance.limit(saved.time):
        bound = f"+{seconds(_TINY_S)}, the least that is judged"
    headline = difference("time", saved.time, time, "the baseline")
    lines = [f"{headline} (limit {seconds(limit)}, {bound})"]
    slowness = _slowness(saved, timing)
    verdict: Verdict = "inconclusive"
    why, command = explain(now, "time") if time > limit else Explanation(), ""
    switches = switched(then, now) if then else []
    hidden = slowness * _SLOW_THEN < 1 and _at_saved_speed(time, now, timing, slowness) > limit
    if time <= limit and hidden:
        lines.append(f"The machine ran {1 / slowness:.2f}x slower when the time was saved.")
    elif time <= limit and is_faster(saved, now, timing, rule):
        verdict = "note"
        lines, command = [f"{headline}: an improvement"], f"The baseline can be tightened: {accept}"
    elif time <= limit:
        verdict = "pass"
    elif doubt := luck or _doubt(saved, now, timing, rule):
        lines += [f"Undecided: {doubt}.", *switches, *why.causes[:1]]
        lines.append("--torchperf-against=REF times both versions side by side.")
    else:
        verdict = "fail"
        lines += [*switches, *why.causes]
        if timing.samples > 1 and timing.fastest_s > limit:
            fastest = f"Even the fastest of {timing.samples} took {seconds(timing.fastest_s)}."
            lines.append(about("aside", fastest))
        where = f"Both ran on {saved.machine}, with {plural(saved.threads, 'thread')}."
        lines.append(about("aside", where))
        command = f"To accept the change, on this kind of machine: {accept}"
    found = finding("time", verdict, *lines, value=time, limit=limit, code=SAVED_TIME)
    return replace(found, before=saved.time, accept=command, places=tuple(why.places))


def is_faster(saved: SavedTime, now: Observation, timing: Timing, rule: TimeRule) -> bool:
    """Whether the saved time would fail if this one were the baseline."""
    # By the median that is shown, since what is saved of a time can be far below it.
    limit = limit_of(replace(saved, time=now.metrics["time"]), rule)
    if to_save(now) is None or min(saved.fastest, saved.time) <= limit:
        return False
    # A one-off is quick when an earlier test has filled a cache, and would then blind the gate.
    return rule.own or not _runs_once(now, timing)


def is_slower(saved: SavedTime, now: Observation, timing: Timing, rule: TimeRule) -> bool:
    return now.metrics["time"] > limit_of(saved, rule) and not _doubt(saved, now, timing, rule)
