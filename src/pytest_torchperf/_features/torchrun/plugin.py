"""torch.distributed: recognizes a rank from its environment. The rest is imported on first use."""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from ..._model.pacing import Pacer
from ..._session import roles
from ..._session.gate import GATE

if TYPE_CHECKING:
    from ..._model.results import Judged
    from .exchange import Team

#: Set by the process that speaks for a rank, so that a pytest run which its tests start does not.
_TAKEN = "PYTEST_TORCHPERF_RANK"


class Rank:
    def __init__(self, config: pytest.Config, rank: int, size: int, *, child: bool) -> None:
        self._gate, self._rank, self._size, self._child = config.stash[GATE], rank, size, child
        self._team: Team | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """An isolated test is set up in a child, which takes its place from this process."""
        if self._team is None and self._gate.measures(item):
            from .exchange import Team

            self._team = Team(self._rank, self._size, child=self._child)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if self._team is not None and self._gate.measures(item):
            self._team.begin(item)
        return (yield)

    def pytest_torchperf_pacer(self) -> Pacer | None:
        return None if self._team is None else self._team.pacer

    def pytest_torchperf_join(self, judged: list[Judged], body_passed: bool) -> list[Judged] | None:
        return None if self._team is None else self._team.join(judged, body_passed)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        yield
        if self._team and self._team.errors and self._gate.settings(item).mode == "gate":
            pytest.fail("\n".join(self._team.errors), pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._team is not None:
            self._team.reported(report, call)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if self._team is not None:
            self._team.finish()

    def leave(self) -> None:
        if self._team is not None:
            self._team.leave()


def _place() -> tuple[int, int] | None:
    try:
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    except (KeyError, ValueError):
        return None
    return (rank, size) if size > 1 and 0 <= rank < size else None


def register(config: pytest.Config) -> None:
    place = _place()
    if place is None or hasattr(config, "workerinput"):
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
        config.stash[roles.FOLLOWER] = child or place[0] > 0
    patch = pytest.MonkeyPatch()
    patch.setenv(_TAKEN, launch)
    rank = Rank(config, *place, child=child)
    config.add_cleanup(patch.undo)
    config.add_cleanup(rank.leave)
    config.pluginmanager.register(rank, "torchperf-rank")
