"""The findings that only a sweep has: failed sizes, and predictions that do or do not fit."""

from __future__ import annotations

from collections.abc import Sequence

from ..._checks import sizes as checks
from ..._model.record import Record
from ..._model.results import finding
from ..._model.settings import Limit
from ..._model.units import size as in_bytes
from ..._probes.system import capacity
from ..meter import Meter
from .faults import Fault
from .rows import Outcome
from .search import Search

#: Sizes beyond these many are explained, but get no search of their own.
_SEARCHED = 4


def _room(meter: Meter, device: str) -> int | None:
    if device == "cpu":
        return capacity.of_host().free
    return meter.errors.guard("asking for free memory", meter.devices.free, device)


def _rooms(meter: Meter, *outcomes: Outcome) -> dict[str, int]:
    """Free bytes on each device that they use."""
    devices = {device for each in outcomes for device in (*each.peaks, *each.input_bytes)}
    found = {device: _room(meter, device) for device in devices}
    return {device: free for device, free in found.items() if free is not None}


def _largest_for(search: Search, outcome: Outcome, rooms: dict[str, int]) -> list[str]:
    return search.largest(outcome.size, lambda it: all(it.needs(d) <= n for d, n in rooms.items()))


def _explain(meter: Meter, outcome: Outcome, fault: Fault, search: Search | None) -> list[str]:
    """The cure comes before torch's own words: a JUnit message keeps only the first lines."""
    cure = []
    if search is not None and fault.kind == "shape error":
        cure = search.nearest(outcome.size)
    elif search is not None and fault.kind == "out of memory":
        cure = _largest_for(search, outcome, _rooms(meter, *search.good, outcome))
    headline = f"Size {outcome.size}{' (predicted)' * outcome.predicted}: "
    lines = [*cure, fault.line, fault.operator]
    if fault.module and not fault.in_input:
        headline += f"{fault.kind} in {fault.module}"
        lines.insert(len(cure), fault.text)
    else:
        headline += str(fault)
    return [headline, *(f"  {line}" for line in lines if line)]


def judge_faults(meter: Meter, record: Record, outcomes: Sequence[Outcome], search: Search) -> None:
    failed = [(each, each.fault) for each in outcomes if each.fault is not None]
    record.metrics["failed_sizes"] = len(failed)
    record.settled.add("failed_sizes")
    if meter.settings.is_off("failed_sizes", record.name):
        return
    faults = {
        str(outcome.size): _explain(meter, outcome, fault, search if index < _SEARCHED else None)
        for index, (outcome, fault) in enumerate(failed)
    }
    tried = sum(each.doubt is None for each in outcomes)
    limit = meter.settings.limit("failed_sizes", record.name)
    if tried:
        record.findings.append(checks.judge_failed(faults, tried, limit))


def judge_doubts(meter: Meter, record: Record, outcomes: Sequence[Outcome]) -> None:
    by_reason: dict[str, list[str]] = {}
    for outcome in outcomes:
        if outcome.doubt is not None:
            by_reason.setdefault(outcome.doubt, []).append(str(outcome.size))
    for reason, sizes in by_reason.items():
        which = f"size{'s' * (len(sizes) > 1)} {', '.join(sizes)}"
        why = f", because {reason}"
        for metric in ("peak_memory", "failed_sizes"):
            if not meter.settings.is_off(metric, record.name):
                text, why = f"{metric} is not known at {which}{why}", "; see peak_memory"
                record.findings.append(finding(metric, "inconclusive", text))


def _where(outcome: Outcome) -> str:
    peaks = outcome.peaks
    device = f" on {max(peaks, key=peaks.__getitem__)}" if set(peaks) - {"cpu"} else ""
    return f"{'predicted ' * outcome.predicted}at size {outcome.size}{device}"


def _against_limit(record: Record, known: list[Outcome], limit: Limit, search: Search) -> None:
    worst = max(known, key=lambda each: each.metrics["peak_memory"])
    over = [each for each in known if each.metrics["peak_memory"] > limit.value]
    lines = []
    if over:
        listing = (
            f"{in_bytes(each.metrics['peak_memory'])} at {each.size}"
            + " (predicted)" * each.predicted
            for each in known
        )
        lines = [f"By size: {', '.join(listing)}."]
        lines += search.largest(over[0].size, lambda it: it.metrics["peak_memory"] <= limit.value)
        work = worst.record.work if worst.record else worst.counted and worst.counted.work
        for title, table in (
            (("modules", work.modules), ("operators", work.operators)) if work else ()
        ):
            parts = sorted(((c.peak_memory, n) for n, c in table.items() if n), reverse=True)[:3]
            shown = [f"`{name}` {in_bytes(part)}" for part, name in parts if part]
            lines += [f"Largest {title}: {', '.join(shown)}"] if shown else []
    peak = worst.metrics["peak_memory"]
    record.findings.append(checks.judge_peak(_where(worst), peak, limit, lines))


def _against_devices(meter: Meter, record: Record, outcome: Outcome, search: Search) -> None:
    """Never a failure: the machine that predicts is seldom the one that has to hold the size."""
    rooms, peak = _rooms(meter, outcome), outcome.metrics["peak_memory"]
    if not rooms:
        return
    fits = all(outcome.needs(device) <= free for device, free in rooms.items())
    headline = f"peak_memory {in_bytes(peak)} {_where(outcome)}"
    lines = [f"{headline} {'fits' if fits else 'does not fit'} this machine"]
    lines += [
        f"With its input it needs {in_bytes(outcome.needs(device))} on {device}, "
        f"where {in_bytes(free)} are free."
        for device, free in sorted(rooms.items())
    ]
    lines += [] if fits else _largest_for(search, outcome, rooms)
    record.findings.append(finding("peak_memory", "pass" if fits else "note", *lines, value=peak))


def judge_memory(meter: Meter, record: Record, outcomes: Sequence[Outcome], search: Search) -> None:
    record.settled.add("peak_memory")
    known = [each for each in outcomes if each.works and "peak_memory" in each.metrics]
    if not known or meter.settings.is_off("peak_memory", record.name):
        return
    limit = meter.settings.limit("peak_memory", record.name)
    # With a size unknown, a pass would read as "it fits".
    unknown = any(each.doubt for each in outcomes)
    if limit is None:
        for outcome in known:
            if outcome.predicted:
                _against_devices(meter, record, outcome, search)
    elif not unknown or any(each.metrics["peak_memory"] > limit.value for each in known):
        _against_limit(record, known, limit, search)
