"""The costs that a team has accepted, as a baseline stores them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Known:
    """A failure of a default rule."""

    #: In its metric's unit.
    size: float
    #: Of a sweep, the sizes that fail.
    failing: tuple[str, ...] = ()


@dataclass(frozen=True)
class Waiver:
    """A rise against a git ref. It holds against any ref whose baselines lack its `id`."""

    id: str
    #: The ref as it was typed, and the metric's value there and with the change.
    ref: str
    before: float
    after: float
    #: The rise that passes, noise included: a share of the ref's value, or else an amount.
    relative: float = 0.0
    absolute: float = 0.0
