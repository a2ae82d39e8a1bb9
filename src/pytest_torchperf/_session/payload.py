"""What one measured test sends with its report."""

from __future__ import annotations

from dataclasses import dataclass, field

from .._model.evidence import Environment
from .._model.observation import Observation
from .._model.results import MeasurementResult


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
