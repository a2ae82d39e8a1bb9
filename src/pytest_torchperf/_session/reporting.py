"""Hands a run's results to the report formats when it ends."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from . import roles
from .configuration import runs_nothing
from .gate import GATE
from .results import payload_of

if TYPE_CHECKING:
    from .._reports.document import Report

REPORT_FOLDER = pytest.StashKey[Path]()


def _checked_folder(config: pytest.Config) -> Path | None:
    given = config.getoption("torchperf_report_dir")
    if given is None and not any(map(config.getoption, ("torchperf_report", "torchperf_profile"))):
        return None
    from .._reports.document import ReportError
    from .._reports.folder import DEFAULT, check

    if given == "":
        raise pytest.UsageError("torchperf: --torchperf-report-dir is empty. Accepted: a folder")
    # Fixed now, because tests may change the working directory.
    path = config.invocation_params.dir / os.path.expanduser(given or DEFAULT)
    try:
        check(path)
    except ReportError as error:
        raise pytest.UsageError(f"torchperf: {error}") from None
    config.stash[REPORT_FOLDER] = path
    return path


class Reporter:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._folder = _checked_folder(config)
        self._incomplete: list[str] = []
        self._failed: dict[str, None] = {}
        self._interruption = ""
        self._report: Report | None = None
        self._failure = ""
        self._commands: list[str] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        reason = f"{report.nodeid} could not be collected"
        if report.failed and reason not in self._incomplete:  # each xdist worker reports it
            self._incomplete.append(reason)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._failed[report.nodeid] = None

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._interruption = str(excinfo.value) or "interrupted"

    def _gather(self, session: pytest.Session, exitstatus: int) -> Report:
        from .._reports.document import Report

        results = self._config.stash[GATE].results
        stop = self._interruption or session.shouldfail or session.shouldstop
        if exitstatus == pytest.ExitCode.INTERNAL_ERROR:
            stop = "internal error"
        # Accelerators and packages come into use as tests run, so the fullest one describes all.
        seen = [each.environment for each in results.payloads.values() if each.environment]
        seen.sort(key=lambda each: (len(each.accelerators), len(each.packages)))
        return Report(
            list(results.tests.values()),
            seen[-1:],
            self._incomplete + ([f"the run stopped early ({stop})"] if stop else []),
            [name for name, payload in results.payloads.items() if payload.empty],
            other_failures=[name for name in self._failed if name not in results.tests],
        )

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        tests = self._config.stash[GATE].results.tests
        # A run that was never going to measure leaves the last report as it is.
        idle = exitstatus == pytest.ExitCode.USAGE_ERROR or runs_nothing(self._config)
        if not tests and (idle or self._folder is None):
            return
        self._report = self._gather(session, exitstatus)
        if self._folder is None:
            return
        from .._probes.system import collector
        from .._reports import github
        from .._reports.document import ReportError
        from .._reports.folder import write

        try:
            with collector.paused():
                write(self._report, self._folder)
        except ReportError as error:
            self._failure = f"torchperf: {error}"
            if exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.USAGE_ERROR
        self._commands = github.publish(self._report, self._config.rootpath, os.environ)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        report, self._report = self._report, None
        if report is None:
            return
        from .._reports import terminal
        from .._reports.text import Line, for_terminal

        width = self._config.get_terminal_writer().fullwidth
        verbose = self._config.getoption("verbose", 0) > 0
        if self._folder is None:
            lines = terminal.closing(report, width, verbose=verbose)
        else:
            lines = terminal.full(report, width, causes=False, verbose=verbose)
            page = self._folder / "index.html"
            if page.is_relative_to(self._config.invocation_params.dir):
                page = page.relative_to(self._config.invocation_params.dir)
            last = for_terminal(self._failure or f"Report: {page}")
            lines.append(Line(last, "red" if self._failure else ""))
        if lines:
            terminalreporter.section("torchperf")
        for line in lines:
            terminalreporter.write_line(line.text, **({line.tone: True} if line.tone else {}))
        for command in self._commands:
            terminalreporter.write_line(command)


class JUnitProperties:
    """Adds metrics where the XML is written, so it does not matter which process measured."""

    def __init__(self) -> None:
        self._pending: dict[str, list[tuple[str, float]]] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (payload := payload_of(report)) is not None:
            from .._model.results import INTERNAL_ERROR
            from .._reports.text import finite, plain

            self._pending[report.nodeid] = [
                (plain(f"torchperf.{each.name}.{metric}"), value)
                for each in payload.measurements
                for metric, value in finite(each.metrics).items()
            ] + [
                (plain(f"torchperf.{each.name}.{INTERNAL_ERROR}"), errors)
                for each in payload.measurements
                if (errors := sum(found.metric == INTERNAL_ERROR for found in each.findings))
            ]
        elif report.when == "teardown":  # the report whose properties pytest writes
            added = self._pending.pop(report.nodeid, [])
            report.user_properties = [*report.user_properties, *added]


def register(config: pytest.Config) -> None:
    if roles.writes(config):
        config.pluginmanager.register(Reporter(config), "torchperf-reporter")
        if config.getoption("xmlpath", None):
            config.pluginmanager.register(JUnitProperties(), "torchperf-junit")
