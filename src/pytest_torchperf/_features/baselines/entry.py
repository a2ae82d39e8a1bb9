"""What is stored for one measurement in one environment."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ..._checks.references.blame import syncs_by_text
from ..._checks.references.comparable import Platform, platform_of
from ..._checks.references.counts import counts_of, tidy
from ..._checks.references.saved_time import SavedTime, to_save
from ..._checks.references.source_lines import marks_of
from ..._model.evidence import Environment, Work
from ..._model.observation import LASTING, Evidence, Observation
from .accepted import Known, Waiver
from .folding import fold, total

#: Of the counting. In 1, autocast was off inside operators that call others. Before 3, one-offs
#: were counted only for a limit, saves were not weighed, and there were fewer counts.
REVISION = 3


@dataclass(frozen=True)
class Origin:
    """Where the counts were taken, as far as they depend on it."""

    device: str
    architecture: str
    torch: str
    backends: tuple[str, ...]
    packages: dict[str, str] = field(default_factory=dict)
    revision: int = 1


@dataclass(frozen=True, kw_only=True)
class Entry(Evidence):
    """Of the evidence, it holds what is `LASTING`."""

    environment: Origin
    counts: dict[str, float]
    times: tuple[SavedTime, ...] = ()
    #: Only --torchperf-all made it a measured test, so a run without that option keeps it.
    unmarked: bool = False
    #: By metric. They hold in every environment, and an entry may have nothing else.
    known: dict[str, Known] = field(default_factory=dict)
    waivers: dict[str, Waiver] = field(default_factory=dict)

    @cached_property
    def snapshot(self) -> Observation:
        origin = self.environment
        environment = Environment(
            origin.torch, "", "", origin.architecture, "", 0, origin.backends, {}, origin.packages
        )
        work = self.work and replace(self.work, devices=tuple(origin.device.split("+")))
        lasting = _lasting(self, work)
        return Observation(self.counts, **lasting, name="", kind="", environment=environment)

    @property
    def has_figures(self) -> bool:
        return bool(self.counts or self.times)

    @property
    def is_old(self) -> bool:
        return self.environment.revision < REVISION

    @cached_property
    def platform(self) -> Platform:
        return platform_of(self.snapshot)._replace(device=self.environment.device)


#: By measurement, an entry for each environment; and that by test.
Measurements = dict[str, list[Entry]]
Tests = dict[str, Measurements]


def where(measurements: Measurements, wanted: Callable[[Entry], object]) -> Measurements:
    left = {name: list(filter(wanted, entries)) for name, entries in measurements.items()}
    return {name: entries for name, entries in left.items() if entries}


def with_figures(measurements: Measurements) -> Measurements:
    return where(measurements, lambda each: each.has_figures)


def pruned(measurements: Measurements) -> Measurements:
    return where(measurements, lambda each: each.has_figures or each.known or each.waivers)


def _lasting(seen: Evidence, work: Work | None) -> dict[str, Any]:
    return {name: getattr(seen, name) for name in LASTING} | {"work": work}


def _stored(work: Work) -> Work:
    return replace(
        work,
        modules=fold(work.modules),
        operators={name: total([cost]) for name, cost in work.operators.items()},
        syncs={text: tidy(reads) for text, reads in syncs_by_text(work).items()},
        inputs=tuple(sorted(work.inputs)),
        dtypes=tuple(sorted(work.dtypes)),
        layers={},
        lines=(),
        marks=marks_of(work),
        devices=(),
        meta_bytes=0,
        autocast=False,
        uncounted=tuple(sorted(work.uncounted)),
    )


def blank_entry(snapshot: Observation, unmarked: bool) -> Entry:
    platform, environment = platform_of(snapshot), snapshot.environment
    software = environment.torch, tuple(sorted(environment.backends)), environment.packages
    origin = Origin(platform.device, platform.architecture, *software, revision=REVISION)
    return Entry(environment=origin, counts={}, unmarked=unmarked)


def entry_of(snapshot: Observation, *, timed: bool = True, unmarked: bool = False) -> Entry | None:
    """None if the measurement has nothing that a later run could be compared with."""
    counts, time = counts_of(snapshot.metrics), to_save(snapshot) if timed else None
    if not counts and time is None:
        return None
    lasting = _lasting(snapshot, snapshot.work and _stored(snapshot.work))
    times = (time,) if time else ()
    return replace(blank_entry(snapshot, unmarked), **lasting, counts=counts, times=times)


def nearest(entries: Iterable[Entry], snapshot: Observation) -> Entry | None:
    """The entry of the snapshot's own environment, or else of the one most like it."""
    here = platform_of(snapshot)

    def distance(entry: Entry) -> tuple[list[bool], int]:
        releases = [platform.torch.partition(".")[2] for platform in (here, entry.platform)]
        gap = int(releases[0]) - int(releases[1]) if all(map(str.isdecimal, releases)) else 0
        return [ours != theirs for ours, theirs in zip(here, entry.platform, strict=True)], abs(gap)

    return min(entries, key=distance, default=None)
