"""Finds the modules, operators and lines behind a difference in a count."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields

from ..._model.details import Change, Scope
from ..._model.evidence import Cost, Work
from ..._model.footprint import KINDS
from ..._model.observation import Observation
from ..._model.source import code_of
from ..._model.topics import about
from ..._model.units import count, show
from ..python_calls import risen_calls
from ..serving.tokens import cache_lines
from . import source_lines
from .checkpoint_parts import INDEX, SLIGHT, gained
from .switches import rethreaded, switched

COSTS = tuple(member.name for member in fields(Cost))
#: `blocks.*` is the sum of the modules under `blocks` that have no row of their own.
REST = "*"

_ROWS = 5
#: The metrics that tell more of one kind of `total_memory`.
_PARTS = {"weights": "model_memory", "activations": "peak_memory"}
#: A parent is named instead of its parts unless this few of them hold this much of its change.
_FEW, _MOST = 3, 0.8
#: These run no model. Their grad mode only tells which initializers made most of the operators.
_OF_WEIGHTS = ("construct", "load", "save")
_DROPOUT = re.compile(r"bernoulli|dropout")
_LINE_NUMBER = re.compile(r":\d+$")

#: Before and after, by name.
_Pairs = dict[str, tuple[float, float]]


def without_line(place: str) -> str:
    """A source line by its file and code alone, which survive edits around it."""
    file, colon, text = place.partition(": ")
    return _LINE_NUMBER.sub("", file) + colon + code_of(text)


def syncs_by_text(work: Work) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(int)
    for place, reads in work.syncs.items():
        totals[without_line(place)] += reads
    return dict(totals)


def row_of(name: str, rows: Mapping[str, Cost]) -> str:
    """The row of a folded table that holds this module: its own, or the nearest rest."""
    parts = name.split(".")
    rests = (".".join([*parts[:depth], REST]) for depth in reversed(range(len(parts))))
    return name if name in rows else next((rest for rest in rests if rest in rows), name)


def _pairs(metric: str, before: Mapping[str, Cost], after: Mapping[str, Cost]) -> _Pairs:
    now: dict[str, float] = defaultdict(int)
    for name, cost in after.items():
        now[row_of(name, before)] += getattr(cost, metric)
    names = sorted({*before, *now})
    return {name: (getattr(before.get(name, Cost()), metric), now[name]) for name in names}


def _moved(pairs: _Pairs) -> float:
    return sum(abs(new - old) for old, new in pairs.values())


def _branches(pairs: _Pairs, depth: int) -> dict[str, _Pairs]:
    branches: dict[str, _Pairs] = defaultdict(dict)
    for name, pair in pairs.items():
        branches[".".join(name.split(".")[:depth])][name] = pair
    return branches


def _roll_up(path: str, pairs: _Pairs, depth: int) -> Iterator[tuple[str, _Pairs]]:
    """The modules under `path` that changed, or `path` itself if the change is spread out."""
    changed = [name for name, (old, new) in pairs.items() if old != new]
    if len(changed) <= 1:
        yield from ((name, {name: pairs[name]}) for name in changed)
        return
    branches = _branches(pairs, depth + 1)
    largest = sorted(map(_moved, branches.values()), reverse=True)[:_FEW]
    # With three like blocks, "all of them" says more than three lines do.
    even = len(largest) == _FEW and largest[-1] >= _MOST * largest[0]
    added_or_removed = len(branches) > 1 and not all(map(any, zip(*pairs.values(), strict=True)))
    if even or added_or_removed or sum(largest) < _MOST * _moved(pairs):
        yield path, pairs
        return
    for name, branch in branches.items():
        yield from _roll_up(name, branch, depth + 1)


def _ranked(metric: str, scope: Scope, groups: dict[str, _Pairs], direction: float) -> list[Change]:
    sums = {name: map(sum, zip(*pairs.values(), strict=True)) for name, pairs in groups.items()}
    changes = [Change(metric, scope, name, old, new) for name, (old, new) in sums.items()]
    changes.sort(key=lambda change: (change.before - change.after) * direction)
    floor = SLIGHT * max((abs(change.after - change.before) for change in changes), default=0)
    ranked = [change for change in changes if abs(change.after - change.before) > floor]
    against = [change for change in ranked if (change.after - change.before) * direction < 0]
    # The largest move the other way shows what was replaced or renamed.
    return ranked[: len(ranked) - len(against)][:_ROWS] + against[-1:]


def _within(change: Change, pairs: _Pairs, before: Work, after: Work) -> str:
    """Where to look inside a row that stands for many modules."""
    if change.name.endswith(REST):
        held = (name for name in after.modules if row_of(name, before.modules) == change.name)
        inside = {name: getattr(after.modules[name], change.metric) for name in held}
        top = max(inside, key=inside.__getitem__, default=None)
        return f", largest now {top} at {show(change.metric, inside[top])}" if top else ""
    changed = {name: abs(new - old) for name, (old, new) in pairs.items() if old != new}
    if len(changed) <= 1:
        return ""
    alike: dict[str, float] = defaultdict(int)
    for name, moved in changed.items():
        alike[change.name + INDEX.sub("N", name.removeprefix(change.name))] += moved
    top = max(alike, key=alike.__getitem__)
    most = f", most in {top}" if alike[top] > _moved(pairs) / 2 else ""
    return f", over {len(changed)} modules{most}"


def _line(change: Change, remark: str = "") -> str:
    metric, moved = change.metric, change.after - change.before
    label = f"{change.scope} {change.label}" if change.name else "outside any module"
    both = f"{show(metric, change.before)} -> {show(metric, change.after)}"
    text = f"{label}: {'+' if moved > 0 else '-'}{show(metric, abs(moved))} ({both}){remark}"
    return about("module" if change.scope == "module" else "operator", text, change.name or label)


def risen_reads(before: Work, after: Work) -> dict[str, tuple[float, float]]:
    """Reads then and now, by today's line, for the lines that gained most."""
    old, new = syncs_by_text(before), syncs_by_text(after)
    rises = Counter({text: reads - old.get(text, 0) for text, reads in new.items()})
    places = {without_line(place): place for place in reversed(after.syncs)}
    risen = (text for text, rise in rises.most_common(_ROWS) if rise > 0)
    return {places[text]: (old.get(text, 0), new[text]) for text in risen}


def _kinds(old: Work, new: Work, direction: float) -> list[Change]:
    pairs: dict[str, _Pairs] = {k: {k: (old.memory.get(k, 0), new.memory.get(k, 0))} for k in KINDS}
    return _ranked("total_memory", "module", pairs, direction)


def _parts(before: Observation, after: Observation, direction: float) -> list[str]:
    """The metrics that tell more of the kinds of memory that moved that way."""
    kinds = _kinds(before.work or Work(), after.work or Work(), direction)
    told = (
        _PARTS.get(each.name, "") for each in kinds if (each.after > each.before) == (direction > 0)
    )
    both = (part for part in told if part in before.metrics and part in after.metrics)
    return [part for part in both if (after.metrics[part] - before.metrics[part]) * direction > 0]


def blame(metric: str, before: Observation, after: Observation) -> tuple[list[str], list[Change]]:
    """What accounts for the difference in one metric, largest first: as text and as data."""
    old, new, direction = before.work, after.work, after.metrics[metric] - before.metrics[metric]
    if metric == "python_calls":
        why, changes = risen_calls(before, after)
        return why.lines, changes
    if metric == "checkpoint_size" and direction > 0:
        return gained(before.checkpoint, after.checkpoint, direction, after.views), []
    if old and new and metric == "syncs":
        risen = risen_reads(old, new)
        said = {at: f"{at} ({count(a)} -> {count(b)})" for at, (a, b) in risen.items()}
        return [about("line", text, Work.place_of(at)) for at, text in said.items()], []
    if old and new and metric == "total_memory":
        kinds = _kinds(old, new, direction)
        lines = [about("own", _line(each).removeprefix("module "), each.name) for each in kinds]
        parts = _parts(before, after, direction)
        return lines + [line for part in parts for line in blame(part, before, after)[0]], []
    if old is None or new is None or metric not in COSTS:
        return [], []
    groups = {
        name: pairs
        for path, branch in _branches(_pairs(metric, old.modules, new.modules), 1).items()
        for name, pairs in _roll_up(path, branch, 1)
    }
    in_modules = any({*old.modules, *new.modules})  # and not in a plain function
    modules = _ranked(metric, "module", groups, direction) if in_modules else []
    calls = _pairs(metric, old.operators, new.operators)
    operators = _ranked(metric, "operator", {op: {op: calls[op]} for op in calls}, direction)
    lines = [_line(c.within(new), _within(c, groups[c.name], old, new)) for c in modules]
    if metric == "peak_memory" and len({change.after > change.before for change in modules}) > 1:
        lines.insert(0, about("aside", "The peak has moved. Held at it, then and now:"))
    grown = source_lines.grown(metric, old, new) if direction > 0 else []
    lines = [*source_lines.described(metric, grown, "+"), *lines, *map(_line, operators)]
    return lines, [*modules, *operators]


def blamed_places(metric: str, before: Observation, after: Observation) -> list[str]:
    """The source lines that `blame` names for a rise."""
    old, new = before.work, after.work
    if old is None or new is None:
        return []
    if metric == "syncs":
        return [*map(Work.place_of, risen_reads(old, new))]
    parts = _parts(before, after, 1) if metric == "total_memory" else [metric]
    return source_lines.places([each for m in parts for each in source_lines.grown(m, old, new)])


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _ROWS} more" if len(names) > _ROWS else ""
    return (", ".join(names[:_ROWS]) or "none") + more


def _only_in(work: Work, other: Work) -> list[str]:
    only = {name: cost for name, cost in work.operators.items() if name not in other.operators}
    return sorted(only, key=lambda name: (-only[name].flops, -only[name].allocated, name))


def _of_whole_work(old: Work, new: Work, kind: str) -> tuple[list[str], list[str]]:
    """Changes that most likely explain a rise, and those that only came with it."""
    likely = []
    runs_model = kind not in _OF_WEIGHTS
    if runs_model and old.grad_mode and new.grad_mode and old.grad_mode != new.grad_mode:
        likely.append(f"Grad mode changed: {old.grad_mode} -> {new.grad_mode}.")
    if new.lengthening.count("+") > old.lengthening.count("+"):
        longer = f"Inputs now grow at each step, as {new.lengthening}"
        likely.append(f"{longer}: a decoder that has lost its cache is given all tokens again.")
    if set(old.dtypes) != set(new.dtypes):
        likely.append(f"Dtypes changed: {_listed(old.dtypes)} -> {_listed(new.dtypes)}.")
    # A kernel has changed if operators that did the arithmetic are gone, and others do more of it.
    then, gone = {name: cost.flops for name, cost in old.operators.items()}, _only_in(old, new)
    grown = sorted(name for name, cost in new.operators.items() if cost.flops > then.get(name, 0))
    if grown and (kernels := [name for name in gone if then[name]]):
        likely.append(f"Kernel changed: {_listed(kernels)} -> {_listed(grown)}.")
        gone = [name for name in gone if name not in kernels]
    others = [about("aside", f"Operators no longer run: {_listed(gone)}.")] if gone else []
    if come := _only_in(new, old):
        if runs_model and (masks := [name for name in come if _DROPOUT.search(name)]):
            likely.append(f"It now draws random masks, as dropout does: {_listed(masks)}.")
        others.append(about("context", f"New operators: {_listed(come)}.", "operators"))
    return [about("switch", line) for line in likely], others


def in_context(lines: list[str], before: Observation, after: Observation) -> list[str]:
    """The lines that explain a rise, amid what else has changed."""
    old, new = before.work, after.work
    likely, others = _of_whole_work(old, new, after.kind) if old and new else ([], [])
    then = {**before.environment.packages, "torch": before.environment.torch}
    now = {**after.environment.packages, "torch": after.environment.torch}
    # Which packages are imported depends on the other tests, so only versions count.
    if changed := sorted(name for name in then.keys() & now.keys() if then[name] != now[name]):
        moved = [f"{name} {then[name]} -> {now[name]}" for name in changed]
        others.append(about("context", f"Versions changed: {_listed(moved)}."))
    likely += cache_lines(after)
    return [*switched(before, after), *likely, *lines, *others, *rethreaded(before, after)]
