"""The rules for memory and handles that grow."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from ..._model.growth import Levels, Series
from ..._model.results import VERDICTS, Verdict
from ..._model.settings import Limit
from ..._model.units import plural
from .trend import Trend, carried, points_of, within

#: Fewer steps cannot tell a leak from warming up. A limit of the user's own gets by with less.
MIN_STEPS = 20
_MIN_STEPS_WITH_LIMIT = 5
#: Logs and histories of plain numbers stay well below this.
LEAK_BYTES_PER_STEP = 16 * 2**10
#: Below this in all, growth in a single pass, or in resident memory alone, is noise.
_MIN_TOTAL_BYTES = 4 * 2**20
#: A forked worker copies some of its parent's pages as it starts, whatever it runs.
_SETTLING_BYTES = 2 * 2**20
#: Pools of threads and connections gain a handful of handles, then stop.
_MIN_HANDLES = 12

_GRAPH_RULE = "no graph may grow past backward"
_CARRY_RULE = "at most 16 KiB a step may carry over from {0} to {0}"
_HELD_RULE = "growth past 16 KiB a step and 4 MiB must be given back by the test's end"
_WORKER_RULE = "workers may not keep growing past 16 KiB a step and 4 MiB"
_RECORDED = "torch's record of collectives may explain it; TORCH_FR_BUFFER_SIZE=0 rules that out"
_BLIND = "this allocator hides its heap, so only live tensors and resident memory were read"


@dataclass(frozen=True)
class Growth:
    """What one growth metric did, and what its rule makes of that."""

    verdict: Verdict
    #: Per step. The judged value differs for a limit per epoch or in total.
    rate: float = 0.0
    value: float = 0.0
    steps: int = 0
    #: The series that grew, or "graph".
    source: str = ""
    #: The rule that was broken, or why no verdict was reached.
    reason: str = ""
    #: More steps could change the verdict.
    open: bool = False
    #: It fails only if an owner is found that holds more than one pass made.
    doubtful: bool = False
    #: It fails only because as much memory is in use when the test ends.
    at_end: bool = False
    #: It lies in address space that was reserved earlier, so a tensor may only be filling up.
    in_reserve: bool = False


@dataclass(frozen=True)
class _Course:
    """One series, inside its longest pass and from pass to pass."""

    source: str
    inside: Trend
    between: Trend
    pass_steps: int
    in_reserve: bool = False

    @property
    def rate(self) -> float:
        return self.between.rate or self.inside.rate

    @property
    def rises_inside(self) -> bool:
        return self.inside.rate > self.between.rate / 2


def _course(levels: Levels, source: str, series: Series) -> _Course:
    bounds = [*(levels.passes or (0,)), levels.steps]
    lengths, starts = [end - start for start, end in pairwise(bounds)], bounds[1:-1]
    if len(set(series.values)) < 2:
        return _Course(source, Trend(), Trend(), max(lengths))
    passes: list[list[tuple[int, int]]] = [[] for _ in lengths]
    for step, value in points_of(series):
        passes[bisect_left(starts, step)].append((step, value))
    # The latest full pass has warmed up; but only the first ones have dense readings of workers.
    order = 1 if source != "workers" else -1
    longest = max(range(len(passes)), key=lambda index: (lengths[index], order * index))
    # Workers run ahead of the loop, so their last readings are always flat.
    inside = within(passes[longest], check_end=source != "workers")
    between = carried(passes)
    if levels.across:
        return _Course(source, Trend(), between if between.rate else Trend(), lengths[longest])
    if between.rate and inside.rate < between.rate / 2:
        share = levels.steps / (levels.steps + levels.other_steps)
        between = replace(between, rate=between.rate * share)
    return _Course(source, inside, between, lengths[longest])


def _host_courses(levels: Levels) -> list[_Course]:
    courses = {source: _course(levels, source, each) for source, each in levels.host.items()}
    mapped, resident = courses.pop("mapped", None), courses.get("resident")
    if resident is not None:
        gained = max(resident.inside.total, resident.between.total)
        reserved = max(mapped.inside.total, mapped.between.total) if mapped else gained
        parts = ("heap", "objects", "tensors")
        explained = sum(courses[source].rate for source in parts if source in courses)
        # Filling a tensor that was allocated beforehand raises resident memory, and is no leak.
        # But mimalloc and jemalloc reserve far ahead, so with them a leak looks the same.
        courses["resident"] = replace(resident, in_reserve=reserved < gained / 2)
        filling = courses["resident"].in_reserve and "heap" in courses
        if gained < _MIN_TOTAL_BYTES or filling or explained > resident.rate / 4:
            del courses["resident"]
    workers = courses.pop("workers", None)
    if workers is not None:
        # Each page that the main process writes stops being shared, which raises the workers' part.
        own = max((course.inside.rate for course in courses.values()), default=0.0)
        rate = max(0.0, workers.inside.rate - own / 2)
        courses["workers"] = replace(workers, inside=replace(workers.inside, rate=rate))
        if max(workers.inside.total, workers.between.total) < _MIN_TOTAL_BYTES / 4:
            del courses["workers"]
    return list(courses.values())


def _workers_settle(levels: Levels) -> bool:
    """Workers that settle one after another add up to a steady rise, though none has one."""
    courses = [_course(levels, "workers", series) for series in levels.each_worker]
    gains = [max(c.inside.rate * c.pass_steps, c.between.rate * levels.steps) for c in courses]
    return bool(gains) and max(gains) < _SETTLING_BYTES


def _by_default(levels: Levels, course: _Course) -> Growth:
    inside, between = course.inside, course.between
    growth = Growth("pass", course.rate, course.rate, levels.steps, course.source)
    if levels.calls:
        if inside.rate > LEAK_BYTES_PER_STEP:
            return replace(growth, verdict="fail", reason=_CARRY_RULE.format("call"), open=True)
        return replace(growth, open=inside.lately > LEAK_BYTES_PER_STEP)
    in_workers = course.source == "workers"
    if in_workers and _workers_settle(levels):
        return growth
    seen_inside = course.rises_inside and not in_workers
    # The heap spreads over the first few passes, whatever the code keeps.
    settling = course.source == "resident" and "heap" in levels.host and len(levels.passes) <= 4
    if settling and between.rate and not seen_inside:
        return growth
    if between.rate > LEAK_BYTES_PER_STEP and (seen_inside or between.total > _MIN_TOTAL_BYTES):
        rule = _CARRY_RULE.format("loop" if levels.across else "pass")
        return replace(growth, verdict="fail", reason=rule, doubtful=between.doubtful)
    if inside.rate <= LEAK_BYTES_PER_STEP or course.pass_steps < MIN_STEPS:
        return growth
    steps = min(inside.steps or course.pass_steps, course.pass_steps)
    growth = Growth("note", inside.rate, inside.rate, steps, course.source)
    gained = inside.rate * steps
    if gained <= _MIN_TOTAL_BYTES:
        return replace(growth, reason="under 4 MiB in all")
    if in_workers:
        return replace(growth, verdict="fail", reason=_WORKER_RULE)
    held = levels.final.get(course.source, inside.base) - inside.base
    if len(levels.passes) <= 1 and held > gained / 2:
        return replace(growth, verdict="fail", reason=_HELD_RULE, at_end=True)
    return replace(growth, reason="given back after the pass")


def _by_limit(levels: Levels, course: _Course, limit: Limit) -> Growth:
    passes = max(1, len(levels.passes))
    rate = max(course.inside.rate, course.between.rate)
    if limit.basis == "total":
        value = course.between.total if passes > 1 else course.inside.total
    elif limit.basis == "epoch" and passes > 1:
        value = course.between.rate * levels.steps / passes
    else:
        value = rate * levels.steps if limit.basis == "epoch" else rate
    over = value > limit.value
    unsettled = limit.basis == "value" and (over or course.inside.lately > limit.value)
    verdict: Verdict = "fail" if over else "pass"
    return Growth(verdict, rate, value, levels.steps, course.source, limit.source, unsettled)


def _too_short(levels: Levels, limit: Limit | None) -> Growth | None:
    needed = _MIN_STEPS_WITH_LIMIT if limit else MIN_STEPS
    if levels.steps >= needed:
        return None
    noun = levels.noun
    reason = f"needs {plural(needed, noun)} to be judged, and had {plural(levels.steps, noun)}"
    return Growth("inconclusive", steps=levels.steps, reason=reason)


def _worst(found: list[Growth]) -> Growth:
    worst = max(found, key=lambda e: (-VERDICTS.index(e.verdict), not e.in_reserve, e.value))
    return replace(worst, open=any(each.open for each in found))


def _memory(levels: Levels, courses: list[_Course], limit: Limit | None) -> Growth:
    judge = partial(_by_limit, limit=limit) if limit else _by_default
    found = [replace(judge(levels, each), in_reserve=each.in_reserve) for each in courses]
    return _worst(found or [Growth("pass", steps=levels.steps)])


def ram_growth(levels: Levels, limit: Limit | None) -> Growth:
    keeps_graphs = limit is None and levels.graph_steps >= MIN_STEPS
    if not keeps_graphs and (short := _too_short(levels, limit)):
        return short
    courses = _host_courses(levels) if levels.steps else []
    if keeps_graphs:
        sources = ("heap",) if "heap" in levels.host else ("tensors", "resident", "objects")
        rate = max((each.rate for each in courses if each.source in sources), default=0.0)
        steps = min(levels.graph_steps, levels.steps)
        return Growth("fail", rate, rate, steps, "graph", _GRAPH_RULE)
    growth = _memory(levels, courses, limit)
    if growth.verdict == "pass" and "heap" not in levels.host:
        return replace(growth, reason="; ".join(filter(None, (growth.reason, _BLIND))))
    return growth


def rising(levels: Levels) -> set[str | None]:
    """The devices whose memory looks like a leak so far, however few the steps. None: the host."""
    watched = {name: levels.host[name] for name in levels.host.keys() - {"mapped", "workers"}}
    rates = {name: _course(levels, name, s).rate for name, s in (watched | levels.devices).items()}
    leaking = (name for name, rate in rates.items() if rate > LEAK_BYTES_PER_STEP)
    return {name if name in levels.devices else None for name in leaking}


def rises_within(levels: Levels) -> bool:
    """Whether host memory rose during its own steps, and not only between its passes."""
    courses = _host_courses(levels) if levels.steps else []
    return any(each.rises_inside for each in courses)


def device_growth(levels: Levels, limit: Limit | None) -> Growth:
    courses = [_course(levels, device, series) for device, series in levels.devices.items()]
    return _too_short(levels, limit) or _memory(levels, courses, limit)


def handle_growth(levels: Levels, limit: Limit | None) -> Growth:
    if short := _too_short(levels, limit):
        return short
    found = [Growth("pass", steps=levels.steps)]
    for kind, series in levels.handles.items():
        course = _course(levels, kind, series)
        steps = levels.steps if course.between.rate else course.pass_steps
        rate, rises = course.rate, course.inside.lately > 0
        growth = Growth("pass", rate, rate, steps, kind, open=rises)
        if limit is not None and course.rate > limit.value:
            growth = replace(growth, verdict="fail", reason=limit.source)
        elif limit is None and course.rate * steps >= _MIN_HANDLES:
            rule = "handles may not keep rising" + " from loop to loop" * levels.across
            growth = replace(growth, verdict="fail", reason=rule)
        found.append(growth)
    return _worst(found)


_RULES = {"ram_growth": ram_growth, "device_growth": device_growth, "handle_growth": handle_growth}


def assess(metric: str, levels: Levels, limit: Limit | None) -> Growth | None:
    """By the readings alone. None where the metric does not apply."""
    if metric == "device_growth" and not levels.devices:
        return None
    if limit and limit.basis == "epoch" and (levels.calls or levels.of_epochs):
        limit = replace(limit, basis="value")
    growth = _RULES[metric](levels, limit)
    # torch's record of collectives looks like a leak until its ring is full.
    in_heap = limit is None and (growth.verdict, growth.source) == ("fail", "heap")
    recorded = levels.recorder_bytes / growth.steps if in_heap else 0
    if recorded > 0 and growth.rate - recorded <= LEAK_BYTES_PER_STEP:
        return replace(growth, verdict="note", reason=_RECORDED)
    return growth
