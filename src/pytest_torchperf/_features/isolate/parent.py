"""Runs one test in a fresh process, and reports it as if it had run here."""

from __future__ import annotations

import builtins
import contextlib
import json
import os
import sys
import tempfile
import warnings
from typing import Any, Literal

import pytest

from ..._children.launching import key_of, launch
from ..._children.messages import Collected, Ended, Exited, Reported, Run, Section, Warned
from ..._children.process import Child, LostError, Patience
from ..._children.scratch import Scratch
from ..._model.codec import encode
from ..._model.pacing import Pacer
from ..._reports.text import for_terminal
from ..._session.configuration import timeout_of
from ..._session.gate import GATE
from ..._session.payload import Payload
from ..._session.results import attach
from ..against.handover import OUTCOME
from .reruns import count_rerun, reruns_left

_Phase = Literal["setup", "call", "teardown"]
#: With pytest-timeout the child ends itself; this much later it is taken to be unable to.
_OVERDUE_S = 60.0


def _options(config: pytest.Config) -> dict[str, object]:
    options: dict[str, object] = {**reruns_left(config)}
    # A place among this run's own temporary folders, which pytest keeps after a failure.
    if factory := getattr(config, "_tmp_path_factory", None):
        options["basetemp"] = tempfile.mkdtemp(prefix="isolated-", dir=factory.getbasetemp())
    return options


def _release_fixtures(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    """Earlier tests left wider fixtures set up for this one, and it falls to it to end them."""
    if state := getattr(item.session, "_setupstate", None):
        state.teardown_exact(nextitem)


class _Visit:
    """Follows the child through one attempt at a test. Reports are logged when it has gone."""

    def __init__(self, item: pytest.Item, counters: dict[str, int]) -> None:
        self._item, self._counters = item, counters
        self._pacer: Pacer = item.config.hook.pytest_torchperf_pacer(item=item) or Pacer()
        self._sections: dict[str, contextlib.ExitStack] = {}
        self._left: str | None = None
        self._phase: _Phase = "setup"
        self.reports: list[pytest.TestReport] = []
        #: A rerunning plugin's counters, if it wants another attempt.
        self.again: dict[str, int] | None = None

    def run(self, scratch: Scratch) -> None:
        config, files = self._item.config, [str(self._item.path.resolve())]
        start = launch(config, scratch.folder(), files, "isolated", os.environ, _options(config))
        limit_s = timeout_of(self._item)
        patience = Patience(limit_s + _OVERDUE_S) if limit_s else Patience()
        with contextlib.closing(Child(start, scratch)) as child:
            try:
                self._follow(child, patience)
                child.tell(Run())
                child.wait()
            except LostError as lost:
                self.fail(f"the isolated process {lost} {self._where()}\n{lost.output}")
            finally:
                for section in self._sections.values():
                    section.close()

    def _follow(self, child: Child, patience: Patience) -> None:
        key, paired = key_of(self._item), self._item.stash.get(OUTCOME, None)
        outcome = json.dumps(encode(paired)) if paired else None
        first = child.hear(patience)
        collected = first if isinstance(first, Collected) else Collected([], {})
        if key not in collected.tests:
            errors = [*collected.errors.values(), "its id differs from one process to the next"]
            return self.fail(f"the isolated process could not collect this test: {errors[0]}")
        child.tell(Run(key, crowded=self._pacer.crowded, outcome=outcome, counters=self._counters))
        while not isinstance(message := child.hear(patience), Ended):
            match message:
                case Section(name, entered=True):
                    stack = self._sections.setdefault(name, contextlib.ExitStack())
                    stack.enter_context(self._pacer.section(name))
                    child.tell(message)
                case Section(name):
                    self._left = name
                    self._sections.pop(name, contextlib.ExitStack()).close()
                    child.tell(message)
                case Reported(text):
                    self._take(json.loads(text))
                case Warned():
                    self._warn(message)
                case Exited(reason, status):
                    child.wait()
                    pytest.exit(reason, status)
        self.again = message.again

    def _take(self, data: dict[str, Any]) -> None:
        config = self._item.config
        data["nodeid"] = self._item.nodeid
        # JSON has no tuples, and pytest insists on them.
        for key in ("longrepr", "location"):
            data[key] = tuple(data[key]) if isinstance(data[key], list) else data[key]
        for key in ("sections", "user_properties"):
            data[key] = [tuple(each) if isinstance(each, list) else each for each in data[key]]
        report = config.hook.pytest_report_from_serializable(config=config, data=data)
        self.reports.append(report)
        if type(report) is pytest.TestReport:  # not a subtest's
            self._phase = "call" if report.when == "setup" and report.passed else "teardown"

    def _warn(self, warned: Warned) -> None:
        kind = getattr(builtins, warned.category, None) or type(warned.category, (Warning,), {})
        message = warnings.WarningMessage(kind(warned.text), kind, warned.file, warned.line)
        where = {"when": "runtest", "nodeid": self._item.nodeid, "location": None}
        hook = self._item.ihook.pytest_warning_recorded
        hook.call_historic(kwargs={"warning_message": message, **where})

    def _where(self) -> str:
        if self._sections:
            return f"in `{next(reversed(self._sections))}`"
        place = {"setup": "in set-up", "call": "in the test's body", "teardown": "in teardown"}
        return place[self._phase] + (f", after `{self._left}`" if self._left else "")

    def _add(self, when: _Phase, failure: str | None = None) -> pytest.TestReport:
        item = self._item
        outcome: Literal["failed", "passed"] = "failed" if failure else "passed"
        keywords: dict[str, Literal[1]] = dict.fromkeys(item.keywords, 1)
        report = pytest.TestReport(item.nodeid, item.location, keywords, outcome, failure, when)
        self.reports.append(report)
        return report

    def fail(self, text: str) -> None:
        """Supply the reports that the child never sent."""
        failure = for_terminal(f"torchperf: {text}".rstrip())
        if self._phase == "teardown":
            self.reports = [report for report in self.reports if report.when != "teardown"]
            self._add("teardown", failure)
            return
        if self._phase == "setup":
            self._add("setup")
        attach(self._add("call", failure), Payload([], body_passed=False))
        self._add("teardown")

    def decline(self, reason: str) -> None:
        """The test has just hung in a pair, and here it would hang the run."""
        if self._item.config.stash[GATE].settings(self._item).mode == "gate":
            return self.fail(reason)
        report = self._add("setup")
        report.outcome = "skipped"
        report.longrepr = (str(self._item.path), (self._item.location[1] or 0) + 1, reason)
        attach(report, Payload([], body_passed=False))
        self._add("teardown")


def _show_output(reports: list[pytest.TestReport]) -> None:
    """For `-s`. The child captured regardless, to keep its own terminal output apart."""
    streams = {"Captured stdout": sys.stdout, "Captured stderr": sys.stderr}
    for title, text in reports[-1].sections:
        if stream := streams.get(title.rpartition(" ")[0]):
            stream.write(text)
    for report in reports:
        report.sections = [s for s in report.sections if not s[0].startswith(tuple(streams))]


def _attempt(visit: _Visit, item: pytest.Item, nextitem: pytest.Item | None) -> None:
    hook = item.ihook
    hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    if (paired := item.stash.get(OUTCOME, None)) and paired.hung:
        visit.decline(paired.reason)
    else:
        with contextlib.closing(Scratch()) as scratch:
            visit.run(scratch)
    if visit.again is not None:  # its subtests will be run again too
        visit.reports = [each for each in visit.reports if type(each) is pytest.TestReport]
    else:
        released = pytest.CallInfo.from_call(
            lambda: _release_fixtures(item, nextitem), "teardown", reraise=KeyboardInterrupt
        )
        if released.excinfo is not None and not visit.reports[-1].failed:
            visit.reports[-1] = pytest.TestReport.from_item_and_call(item, released)
    if item.config.getoption("capture") == "no":
        _show_output(visit.reports)
    for report in visit.reports:
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def run_isolated(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    _attempt(visit := _Visit(item, {}), item, nextitem)
    while visit.again:
        count_rerun(item, visit.again)
        _attempt(visit := _Visit(item, visit.again), item, nextitem)
