"""Turns a record's metrics into findings, by the user's limits or the default rules."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .._model.evidence import Timing
from .._model.metrics import METRICS
from .._model.record import Record
from .._model.results import Finding, Verdict, finding
from .._model.settings import Limit, Settings
from .._model.units import percent, plural, seconds, show, size
from .denormals import judge_denormals
from .doubts import interference, undisturbed_s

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


@dataclass(frozen=True)
class _Case:
    record: Record
    metric: str
    limit: Limit | None
    crowded: bool

    @property
    def value(self) -> float:
        return self.record.metrics[self.metric]

    def say(self, verdict: Verdict, text: str, *more: str, limit: float | None = None) -> Finding:
        causes = self.record.causes.get(self.metric, []) if verdict != "pass" else []
        headline = f"{self.metric} {show(self.metric, self.value)}{text}"
        return finding(
            self.metric, verdict, headline, *more, *causes, value=self.value, limit=limit
        )

    def against(self, bound: float, source: str, doubt: str | None = None) -> Finding:
        """`doubt` is what else could have put the value over its bound."""
        shown = f"{show(self.metric, bound)} ({source})"
        if self.value <= bound:
            return self.say("pass", f" is within {shown}", limit=bound)
        if doubt:
            return self.say("inconclusive", f" is over {shown}", doubt, limit=bound)
        return self.say("fail", f" is over {shown}", limit=bound)


def _doubt(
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


def _clock(case: _Case, bound: float, source: str, timing: Timing | None) -> Finding:
    busy = "Other workers" if case.crowded else None if case.limit else "A busy machine"
    if case.crowded and timing and case.metric == "time" and timing.cpu_s > bound:
        busy = None
    return case.against(bound, source, _doubt(case.value, bound, timing, busy=busy))


def _plain(case: _Case) -> Finding | None:
    return case.against(case.limit.value, case.limit.source) if case.limit else None


def _time(case: _Case) -> Finding | None:
    limit = case.limit
    return _clock(case, limit.value, limit.source, case.record.timing) if limit else None


def _once(case: _Case) -> Finding | None:
    timing = case.record.early or case.record.timing
    if case.limit:
        return _clock(case, case.limit.value, case.limit.source, timing)
    return _clock(case, _DEFAULT_STARTUP_S, "default", timing) if case.metric == "startup" else None


def _warmup(case: _Case) -> Finding:
    steady = case.record.metrics.get("time", 0.0)
    if case.limit is None:
        bound = max(_DEFAULT_WARMUP_S, _DEFAULT_WARMUP_CALLS * steady)
        source = "default: the larger of 1 s and 10 steady calls"
        # A healthy ResNet takes a second or more for this, in whichever test comes first.
        if case.value - case.record.loading_s <= bound < case.value:
            return case.say("note", _LOADING, "Set max_warmup to judge it.")
    else:
        bound = case.limit.value * (steady if case.limit.basis == "steady" else 1)
        source = case.limit.source
    return _clock(case, bound, source, case.record.early)


def _slowdown(case: _Case) -> Finding:
    bound = case.limit.value if case.limit else _DEFAULT_SLOWDOWN
    least = case.record.least_slowdown
    noisy = least is not None and least <= bound
    doubt = "The timings were too noisy to be sure." if noisy else None
    return case.against(bound, case.limit.source if case.limit else "default", doubt)


def _data_wait(case: _Case) -> Finding | None:
    if case.limit:
        timing = case.record.timing
        step_s = timing.mean_s if timing else 0.0
        busy = "Other workers" if case.crowded else None
        doubt = _doubt(case.value * step_s, case.limit.value * step_s, timing, busy=busy)
        return case.against(case.limit.value, case.limit.source, doubt)
    if case.value > _NOTED_WAIT and case.record.metrics.get("time", 0.0) > _NOTED_STEP_S:
        return case.say("note", f": over {percent(_NOTED_WAIT)} of the loop is spent waiting")
    return None


def _recompiles(case: _Case) -> Finding | None:
    if case.limit:
        return _plain(case)
    for each in case.record.recompiled:
        if each.hit_limit:
            return case.say("fail", " (default rule: torch's recompile limit may not be hit)")
        if each.guard_failures >= _GUARD_FAILURES:
            return case.say("fail", " (default rule: no guard may fail three times)")
    return case.say("pass", ", and no guard failed three times")


_RULES: dict[str, Callable[[_Case], Finding | None]] = {
    "time": _time,
    "read_time": _time,
    "copy_time": _time,
    "device_time": _time,
    "startup": _once,
    "compile_time": _once,
    "warmup": _warmup,
    "denormal_slowdown": _slowdown,
    "data_wait": _data_wait,
    "recompiles": _recompiles,
}


def _judge_growth(record: Record, metric: str, limit: Limit | None) -> Finding:
    growth = record.growth[metric]
    if growth.verdict == "inconclusive":
        return finding(metric, "inconclusive", f"{metric} {growth.reason}")
    step = "call" if record.kind == "forward" else "epoch" if record.kind == "epochs" else "step"
    amount = size(growth.rate)
    if metric == "handle_growth":
        kind = "process" if growth.source == "processes" else growth.source[:-1] or "handle"
        amount = plural(round(growth.rate, 2), kind)
    text, unit = f"{amount} per {step} for {plural(growth.steps, step)}", METRICS[metric].unit
    if limit and limit.basis == "epoch":
        text, unit = f"{size(growth.value)} per epoch", "B/epoch"
    elif limit and limit.basis == "total":
        text, unit = f"{size(growth.value)} in {plural(growth.steps, step)}", "B"
    if growth.reason:
        default = limit is None and growth.verdict == "fail"
        text += f" ({'default rule: ' if default else ''}{growth.reason})"
    causes = record.causes.get(metric, []) if growth.verdict != "pass" else []
    bound = limit.value if limit else None
    lines = (f"{metric} {text}", *causes)
    return finding(metric, growth.verdict, *lines, value=growth.value, limit=bound, unit=unit)


def judge(record: Record, metric: str, settings: Settings, *, crowded: bool) -> list[Finding]:
    if metric in record.settled or settings.is_off(metric, record.name):
        return []
    limit = settings.limit(metric, record.name)
    if metric in record.growth:
        return [_judge_growth(record, metric, limit)]
    if metric == "denormals":
        return judge_denormals(record, limit)
    case = _Case(record, metric, limit, crowded)
    found = _RULES.get(metric, _plain)(case) if metric in record.metrics else None
    return [found] if found else []
