"""What differs between two entries of one measurement, and what lies behind it."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from ..._checks.python_calls import risen_calls
from ..._checks.references.blame import blame, risen_reads
from ..._checks.references.checkpoint_parts import INDEX
from ..._checks.references.comparable import Platform, new_inputs
from ..._model.calls import CallRanking, Calls
from ..._model.details import Change
from ..._model.evidence import Work
from ..._model.observation import Observation
from ..._model.units import distance
from ..baselines.entry import Entry, nearest

#: What `total_memory` is told by, since it has no table of modules.
_MEMORY_PARTS = ("model_memory", "peak_memory")
#: A part is named in place of its parent if it holds this share of the change.
_MOST = 0.8


class Move(NamedTuple):
    metric: str
    before: float
    after: float
    #: The module, operator, line or function that accounts for most of it.
    cause: str = ""
    #: What changed besides the code.
    remark: str = ""

    @property
    def size(self) -> float:
        return distance(self.metric, self.before, self.after)


def label(platform: Platform) -> str:
    """The backends are left out: they are long, and seldom all that differs."""
    return f"{platform.device}, {platform.architecture}, torch {platform.torch}"


def predecessor(entries: Iterable[Entry], entry: Entry) -> Entry | None:
    """The entry of the same environment, or else the nearest on the same hardware."""
    hardware = entry.platform[:2]
    return nearest((each for each in entries if each.platform[:2] == hardware), entry.snapshot)


def _largest(changes: Iterable[Change], direction: float) -> str:
    """Modules come before operators, and each is ranked already."""
    for change in changes:
        if change.name and (change.after - change.before) * direction > 0:
            return f"operator {change.name}" if change.scope == "operator" else change.name
    return ""


def _in_each(parent: str, metric: str, less: Work, more: Work) -> str:
    """Of numbered layers that all moved, the part that did: `blocks.N.mlp` for `blocks`."""
    gains: dict[str, float] = defaultdict(float)
    for sign, work in ((-1, less), (1, more)):
        for name, cost in work.modules.items():
            if name.startswith(f"{parent}."):
                parts = INDEX.sub("N", name.removeprefix(f"{parent}.")).split(".")
                for path in itertools.accumulate(parts, "{}.{}".format):
                    gains[path] += sign * getattr(cost, metric)
    most = _MOST * gains.get("N", 0)
    inside = [path for path in gains if path.startswith("N.") and gains[path] >= most > 0]
    return f"{parent}.{max(inside, key=len)}" if inside else parent


def _cause(metric: str, old: Observation, new: Observation) -> str:
    direction = new.metrics[metric] - old.metrics[metric]
    less, more = (old, new) if direction > 0 else (new, old)
    if metric == "syncs":
        return next(iter(risen_reads(less.work, more.work)), "") if less.work and more.work else ""
    if metric == "python_calls":
        ranked = replace(more, call_sites=Calls(more.python_calls or CallRanking()))
        return _largest(risen_calls(less, ranked)[1], 1).partition(" > ")[0]
    if metric == "checkpoint_size":
        return next(iter(blame(metric, less, more)[0]), "")
    if metric == "total_memory":
        parts = [each for each in _MEMORY_PARTS if each in old.metrics and each in new.metrics]
        gains = {each: more.metrics[each] - less.metrics[each] for each in parts}
        part = max(gains, key=gains.__getitem__, default=None)
        return _cause(part, old, new) if part and gains[part] > 0 else ""
    blamed = _largest(blame(metric, old, new)[1], direction)
    return _in_each(blamed, metric, less.work, more.work) if less.work and more.work else blamed


def _remark(old: Entry, new: Entry) -> str:
    pairs = zip(Platform._fields, old.platform, new.platform, strict=True)
    remarks = [f"{name} {then} -> {now}" for name, then, now in pairs if then != now]
    if new_inputs(old.snapshot, new.snapshot):
        remarks.append("other input shapes")
    if old.environment.revision != new.environment.revision:
        remarks.append("counted by another release of torchperf")
    return ", ".join(remarks)


def moves(old: Entry, new: Entry) -> list[Move]:
    """Of the counts that both have."""
    moved = [name for name, value in new.counts.items() if old.counts.get(name, value) != value]
    if not moved:
        return []
    then, now, remark = old.snapshot, new.snapshot, _remark(old, new)
    return [Move(m, old.counts[m], new.counts[m], _cause(m, then, now), remark) for m in moved]
