"""Joins the ranks' records of one test: each metric and each verdict is the worst rank's."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from ..._checks.references.blame import COSTS
from ..._model import units
from ..._model.evidence import Cost, Work
from ..._model.metrics import badness
from ..._model.observation import ONE_OFFS, Observation
from ..._model.results import VERDICTS, Finding, Judged, finding

#: A rank is called the slowest when it trails by this share of the time, and by this much at least.
_TRAILING_SHARE, _TRAILING_S = 0.1, 0.001
#: The same for work that ran once, whose one sample is noisy.
_TRAILING_ONCE_S = 0.5
#: Ranks that take turns at being last are noise: one has to trail this many times as far in all.
_DOMINANCE = 3
#: By rank, the nanosecond at which it reached each collective.
_Arrivals = Mapping[int, Mapping[str, int]]


@dataclass(frozen=True)
class Share:
    """What one rank has to say of one test."""

    records: list[Judged] = field(default_factory=list)
    #: By measurement, the nanosecond at which the rank reached each collective.
    arrivals: dict[str, dict[str, int]] = field(default_factory=dict)
    #: Why the test's own code failed there.
    error: str | None = None


def _weight(findings: list[Finding]) -> tuple[int, float]:
    return max(
        (-VERDICTS.index(each.verdict), badness(each.metric, each.value or 0.0))
        for each in findings
    )


def _named(ranks: list[int]) -> str:
    return f"rank{'s' if len(ranks) > 1 else ''} {', '.join(map(str, ranks))}"


def _attributed(said: Finding, speaker: int, found: Mapping[int, list[Finding]]) -> Finding:
    """Names the ranks that it holds for, unless all of them say the same."""
    if said.verdict == "pass" or (len(found) > 1 and all(said in own for own in found.values())):
        return said
    others = {
        rank: {each.verdict for each in own} for rank, own in found.items() if rank != speaker
    }
    alike = [rank for rank, verdicts in others.items() if said.verdict in verdicts]
    clean = [rank for rank, verdicts in others.items() if verdicts == {"pass"}]
    rest = [f"Also on {_named(alike)}."] if alike else []
    rest += [f"Not on {_named(clean)}."] if clean else []
    return replace(said, headline=f"{said.headline} on rank {speaker}").noting(*rest)


def _worst(metric: str, records: Mapping[int, Judged], culprit: int | None) -> list[Finding]:
    """Among ranks with one verdict the `culprit` speaks, though another's figure may be higher."""
    found = {
        rank: own
        for rank, record in records.items()
        if (own := [each for each in record.findings if each.metric == metric])
    }
    weights = {rank: _weight(own) for rank, own in found.items()}
    worst, *others = sorted(
        found, key=lambda rank: (weights[rank][0], rank == culprit, weights[rank][1]), reverse=True
    )
    joined = [_attributed(each, worst, found) for each in found[worst]]
    # Short of a failure, verdicts say different things, so none stands in for another.
    for rank in others:
        told = {"pass", *(each.verdict for each in joined)}
        if "fail" not in told:
            untold = [each for each in found[rank] if each.verdict not in told]
            joined += [_attributed(each, rank, found) for each in untold]
    return joined


def _last_to_arrive(arrivals: _Arrivals) -> tuple[int, float] | None:
    """The rank that the others wait for, and how long they usually do."""
    late: dict[int, list[float]] = {rank: [] for rank in arrivals}
    for key in {key for own in arrivals.values() for key in own}:
        order = sorted((own[key], rank) for rank, own in arrivals.items() if key in own)
        if len(order) > 1:
            late[order[-1][1]].append((order[-1][0] - order[0][0]) / 1e9)
    # Without its longest wait, so that one late start or one hiccup names nobody.
    totals = {rank: sum(sorted(waits)[:-1]) for rank, waits in late.items()}
    last, second = sorted(totals, key=totals.__getitem__, reverse=True)[:2]
    if totals[last] <= _DOMINANCE * totals[second]:
        return None
    # The upper quartile, since after one long wait a step's other collectives are on time.
    return last, statistics.quantiles(late[last], n=4, method="inclusive")[-1]


def _slowest(records: Mapping[int, Judged], arrivals: _Arrivals) -> tuple[int, str] | None:
    seen = {rank: each.seen for rank, each in records.items() if "time" in each.seen.metrics}
    times = {rank: each.metrics["time"] for rank, each in seen.items()}
    if len(times) < 2:
        return None
    slowest, fastest = max(times, key=times.__getitem__), min(times, key=times.__getitem__)
    floor = _TRAILING_ONCE_S if seen[slowest].kind in ONE_OFFS else _TRAILING_S
    margin = max(floor, _TRAILING_SHARE * times[slowest])
    if sum(bool(own) for own in arrivals.values()) > 1:
        rank, wait = _last_to_arrive(arrivals) or (0, 0.0)
        waited = f"rank {rank} is the slowest: the others wait {units.seconds(wait)} for it"
        return (rank, f"{waited} at a collective") if wait > margin else None
    # Even its best call has to be slower, or a noisy neighbour would do to name it.
    timing = seen[slowest].timing
    if (timing.fastest_s if timing else times[slowest]) - times[fastest] <= margin:
        return None
    return slowest, (
        f"rank {slowest} is the slowest: {units.seconds(times[slowest])} "
        f"against {units.seconds(times[fastest])} on rank {fastest}"
    )


def _name_slowest(joined: Judged, slowest: str) -> Judged:
    findings = list(joined.findings)
    for index, each in enumerate(findings):
        if each.metric == "time" and each.verdict != "pass":
            findings[index] = each.noting(f"{slowest[0].upper()}{slowest[1:]}.")
            return replace(joined, findings=tuple(findings))
    time = joined.seen.metrics["time"]
    text = f"time {units.seconds(time)}; {slowest}"
    return joined.adding(finding("time", "note", text, value=time))


def _excused(record: Judged, rank: int, arrivals: _Arrivals) -> Judged:
    """A rank that comes early to a one-off waits in it for the others, through no fault of it."""
    waits = [
        ((theirs[key] - own) / 1e9, other)
        for key, own in arrivals[rank].items()
        for other, theirs in arrivals.items()
        if key in theirs
    ]
    wait, other = max(waits, default=(0.0, rank))
    why = f"It waited {units.seconds(wait)} for rank {other} at a collective, which explains it."
    findings = [
        finding("time", "inconclusive", each.headline, why, value=each.value, limit=each.limit)
        if (each.metric, each.verdict) == ("time", "fail")
        and (each.value or 0) - wait <= (each.limit or 0)
        else each
        for each in record.findings
    ]
    return replace(record, findings=tuple(findings))


def _without_warmup(record: Judged) -> Judged:
    metrics = {name: value for name, value in record.seen.metrics.items() if name != "warmup"}
    findings = tuple(each for each in record.findings if each.metric != "warmup")
    return Judged(replace(record.seen, metrics=metrics), findings, record.details)


def _with_column(table: dict[str, Cost], source: dict[str, Cost], metric: str) -> dict[str, Cost]:
    parts = {name: getattr(source.get(name, Cost()), metric) for name in table | source}
    rows = {name: replace(table.get(name, Cost()), **{metric: n}) for name, n in parts.items()}
    return {name: cost for name, cost in rows.items() if name in table or cost != Cost()}


def _worst_work(ranks: list[Observation]) -> Work | None:
    """The busiest rank's, but with what lies behind each count from the rank that has most."""
    ranks = sorted(ranks, key=lambda seen: [-seen.metrics.get(m, 0) for m in ("flops", "ops")])
    if (work := ranks[0].work) is None:
        return None
    for metric in (*COSTS, "syncs", "total_memory"):
        worst = max(ranks, key=lambda seen: seen.metrics.get(metric, 0))
        if worst is ranks[0] or (own := worst.work) is None:
            continue
        if metric == "syncs":
            work = replace(work, syncs=own.syncs)
        elif metric == "total_memory":
            work = replace(work, memory=own.memory)
        else:
            known = {(line.place, line.library_place) for line in work.lines}
            more = [line for line in own.lines if (line.place, line.library_place) not in known]
            work = replace(
                work,
                modules=_with_column(work.modules, own.modules, metric),
                operators=_with_column(work.operators, own.operators, metric),
                lines=(*work.lines, *more),
            )
    return work


def _join(records: Mapping[int, Judged], arrivals: _Arrivals) -> Judged:
    # torch may keep no record of when collectives began.
    counted = all(each.seen.metrics.get("collectives") for each in records.values())
    if len(records) > 1 and (counted or all(arrivals.values())):
        # Collectives spread a real warm-up to every rank. What only some have was a late start.
        least = min(records, key=lambda rank: records[rank].seen.metrics.get("warmup", math.inf))
        records = {r: each if r == least else _without_warmup(each) for r, each in records.items()}
        if any(each.seen.kind in ONE_OFFS for each in records.values()):
            records = {rank: _excused(each, rank, arrivals) for rank, each in records.items()}
    everyone, slowest = list(records.values()), _slowest(records, arrivals)

    def most(*metrics: str) -> Judged:
        return max(everyone, key=lambda each: [each.seen.metrics.get(m, 0) for m in metrics])

    culprits = {"time": slowest[0]} if slowest else {}
    metrics: dict[str, float] = {}
    for each in everyone:
        for name, value in each.seen.metrics.items():
            metrics[name] = max(value, metrics.get(name, value), key=partial(badness, name))
    judged = dict.fromkeys(found.metric for each in everyone for found in each.findings)
    failures = [sum(found.verdict == "fail" for found in each.findings) for each in everyone]
    shown = everyone[failures.index(max(failures))] if any(failures) else most("time")
    # The first rank's environment, so that a baseline's key does not depend on which was slowest.
    environment, footprint = everyone[0].seen.environment, most("total_memory").seen.footprint
    work = _worst_work([each.seen for each in everyone])
    seen = replace(most("time").seen, metrics=metrics, work=work, environment=environment)
    seen = replace(seen, footprint=footprint)
    findings = [found for name in judged for found in _worst(name, records, culprits.get(name))]
    joined = Judged(seen, tuple(findings), replace(shown.details, footprint=footprint))
    return joined if slowest is None else _name_slowest(joined, slowest[1])


def note_silence(judged: list[Judged], ranks: list[int]) -> list[Judged]:
    text = f"no results came from rank {', '.join(map(str, ranks))}, so the figures cover the rest"
    return [judged[0].adding(finding("time", "note", text)), *judged[1:]]


def join(shares: Mapping[int, Share]) -> list[Judged]:
    """Measurements are matched by name. The result is the same on every rank."""
    by_name: dict[str, dict[int, Judged]] = {}
    for rank in sorted(shares):
        for record in shares[rank].records:
            by_name.setdefault(record.seen.name, {})[rank] = record
    return [
        _join(records, {rank: shares[rank].arrivals.get(name, {}) for rank in records})
        for name, records in by_name.items()
    ]
