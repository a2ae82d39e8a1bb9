"""`--torchperf-update`: records the tests that passed, in the one process that writes."""

from __future__ import annotations

import json
from typing import Any

import pytest

from ..._model.codec import decode, encode
from ..._reports.text import for_terminal
from ..._session import roles
from ..._session.configuration import runs_nothing
from ..._session.results import RESULTS
from .collected import Survey
from .collecting import Surveyor
from .update import Update, UpdateSummary

_SURVEY = "torchperf_survey"


class Updater:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._surveyor = Surveyor(config)
        self._survey = Survey()
        self._account: UpdateSummary | None = None
        config.pluginmanager.register(self._surveyor, "torchperf-surveyor")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        self._survey = self._surveyor.survey(session.items)
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[_SURVEY] = json.dumps(encode(self._survey))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """xdist's controller collects nothing, and its workers all collect the same."""
        text = getattr(node, "workeroutput", {}).get(_SURVEY)
        if text is not None:
            self._survey = decode(Survey, json.loads(text))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = self._config
        off = config.getoption("torchperf_mode") == "off"
        if off or runs_nothing(config) or not roles.writes(config):
            return
        results = config.stash[RESULTS]
        passed, others = {}, {}
        for node_id, payload in results.payloads.items():
            outcome = results.tests[node_id].outcome
            if payload.body_passed and not payload.gate_failed and outcome.endswith("passed"):
                passed[node_id] = payload.snapshots
            else:
                others[node_id] = outcome
        self._account = Update(config.rootpath, self._survey, passed, others).apply()
        harmless = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        if self._account.errors and session.exitstatus in harmless:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._account is not None:
            for line in self._account.lines():
                terminalreporter.write_line(for_terminal(line))
            for error in self._account.errors:
                terminalreporter.write_line(for_terminal(f"torchperf: {error}"), red=True)
