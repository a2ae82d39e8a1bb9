"""What is different when the sides run in two environments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...._checks.references.counts import compare_counts
from ...._model.details import Change
from ...._model.observation import Observation
from ...._model.results import OTHER_PYTHON, Finding
from ...._model.settings import Settings
from ...._model.topics import about
from ...._model.traces import OUTSIDE, Trace
from ...._model.units import seconds

_VERSIONS_SHOWN, _OPERATORS_SHOWN = 6, 3
#: An operator is named if it explains this much of the slowdown.
_OPERATOR_SHARE = 0.2


def versions_line(versions: Sequence[str]) -> str:
    if not versions:
        return "The two environments have the same versions."
    more = f" and {len(versions) - _VERSIONS_SHOWN} more" * (len(versions) > _VERSIONS_SHOWN)
    return f"Versions differ: {', '.join(versions[:_VERSIONS_SHOWN])}{more}."


def _scaled(trace: Trace, total_s: float) -> dict[str, float]:
    """Only the shares of a trace hold, since the machine's speed drifts and tracing slows."""
    traced_s = sum(trace.operators.values())
    return {name: total_s * own_s / traced_s for name, own_s in trace.operators.items()}


@dataclass
class Upgrade:
    """One test's evidence."""

    #: As "torch 2.12.0 -> 2.13.0".
    versions: Sequence[str]
    #: By measurement, both sides in the working tree's environment, if the code differs too.
    controls: dict[str, tuple[Observation, Observation]] = field(default_factory=dict)
    #: By measurement, the ref's trace and the working tree's.
    traces: dict[str, tuple[Trace, Trace]] = field(default_factory=dict)

    def causes(
        self, key: tuple[str, str], before_s: float, after_s: float
    ) -> tuple[list[str], list[Change]]:
        """The versions, and the operators that slowed. `key` is the measurement and metric."""
        changes, traces = [], self.traces.get(key[0])
        if key[1] == "time" and traces and all(each.operators for each in traces):
            old, new = map(_scaled, traces, (before_s, after_s))
            changes = [
                Change("time", "operator", each, old.get(each, 0.0), own_s)
                for each, own_s in new.items()
                if own_s - old.get(each, 0.0) >= _OPERATOR_SHARE * (after_s - before_s)
                and each != OUTSIDE
            ]
        changes.sort(key=lambda each: each.before - each.after)
        lines = [about("switch", versions_line(self.versions), "versions")]
        for each in changes[:_OPERATORS_SHOWN]:
            was = f"up from {seconds(each.before)}" if each.before else "and took next to none"
            text = f"`{each.name}` takes {seconds(each.after)}, {was}."
            lines.append(about("operator", text, each.name))
        return lines, changes

    def counts(
        self, name: str, old: Observation, new: Observation, settings: Settings, reference: str
    ) -> tuple[list[Finding], list[Change]]:
        """A count fails only if the ref's code does less in the working tree's environment too."""
        across, changes = compare_counts(
            name,
            replace(old, environment=new.environment),
            new,
            settings,
            reference=reference,
            accept=None,
        )
        failed = {}
        if control := self.controls.get(name):
            own, _ = compare_counts(name, *control, settings, reference=reference, accept=None)
            failed = {each.metric: each for each in own if each.verdict == "fail"}
        return [
            *failed.values(),
            *(self._excused(f) for f in across if f.metric not in failed),
        ], changes

    def _excused(self, found: Finding) -> Finding:
        if found.code == OTHER_PYTHON:
            return replace(found, verdict="note")
        if found.verdict != "fail":
            return found
        headline = f"{found.headline}; no failure, because the versions differ"
        causes = (versions_line(self.versions), *found.causes)
        return replace(found, verdict="note", headline=headline, causes=causes)
