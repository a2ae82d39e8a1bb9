"""What a feature may add to the measuring of each test."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .._model.pacing import Pacer
    from .._model.record import Record
    from .._model.settings import Settings


@dataclass(frozen=True)
class Measured:
    """A test whose body has ended."""

    item: pytest.Item
    settings: Settings
    records: list[Record]
    #: False if the body raised or skipped. Its own outcome then stands.
    body_passed: bool


class Extension:
    """Added to `Gate.extensions`; each method is called in the order of that list."""

    def pacer(self, item: pytest.Item) -> Pacer | None:
        """The pacer for this test. The first one offered is used."""
        return None

    def time_limit(self, item: pytest.Item, settings: Settings, record: Record) -> float | None:
        """A time past which `forward` measures again. The record has its counts and environment."""
        return None

    def review(self, measured: Measured) -> None:
        """Add findings to the records, after the limits have been judged."""
