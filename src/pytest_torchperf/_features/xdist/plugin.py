"""pytest-xdist: workers take turns at timing, and the controller accounts for those that crash."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import pytest

from ..._session.configuration import timeout_of
from ..._session.gate import GATE

if TYPE_CHECKING:
    from .machine_lock import MachineLock

#: After this long a section runs without its turn, so one hung test cannot stop the others.
_PATIENCE_S = 120.0
#: Waiting counts against pytest-timeout's limit, so it may take only this share of it.
_SHARE_OF_TIMEOUT = 0.1
#: On a worker's first report: the line of each measured test, which the controller never collects.
_MEASURED = "measured"


def _patience(item: pytest.Item) -> float:
    limit_s = timeout_of(item)
    return min(_PATIENCE_S, limit_s * _SHARE_OF_TIMEOUT) if limit_s else _PATIENCE_S


class Worker:
    def __init__(self, *, crowded: bool) -> None:
        self.crowded = crowded
        self._turns: MachineLock | None = None

    def pytest_torchperf_pacer(self, item: pytest.Item) -> MachineLock:
        from .machine_lock import MachineLock

        self._turns = self._turns or MachineLock(crowded=self.crowded)
        self._turns.patience_s = _patience(item)
        return self._turns

    def pytest_runtest_logfinish(self) -> None:
        if self._turns is not None:
            self._turns.release()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        measured = filter(session.config.stash[GATE].measures, session.items)
        if lines := {each.nodeid: (each.location[1] or 0) + 1 for each in measured}:
            session.config.stash[GATE].results.note(_MEASURED, lines)


class Controller:
    """A crashed worker reports nothing, so its test would be missing from the results."""

    def __init__(self, config: pytest.Config) -> None:
        self._results = config.stash[GATE].results
        self._crashed: set[str] = set()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        lines: dict[str, int] = next(iter(self._results.notes[_MEASURED].values()), {})
        if report.failed and report.when not in ("setup", "call", "teardown"):
            self._crashed.add(report.nodeid)
        elif report.when == "setup":  # a plugin has scheduled it again
            self._crashed.discard(report.nodeid)
        for test_id in [each for each in self._crashed if each in lines]:
            from ..._session.payload import Payload

            self._crashed.remove(test_id)
            payload = replace(self._results.payloads.get(test_id, Payload([])), body_passed=False)
            self._results.add(test_id, "failed", payload, test_id.split("::")[0], lines[test_id])


def register(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        others = config.workerinput.get("workercount", 1) > 1
        config.pluginmanager.register(Worker(crowded=others), "torchperf-worker")
    elif config.getoption("tx", None):
        config.pluginmanager.register(Controller(config), "torchperf-controller")
