"""Switches on `--torchperf-against`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from ..._model.codec import decode
from ..._session.roles import CHILD

if TYPE_CHECKING:
    from .verdicts.outcome import Outcome

OUTCOME = pytest.StashKey["Outcome"]()


def adopt(item: pytest.Item, encoded: object) -> None:
    from .verdicts.outcome import Outcome

    item.stash[OUTCOME] = decode(Outcome, encoded)


class PairedReferences:
    def pytest_torchperf_reference(self, item: pytest.Item) -> Outcome | None:
        return item.stash.get(OUTCOME, None)


def register(config: pytest.Config) -> None:
    name = config.getoption("torchperf_against")
    if name is None or config.getoption("torchperf_mode") == "off":
        return
    config.pluginmanager.register(PairedReferences(), "torchperf-paired-references")
    if CHILD not in config.stash:
        from .comparing import Against

        config.pluginmanager.register(Against(config, name), "torchperf-against")
