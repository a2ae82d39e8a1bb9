"""torch.distributed: recognizes a rank from its environment. The rest is imported on first use."""

from __future__ import annotations

import os
from collections.abc import Generator

import pytest

from ..._session import roles
from ..._session.gate import GATE

#: Set by the process that speaks for a rank, so that a pytest run which its tests start does not.
_TAKEN = "PYTEST_TORCHPERF_RANK"
_TEAM = "torchperf-team"


class Rank:
    """Registers the `Team` at the first measured test."""

    def __init__(self, rank: int, size: int, *, child: bool) -> None:
        self._rank, self._size, self._child = rank, size, child

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """An isolated test is set up in a child, which takes its place from this process."""
        config = item.config
        if not config.pluginmanager.has_plugin(_TEAM) and config.stash[GATE].measures(item):
            from .exchange import Team

            team = Team(self._rank, self._size, child=self._child)
            config.pluginmanager.register(team, _TEAM)
            config.add_cleanup(team.leave)
        return (yield)


def register(config: pytest.Config) -> None:
    try:
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    except (KeyError, ValueError):
        return
    if size < 2 or not 0 <= rank < size or hasattr(config, "workerinput"):
        return
    child = config.stash.get(roles.FOLLOWER, False)
    launch = "/".join(os.environ.get(key, "") for key in ("MASTER_ADDR", "MASTER_PORT", "RANK"))
    if not child and os.environ.get(_TAKEN) == launch:
        return
    if "TORCHELASTIC_RUN_ID" in os.environ:
        if config.getoption("torchperf_against"):
            raise pytest.UsageError(
                "torchperf: --torchperf-against cannot run under torchrun, since its pauses would "
                "stall the other ranks. Compare with a baseline: --torchperf-update records one."
            )
        if config.getoption("torchperf_profile"):
            raise pytest.UsageError(
                "torchperf: --torchperf-profile cannot run under torchrun, since it runs each test "
                "again in one process. Use torch.profiler inside the test."
            )
        config.stash[roles.FOLLOWER] = child or rank > 0
    patch = pytest.MonkeyPatch()
    patch.setenv(_TAKEN, launch)
    config.add_cleanup(patch.undo)
    config.pluginmanager.register(Rank(rank, size, child=child), "torchperf-rank")
