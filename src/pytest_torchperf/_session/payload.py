"""What one measured test sends with its report."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from .._model.evidence import Environment
from .._model.observation import Observation
from .._model.results import Finding, MeasurementResult


def _as_read(found: Finding) -> Finding:
    is_plain = not (found.body or found.accept or found.culprit or "\n" in found.headline)
    return found if is_plain else Finding.restored(found.stored())


@dataclass(frozen=True)
class Payload:
    measurements: list[MeasurementResult]
    snapshots: dict[str, Observation] = field(default_factory=dict)
    environment: Environment | None = None
    #: The test's own code ran to its end without an error, whatever the gate then said.
    body_passed: bool = True
    #: The gate failed the test.
    gate_failed: bool = False
    #: No metric could be judged.
    empty: bool = False

    def as_read(self) -> Payload:
        """As another process gets it: findings have another form on the way."""
        measurements = [
            replace(each, findings=list(map(_as_read, each.findings))) for each in self.measurements
        ]
        return replace(self, measurements=measurements)
