"""`--torchperf-update`: records the tests that passed, in the one process that writes."""

from __future__ import annotations

import json
import os
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import pytest

from ...._checks.references.saved_time import time_rule
from ...._model.codec import decode, encode
from ...._model.results import NOW_WAIVED, WAIVED
from ...._model.settings import Layer, Settings
from ...._probes.system import collector
from ...._reports.text import for_terminal
from ...._session import roles
from ...._session.configuration import is_marked, opted_in, runs_nothing
from ...._session.gate import GATE
from ..accepting.merged import merged_since
from ..places import against, place_of, relative
from .account import UpdateSummary
from .collected import CollectedTest, Survey
from .update import Update

_SURVEY = "torchperf_survey"


def _arguments(config: pytest.Config) -> Iterator[tuple[str, str]]:
    """What was asked for under the root directory: a path, and the id that follows it."""
    for argument in config.args:
        name, _, test = argument.partition("::")
        path = Path(os.path.abspath(config.invocation_params.dir / name))
        if config.rootpath.is_relative_to(path):
            yield ".", test
        elif os.path.exists(path) and (source := relative(path, config.rootpath)):
            yield source, test


def _subject(item: pytest.Item, place: tuple[str, str], named: bool) -> CollectedTest:
    settings = item.config.stash[GATE].settings(item)
    names = {name or "" for layer in settings.layers for m, name in layer.limits if m == "time"}
    tolerances = (Layer(tolerances=layer.tolerances, own=layer.own) for layer in settings.layers)
    rule = time_rule("", Settings(tuple(tolerances)))
    saved_time, own = (rule.tolerance, rule.own) if rule else (None, False)
    timed = {name: not settings.is_off("time", name) for name in names}
    return CollectedTest(*place, named, not opted_in(item), saved_time, own, timed)


def _of_slowdowns(update: Update) -> Update:
    """Leaves every test alone that needs no waiver."""
    passed = {
        node_id: update.passed[node_id]
        for node_id, results in update.results.items()
        if any(found.code in (WAIVED, NOW_WAIVED) for each in results for found in each.findings)
    }
    return replace(update, survey=Survey(update.survey.subjects), passed=passed, only_waives=True)


class Updater:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._survey = Survey()
        self._account: UpdateSummary | None = None

    # Innermost, to see each collector's children before another plugin filters them.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.passed and (place := place_of(collector)):
            source, parent = place
            ids = [f"{parent}::{child.name}" if parent else child.name for child in report.result]
            self._survey.children.setdefault(source, {}).setdefault(parent, []).extend(ids)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        arguments = set(_arguments(self._config))
        # --last-failed reports the files that it passes over as empty.
        partial = self._config.getoption("lf", False)
        scope = () if partial else tuple(sorted(path for path, test in arguments if not test))
        survey = self._survey = Survey(children=self._survey.children, scope=scope)
        for item in session.items:
            place = place_of(item)
            if place and self._config.stash[GATE].measures(item):
                named = place in arguments or (place[0], place[1].partition("[")[0]) in arguments
                survey.subjects[item.nodeid] = _subject(item, place, named)
            elif place and not is_marked(item) and survey.covers(place[0]):
                survey.unmeasured.setdefault(place[0], []).append(place[1])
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
        results = config.stash[GATE].results
        passed, others = {}, {}
        for node_id, payload in results.payloads.items():
            outcome = results.tests[node_id].outcome
            if payload.body_passed and not payload.gate_failed and outcome.endswith("passed"):
                passed[node_id] = payload.snapshots
            else:
                others[node_id] = outcome
        findings = {node_id: results.payloads[node_id].measurements for node_id in passed}
        merged, ref = cache(partial(merged_since, config.rootpath)), against(config)
        update = Update(config.rootpath, self._survey, passed, others, findings, ref or "")
        if ref and not config.getoption("torchperf_update"):
            update = _of_slowdowns(update)
        update = replace(update, is_merged=lambda each: each.id in merged(each.ref))
        with collector.paused():
            self._account = update.apply()
        harmless = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        if self._account.errors and session.exitstatus in harmless:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._account is not None:
            for line in self._account.lines():
                terminalreporter.write_line(for_terminal(line))
            for error in self._account.errors:
                terminalreporter.write_line(for_terminal(f"torchperf: {error}"), red=True)
