"""Sends tests marked `isolate=True` to a process of their own."""

from __future__ import annotations

import pytest

from ..._session.configuration import runs_nothing
from ..._session.gate import GATE
from ..._session.roles import CHILD
from ..against.handover import OUTCOME


def _leaves(item: pytest.Item) -> bool:
    gate = item.config.stash[GATE]
    if not gate.measures(item) or runs_nothing(item.config):
        return False
    # What brought its side of a pair down might take pytest with it.
    paired = item.stash.get(OUTCOME, None)
    return gate.settings(item).isolate or bool(paired and (paired.died or paired.hung))


class Isolator:
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not _leaves(item):
            return None
        from .parent import run_isolated

        run_isolated(item, nextitem)
        return True

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        """The child keeps pytest-timeout's time, so that its start is not counted."""
        return _leaves(item) or None


def register(config: pytest.Config) -> None:
    if CHILD not in config.stash:
        config.pluginmanager.register(Isolator(), "torchperf-isolator")
