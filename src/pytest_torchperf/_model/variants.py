"""The two variants of a `compare`, and the parts in which they differ."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from .evidence import Timing, Work

OUTSIDE = "(outside modules)"
#: A part is named from this share of all the differences, or of a variant's time.
_NOTABLE = 0.1
_INDEX = re.compile(r"\.\d+(?=\.)")

#: Metric, scope and name; then the reference's figure, and the candidate's.
Difference = tuple[str, Literal["module", "operator"], str, float, float]


def _folded(parts: Iterable[tuple[str, float]]) -> dict[str, float]:
    """A change to every block of a model shows only in their sum, as `blocks.*.mlp`."""
    sums: dict[str, float] = defaultdict(float)
    for name, part in parts:
        sums[_INDEX.sub(".*", name)] += part
    return dict(sums)


@dataclass(frozen=True)
class Variant:
    #: Its measurement's name, and its median over the rounds.
    name: str
    time_s: float = 0.0
    timing: Timing | None = None
    module_times: dict[str, float] = field(default_factory=dict)
    work: Work = field(default_factory=Work)

    @property
    def memory(self) -> dict[str, int]:
        return self.work.memory

    @property
    def seconds(self) -> dict[str, float]:
        """The parts of `time_s`. Modules are timed in other calls, which run a little slower."""
        inside_s = sum(self.module_times.values())
        scale = min(1.0, self.time_s / inside_s) if inside_s else 0.0
        parts = _folded((name, own_s * scale) for name, own_s in self.module_times.items())
        outside_s = self.time_s - inside_s
        return parts | ({OUTSIDE: outside_s} if outside_s > _NOTABLE * self.time_s else {})

    @property
    def weights(self) -> dict[str, float]:
        return _folded((name, cost.model_memory) for name, cost in self.work.modules.items())


@dataclass(frozen=True)
class Compared:
    reference: Variant
    candidate: Variant
    #: Of `speedup`, unless the rounds were too few.
    interval: tuple[float, float] | None = None
    rounds: int = 0
    #: Their times hold waits for a processor.
    busy: bool = False


def _differing(old: Mapping[str, float], new: Mapping[str, float]) -> list[str]:
    """The parts that differ most, the largest difference first."""
    gaps = {name: abs(new.get(name, 0) - old.get(name, 0)) for name in {**old, **new} if name}
    least = _NOTABLE * max(gaps.values(), default=0)
    return sorted((name for name in gaps if gaps[name] > least), key=lambda name: -gaps[name])


def _alike(old: Mapping[str, float], new: Mapping[str, float]) -> bool:
    """Parts of other models have other names, and those of a compiled one are not seen."""
    shared = old.keys() & new.keys() | {OUTSIDE}
    return all(
        2 * sum(own.get(name, 0) for name in shared) > sum(own.values()) for own in (old, new)
    )


def differences(compared: Compared) -> Iterator[Difference]:
    old, new = compared.reference, compared.candidate
    by_module = {"model_memory": (old.weights, new.weights)}
    low, high = compared.interval or (1, 1)
    if not (compared.busy or low <= 1 <= high):
        by_module = {"time": (old.seconds, new.seconds), **by_module}
    for metric, (before, after) in by_module.items():
        for name in _differing(before, after) if _alike(before, after) else ():
            yield metric, "module", name, before.get(name, 0), after.get(name, 0)
    for metric in ("ops", "flops"):
        before, after = (
            {name: getattr(cost, metric) for name, cost in each.work.operators.items()}
            for each in (old, new)
        )
        for name in _differing(before, after):
            yield metric, "operator", name, before.get(name, 0), after.get(name, 0)
