"""What lies behind a metric's figure, and the cure. It is shown wherever the figure is judged."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from .._model.evidence import Work
from .._model.metrics import METRICS
from .._model.observation import Observation
from .._model.sweeps import SizeOutcome
from .._model.units import plural, seconds, show
from . import cuda
from .case import Explanation
from .denormals import explain_slowdown
from .footprint import explain_total
from .mistakes.loaders import explain_wait
from .profiles import where_it_went
from .python_calls import most_calls
from .references import source_lines
from .references.blame import COSTS
from .references.checkpoint_parts import largest
from .serving.tokens import with_cache_fault
from .serving.variants import explain_memory_ratio, explain_speedup

_SHOWN, _LINES_SHOWN = 3, 5
_AMOUNTS: dict[str, Callable[[float], str]] = {"flops": "{:,.0f}".format, "ops": "{:g}".format}
#: Each exponent, and the metric whose growth it gives.
EXPONENTS = {name: metric.of for name, metric in METRICS.items() if metric.of}


def _parts(work: Work | None, title: str, metric: str) -> dict[str, float]:
    """Each of the "modules" or "operators", and its part of the metric."""
    return {name: getattr(cost, metric) for name, cost in getattr(work, title, {}).items() if name}


def largest_parts(work: Work | None, metric: str) -> list[str]:
    lines, amount = [], _AMOUNTS.get(metric, functools.partial(show, metric))
    named = (work or Work()).named
    for title in ("modules", "operators"):
        parts = sorted(((part, n) for n, part in _parts(work, title, metric).items()), reverse=True)
        if shown := [f"{named(name)} {amount(part)}" for part, name in parts[:_SHOWN] if part]:
            lines.append(f"Largest {title}: {', '.join(shown)}")
    return lines


def _cost(seen: Observation, metric: str) -> Explanation:
    lines = source_lines.heaviest(metric, seen.work)
    causes = [*largest_parts(seen.work, metric), *source_lines.described(metric, lines)]
    return Explanation(causes, places=source_lines.places(lines))


def _hotspots(seen: Observation, metric: str, cure: str = "") -> Explanation:
    return replace(where_it_went(seen.hotspots.get(metric, ())), cure=cure)


def _time(seen: Observation, metric: str) -> Explanation:
    why = _hotspots(seen, "time")
    if metric != "time" or not {"read_time", "copy_time"} <= seen.metrics.keys():
        return why
    read, copied = (seconds(seen.metrics[part]) for part in ("read_time", "copy_time"))
    parts = f"Reading took {read}, and copying into the model {copied}."
    return replace(why, causes=[parts, *why.causes])


def _warmup(seen: Observation, metric: str) -> Explanation:
    cure = "Fix: do that work when the model is built or loaded, or warm it up before serving."
    why = _hotspots(seen, metric, cure)
    return replace(why, culprit=next(iter(why.places), ""))


def _startup(seen: Observation, _: str) -> Explanation:
    parts = [f"{seconds(cost)} {what}" for cost, what in seen.startups]
    return Explanation(parts + (cuda.startup_causes(seen.cuda) if seen.cuda else []))


def _graph_breaks(seen: Observation, _: str) -> Explanation:
    breaks = seen.compiling.breaks[:_LINES_SHOWN] if seen.compiling else ()
    return Explanation([f"Break at {text}" for _, text in breaks], places=[at for at, _ in breaks])


def _recompiles(seen: Observation, metric: str) -> Explanation:
    again = seen.compiling.recompiled[:_SHOWN] if seen.compiling else ()
    causes = [
        f"{each.function} was compiled again {plural(each.times, 'time')}"
        f"{', then left uncompiled' if each.hit_limit else ''}. The guard that failed: {each.guard}"
        for each in again
    ]
    cure = "Fix: pass what changes as a tensor, mark it dynamic, or keep it outside."
    culprit = again[0].function if again and metric == "recompiles" else ""
    places = [each.place for each in again]
    return Explanation(causes, cure if again else "", culprit=culprit, places=places)


def _syncs(seen: Observation, _: str) -> Explanation:
    syncs = seen.work.syncs if seen.work else {}
    lines = sorted(syncs, key=lambda line: -syncs[line])[:_LINES_SHOWN]
    causes = [f"{syncs[line]:g} at {line}" for line in lines]
    return Explanation(causes, places=list(map(Work.place_of, lines)))


_ISOLATE = "It is the whole process's, earlier tests included; isolate=True gives it a fresh one."
_EXPLANATIONS: dict[str, Callable[[Observation, str], Explanation]] = {
    **dict.fromkeys(("time", "throughput", "read_time", "copy_time"), _time),
    "p95": lambda seen, _: _hotspots(seen, "p95" if seen.tail and seen.tail.slow else "time"),
    **dict.fromkeys(COSTS, _cost),
    **dict.fromkeys(("recompiles", "compile_time"), _recompiles),
    "speedup": lambda seen, _: explain_speedup(seen),
    "memory_ratio": lambda seen, _: explain_memory_ratio(seen),
    "warmup": _warmup,
    "startup": _startup,
    "data_wait": lambda seen, _: explain_wait(seen),
    "graph_breaks": _graph_breaks,
    "syncs": _syncs,
    "total_memory": lambda seen, _: explain_total(seen),
    "python_calls": lambda seen, _: most_calls(seen),
    "denormal_slowdown": lambda seen, _: explain_slowdown(seen),
    "peak_ram": lambda *_: Explanation([_ISOLATE]),
    "checkpoint_size": lambda seen, _: Explanation(largest(seen.checkpoint)),
}


def _steepest(small: SizeOutcome, large: SizeOutcome, of: str) -> list[str]:
    """The module and the operator whose part grew most from one size to the other."""
    lines = []
    for title in ("modules", "operators"):
        before, after = _parts(small.work, title, of), _parts(large.work, title, of)
        name = max(after, key=lambda each: after[each] - before.get(each, 0), default=None)
        if name is not None and after[name] > before.get(name, 0):
            then = f"{show(of, before.get(name, 0))} at {small.size}"
            now = f"{show(of, after[name])} at {large.size}"
            named = (large.work or Work()).named(name)
            lines.append(f"Of the {title}, {named} grows most: from {then} to {now}.")
    return lines


def explain(seen: Observation, metric: str) -> Explanation:
    if (sweep := seen.sweep) is None:
        why = _EXPLANATIONS[metric](seen, metric) if metric in _EXPLANATIONS else Explanation()
        return with_cache_fault(why, seen, metric)
    of = EXPONENTS.get(metric, metric)
    listing = ", ".join(f"{show(of, each.metrics[of])} at {each.size}" for each in sweep.ran(of))
    if metric in EXPONENTS:
        *_, small, large = sweep.ran()
        return Explanation([f"{of} is {listing}.", *_steepest(small, large, of)])
    worst = sweep.worst(metric)
    if worst is None or worst.seen is None:
        return Explanation()
    end = "Lowest" if METRICS[metric].more_is_better else "Highest"
    why, by_size = explain(worst.seen, metric), f"{end} at size {worst.size}. By size: {listing}."
    return replace(why, causes=[by_size, *why.causes], culprit="")
