"""The rules that hold one figure against the user's limit, or against a default one."""

from __future__ import annotations

from .._model.evidence import Timing
from .._model.results import Finding, finding
from .._model.units import percent, size
from .case import Case
from .doubts import doubt_on

_DEFAULT_STARTUP_S = 60.0
_DEFAULT_WARMUP_S = 1.0
_DEFAULT_WARMUP_CALLS = 10
_DEFAULT_SLOWDOWN = 1.25
_NOTED_WAIT = 0.5
#: Beside shorter steps, any DataLoader is slow.
_NOTED_STEP_S = 0.001
#: Training and validation, each with a short last batch, fail one guard twice.
_GUARD_FAILURES = 3
_LOADING = ": the device loads, compiles and tunes kernels at their first use"


def _doubt(case: Case, value_s: float, bound_s: float, timing: Timing | None) -> str | None:
    busy = "Other workers" if case.crowded else None if case.limit else "A busy machine"
    if case.crowded and timing and case.metric in ("time", "throughput") and timing.cpu_s > bound_s:
        busy = None
    return doubt_on(value_s, bound_s, timing, busy) if timing else None


def _clock(case: Case, bound: float, source: str, timing: Timing | None) -> list[Finding]:
    return case.held_to(bound, source, _doubt(case, case.value, bound, timing))


def plain(case: Case) -> list[Finding]:
    return case.held_to(case.limit.value, case.limit.source) if case.limit else []


def doubt_meta(case: Case, value: float, found: list[Finding]) -> list[Finding]:
    """Tensors on the meta device take no memory, so a limit on memory has not been tried."""
    unseen = case.seen.work.meta_bytes if case.seen.work else 0
    if not unseen or case.limit is None or value > case.limit.value:
        return found
    if unseen <= min(case.seen.metrics.get("allocated", 0), case.limit.value - value):
        return found
    text = f"{case.metric} {size(value)} leaves out {size(unseen)} of meta tensors"
    cure = "Measure on a real device, or trace a size with sweep(predict=...)."
    return [finding(case.metric, "inconclusive", text, cure=cure, limit=case.limit.value)]


def memory(case: Case) -> list[Finding]:
    return doubt_meta(case, case.value, plain(case))


def time(case: Case) -> list[Finding]:
    return _clock(case, case.limit.value, case.limit.source, case.seen.timing) if case.limit else []


def throughput(case: Case) -> list[Finding]:
    if case.limit is None or case.value >= case.limit.value:
        return plain(case)
    bound, time_s = case.limit.value, case.seen.metrics["time"]
    doubt = _doubt(case, time_s, time_s * case.value / bound, case.seen.timing)
    return case.held_to(bound, case.limit.source, doubt)


def early_time(case: Case) -> list[Finding]:
    timing = case.seen.early or case.seen.timing
    if case.limit:
        return _clock(case, case.limit.value, case.limit.source, timing)
    return _clock(case, _DEFAULT_STARTUP_S, "default", timing) if case.metric == "startup" else []


def warmup(case: Case) -> list[Finding]:
    steady = case.seen.metrics.get("time", 0.0)
    if case.limit is None:
        bound = max(_DEFAULT_WARMUP_S, _DEFAULT_WARMUP_CALLS * steady)
        source = "default: the larger of 1 s and 10 steady calls"
        # A healthy ResNet takes a second or more for this, in whichever test comes first.
        if case.value - case.seen.loading_s <= bound < case.value:
            return case.say("note", _LOADING, "Set max_warmup to judge it.")
    else:
        bound = case.limit.value * (steady if case.limit.basis == "steady" else 1)
        source = case.limit.source
    return _clock(case, bound, source, case.seen.early)


def slowdown(case: Case) -> list[Finding]:
    bound, least = case.limit.value if case.limit else _DEFAULT_SLOWDOWN, case.seen.least_slowdown
    noisy = least is not None and least <= bound
    doubt = "The timings were too noisy to be sure." if noisy else None
    return case.held_to(bound, case.limit.source if case.limit else "default", doubt)


def data_wait(case: Case) -> list[Finding]:
    if case.limit:
        timing, bound, doubt = case.seen.timing, case.limit.value, None
        if timing and (step_s := timing.mean_s):
            busy = "Other workers" if case.crowded else None
            doubt = doubt_on(case.value * step_s, bound * step_s, timing, busy)
        return case.held_to(bound, case.limit.source, doubt)
    if case.value > _NOTED_WAIT and case.seen.metrics.get("time", 0.0) > _NOTED_STEP_S:
        return case.say("note", f": over {percent(_NOTED_WAIT)} of the loop is spent waiting")
    return []


def recompiles(case: Case) -> list[Finding]:
    if case.limit:
        return plain(case)
    for each in case.seen.compiling.recompiled if case.seen.compiling else ():
        if each.hit_limit:
            return case.say("fail", " (default rule: torch's recompile limit may not be hit)")
        if each.guard_failures >= _GUARD_FAILURES:
            return case.say("fail", " (default rule: no guard may fail three times)")
    return case.say("pass", ", and no guard failed three times")
