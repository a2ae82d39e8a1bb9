"""What one measured test sends with its report."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from .._model.evidence import Environment
from .._model.observation import Observation
from .._model.results import Finding, MeasurementResult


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
            replace(each, findings=[Finding.restored(found.stored()) for found in each.findings])
            for each in self.measurements
        ]
        return replace(self, measurements=measurements)
