"""Failures of default rules that a baseline knows of."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ...._checks.growth.rules import LEAK_BYTES_PER_STEP
from ...._checks.references.comparable import Platform
from ...._checks.references.counts import exceeds
from ...._model.metrics import METRICS, Tolerance
from ...._model.results import GAIN, KNOWN, NOW_KNOWN, REPEATED, Finding, MeasurementResult, finding
from ...._model.settings import Settings
from ...._model.units import show
from ..accepted import Known
from ..entry import Entry

#: By unit, how far a size moves from run to run and from machine to machine. Counts do not.
_NOISE = {
    "B/step": Tolerance(0.5, LEAK_BYTES_PER_STEP),
    "count/step": Tolerance(0.5),
    "share": Tolerance(0.25, 0.01),
    "s": Tolerance(1.0),
    "x": Tolerance(1.0),
}
#: Absent when an earlier test has paid for them.
_PAID_ONCE = ("recompiles", "startup")
#: The verdicts that can be known.
TROUBLES = ("fail", "inconclusive")


def _noise(metric: str) -> Tolerance:
    return _NOISE.get(METRICS[metric].unit, Tolerance())


def _as_known(found: Finding, own: MeasurementResult) -> Known:
    failing = (each.size for each in own.details.sizes if each.error)
    names = tuple("x".join(map(str, size)) for size in failing if found.metric == "failed_sizes")
    value = found.value or 0
    return Known(round(value) if value >= 1000 else float(f"{value:.3g}"), names)


def known_in(entries: Iterable[Entry]) -> dict[str, Known]:
    """The most that any of these environments has accepted."""
    every: dict[str, Known] = {}
    for metric, own in (pair for entry in entries for pair in entry.known.items()):
        other = every.get(metric, own)
        failing = tuple(dict.fromkeys((*other.failing, *own.failing)))
        every[metric] = Known(max(other.size, own.size), failing)
    return every


def alike(entries: Iterable[Entry], here: Platform) -> list[Entry]:
    """A fault that does not show here may still show on another device or architecture."""
    kind = here.device, here.architecture
    return [each for each in entries if (each.platform.device, each.platform.architecture) == kind]


def _how_worse(metric: str, now: Known, then: Known) -> str:
    if new := [size for size in now.failing if size not in then.failing]:
        return f"the baseline does not know of {', '.join(new)}"
    if exceeds(now.size, then.size, _noise(metric)):
        return f"clearly worse than the known {show(metric, then.size)}"
    return ""


def judged(
    found: Finding,
    own: MeasurementResult,
    known: Mapping[str, Known],
    settings: Settings,
    command: str | None,
    *,
    offer: bool,
) -> Finding:
    """Without a `command` that would accept it, this run does. A new one names it on `offer`."""
    if found.verdict not in TROUBLES or found.value is None:
        return found
    if found.metric not in METRICS or settings.limit(found.metric, own.name) is not None:
        return found
    then = known.get(found.metric)
    worse = then and _how_worse(found.metric, _as_known(found, own), then)

    def noted(code: str, words: str) -> Finding:
        return replace(found, verdict="note", code=code, headline=f"{found.headline}; {words}")

    if then and not worse:
        return noted(KNOWN, f"known at {show(found.metric, then.size)}")
    if found.verdict != "fail":
        return found
    if command is None:
        return noted(NOW_KNOWN, "accepted as known")
    if found.metric == "denormal_slowdown" and "denormals" in known:
        return noted("", "they are known, and their cost depends on the processor")
    if worse:
        found = replace(found, headline=f"{found.headline}; {worse}")
    return found.noting(f"To accept it as known: {command}") if worse or offer else found


def revised(
    known: Mapping[str, Known], own: MeasurementResult, accepted: set[str]
) -> dict[str, Known]:
    """What is known after an update. `accepted`: the metrics that this run accepts in the test.

    Only accepting raises a size, so a fault cannot creep up from one update to the next.
    """
    after = {}
    for metric, then in known.items():
        findings = [each for each in own.findings if each.metric == metric]
        there = next((each for each in findings if each.code in (KNOWN, REPEATED)), None)
        if there is not None:
            now = _as_known(there, own)
            after[metric] = now if exceeds(then.size, now.size, _noise(metric)) else then
        elif _may_remain(metric, then, findings, own.metrics.get(metric)):
            after[metric] = then
    for each in own.findings:
        # Which measurement reports a fault that several see can change from run to run.
        if each.code in (NOW_KNOWN, REPEATED) and each.metric in accepted:
            after[each.metric] = _as_known(each, own)
    return after


def _may_remain(metric: str, then: Known, findings: list[Finding], value: float | None) -> bool:
    if metric not in METRICS or any(each.verdict in TROUBLES for each in findings):
        return True
    if value is None:
        return metric in _PAID_ONCE
    # A time or a small leak crosses its limit by luck, so one pass is no cure.
    unit, passed = METRICS[metric].unit, any(each.verdict == "pass" for each in findings)
    hovers = unit == "s" or (unit == "B/step" and value > LEAK_BYTES_PER_STEP / 2)
    return passed and hovers and not exceeds(then.size, value, _noise(metric))


def cures(known: Mapping[str, Known], own: MeasurementResult) -> Iterator[Finding]:
    """A note for each that an update would drop."""
    left = revised(known, own, set())
    for metric in (each for each in known if each not in left):
        text = f"{metric}, known at {show(metric, known[metric].size)}, is gone"
        yield finding(metric, "note", text, code=GAIN)
