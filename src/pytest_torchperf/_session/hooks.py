"""Where a feature takes part in measuring a test. These hooks are private to the plugin."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

import pytest

if TYPE_CHECKING:
    from collections.abc import Callable

    from .._model.observation import Observation
    from .._model.pacing import Pacer
    from .._model.results import Judged
    from .._model.settings import Settings


class Reference(Protocol):
    """What a test is compared with: its baseline, or a git ref."""

    def counts_one_offs(self) -> bool:
        """Whether it has a use for the counts of what runs once in this process."""

    def stored(self, name: str) -> list[Observation]:
        """What the measurement `name` may be compared with, as far as that is known beforehand."""

    def time_limit(self, observe: Callable[[], Observation]) -> float | None:
        """A time past which `forward` measures again."""

    def compare(self, judged: list[Judged], *, strict: bool) -> list[Judged]:
        """The same measurements, with the comparison's findings added."""


@pytest.hookspec(firstresult=True)
def pytest_torchperf_pacer(item: pytest.Item) -> Pacer | None:
    """How this test shares the machine."""


@pytest.hookspec(firstresult=True)
def pytest_torchperf_join(judged: list[Judged], body_passed: bool) -> list[Judged] | None:
    """The measurements of all the processes that ran this test together."""


@pytest.hookspec(firstresult=True)
def pytest_torchperf_reference(item: pytest.Item, settings: Settings) -> Reference | None:
    """What this test is compared with."""
