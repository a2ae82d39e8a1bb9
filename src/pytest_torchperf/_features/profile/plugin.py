"""Switches on `--torchperf-profile`."""

from __future__ import annotations

import pytest

from ..._session.configuration import timeout_of
from ..._session.gate import GATE, RUN
from ..._session.roles import writes
from . import TOPIC


class Noting:
    """Under xdist, the process that traces has no items."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> None:
        from ..._children.launching import key_of

        # A test may have asked for the fixture by name, as it ran.
        if (gate := item.config.stash[GATE]).measures(item) or RUN in item.stash:
            file, isolated = str(item.path.resolve()), gate.settings(item).isolate
            gate.results.note(TOPIC, [key_of(item), file, isolated, timeout_of(item)])


def register(config: pytest.Config) -> None:
    if not config.getoption("torchperf_profile"):
        return
    config.pluginmanager.register(Noting(), "torchperf-profile-notes")
    if writes(config):
        from .profiling import Profiling

        config.pluginmanager.register(Profiling(config), "torchperf-profiling")
