"""pytest-xdist: workers take turns at timing, and the controller accounts for those that crash."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Generator
from dataclasses import replace
from typing import TYPE_CHECKING

import pytest

from ..._session.gate import GATE
from ..._session.results import RESULTS

if TYPE_CHECKING:
    from .machine_lock import MachineLock

#: After this long a section runs without its turn, so one hung test cannot stop the others.
_PATIENCE_S = 120.0
#: Waiting counts against pytest-timeout's limit, so it may take only this share of it.
_SHARE_OF_TIMEOUT = 0.1
#: On a worker's first report: the line of each measured test, which the controller never collects.
_MEASURED = "torchperf_measured"


def _patience(item: pytest.Item) -> float:
    mark, config = item.get_closest_marker("timeout"), item.config
    given = [*mark.args[:1], mark.kwargs.get("timeout")] if mark else []
    given += [config.getoption("timeout", None), os.environ.get("PYTEST_TIMEOUT")]
    with contextlib.suppress(ValueError):  # without pytest-timeout there is no such setting
        given.append(config.getini("timeout"))
    with contextlib.suppress(TypeError, ValueError):
        timeout = float(next((each for each in given if each not in (None, "")), None) or 0)
        if timeout > 0:
            return min(_PATIENCE_S, timeout * _SHARE_OF_TIMEOUT)
    return _PATIENCE_S


class Worker:
    def __init__(self, config: pytest.Config, *, crowded: bool) -> None:
        self._config, self.crowded = config, crowded
        self._turns: MachineLock | None = None
        self._introduced = False

    def pytest_torchperf_pacer(self, item: pytest.Item) -> MachineLock:
        from .machine_lock import MachineLock

        self._turns = self._turns or MachineLock(crowded=self.crowded)
        self._turns.patience_s = _patience(item)
        return self._turns

    def pytest_runtest_logfinish(self) -> None:
        if self._turns is not None:
            self._turns.release()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not self._introduced:
            self._introduced = True
            measured = filter(self._config.stash[GATE].measures, item.session.items)
            if lines := {each.nodeid: (each.location[1] or 0) + 1 for each in measured}:
                setattr(report, _MEASURED, json.dumps(lines))
        return report


class Controller:
    """A crashed worker reports nothing, so its test would be missing from the results."""

    def __init__(self, config: pytest.Config) -> None:
        self._results = config.stash[RESULTS]
        self._lines: dict[str, int] = {}
        self._crashed: set[str] = set()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._lines:
            self._lines = json.loads(getattr(report, _MEASURED, "{}"))
        if report.failed and report.when not in ("setup", "call", "teardown"):
            self._crashed.add(report.nodeid)
        elif report.when == "setup":  # a plugin has scheduled it again
            self._crashed.discard(report.nodeid)
        for test_id in [each for each in self._crashed if each in self._lines]:
            from ..._model.results import TestResult
            from ..._session.payload import Payload

            self._crashed.remove(test_id)
            payload = self._results.payloads.get(test_id, Payload([]))
            self._results.payloads[test_id] = replace(payload, body_passed=False)
            self._results.tests[test_id] = TestResult(
                test_id,
                "failed",
                payload.measurements,
                test_id.split("::")[0],
                self._lines[test_id],
            )


def register(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        others = config.workerinput.get("workercount", 1) > 1
        worker = Worker(config, crowded=others)
        config.pluginmanager.register(worker, "torchperf-worker")
    elif config.getoption("tx", None):
        config.pluginmanager.register(Controller(config), "torchperf-controller")
