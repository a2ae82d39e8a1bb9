"""Results travel on test reports, so they reach the controller from any process."""

from __future__ import annotations

import functools
import itertools
import json
from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pytest

from .._model.codec import decode, to_text
from .._probes.system.unpatched import system
from .roles import writes

# Every run loads this module, and defining those classes takes a tenth of pytest's own import.
if TYPE_CHECKING:
    from .._model.results import TestResult
    from .payload import Payload

#: The one report attribute: by topic, JSON text, the one thing that xdist always carries intact.
_ATTRIBUTE = "torchperf_notes"
_PAYLOAD, UNREAD = "payload", "unread tolerances"
#: Of a test's own error. The rest is in pytest's output.
_REASON_LINES, _REASON_CHARACTERS = 6, 600
#: Payloads that never leave this process, by the ticket that their report carries in their place.
_KEPT: dict[str, Payload] = {}
_TICKETS = itertools.count()


def attach(report: pytest.TestReport, payload: Payload) -> None:
    vars(report).setdefault(_ATTRIBUTE, {})[_PAYLOAD] = to_text(payload)


@functools.lru_cache(maxsize=1)  # several plugins read each report
def _read(text: str) -> Payload:
    from .payload import Payload

    return decode(Payload, json.loads(text))


def payload_of(report: pytest.TestReport) -> Payload | None:
    text = getattr(report, _ATTRIBUTE, {}).get(_PAYLOAD)
    if text is None:
        return None
    return _KEPT.get(text) if text.startswith("#") else _read(text)


def _outcome(report: pytest.TestReport) -> str:
    if hasattr(report, "wasxfail"):
        return "xfailed" if report.skipped else "xpassed"
    return "error" if report.failed and report.when != "call" else report.outcome


def _reason(report: pytest.TestReport) -> str:
    said = getattr(getattr(report.longrepr, "reprcrash", None), "message", report.longrepr)
    if isinstance(said, (tuple, list)):  # a skip's file, line and words
        said = said[-1].removeprefix("Skipped").removeprefix(": ")
    lines = str(getattr(report, "wasxfail", said) or "").strip().splitlines()
    return "\n".join(lines[:_REASON_LINES])[:_REASON_CHARACTERS]


class Results:
    """Collects what measured tests reported, in the order in which they ended."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._process, self._tickets = config, system.getpid(), list[str]()
        self.tests: dict[str, TestResult] = {}
        self.payloads: dict[str, Payload] = {}
        #: By topic, then by test.
        self.notes: dict[str, dict[str, Any]] = defaultdict(dict)
        self._unsent: dict[str, str] = {}
        #: By test, why its first subtest failed.
        self._failed_subtests: dict[str, str] = {}

    def note(self, topic: str, value: object) -> None:
        """Send a value, with the next report, to `notes` of the process that writes."""
        self._unsent[topic] = json.dumps(value)

    def attach(self, report: pytest.TestReport, payload: Payload) -> None:
        """Where the results are written in this very process, they need not become text."""
        if not writes(self._config) or system.getpid() != self._process:
            attach(report, payload)
            return
        self._tickets.append(ticket := f"#{next(_TICKETS)}")
        _KEPT[ticket] = payload.as_read()
        vars(report).setdefault(_ATTRIBUTE, {})[_PAYLOAD] = ticket

    def pytest_unconfigure(self) -> None:
        """pytest now collects garbage several times, and each time walks all that is left."""
        self.tests.clear()
        self.payloads.clear()
        while self._tickets:
            del _KEPT[self._tickets.pop()]

    def stamp(self, report: pytest.TestReport) -> None:
        if self._unsent:
            vars(report).setdefault(_ATTRIBUTE, {}).update(self._unsent)
            self._unsent.clear()

    def add(self, test_id: str, outcome: str, payload: Payload, path: str, line: int) -> None:
        from .._model.results import TestResult

        self.payloads[test_id] = payload
        self.tests[test_id] = TestResult(test_id, outcome, payload.measurements, path, line)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        test_id = report.nodeid
        for topic, text in getattr(report, _ATTRIBUTE, {}).items():
            if topic != _PAYLOAD:
                self.notes[topic][test_id] = json.loads(text)
        if report.when == "setup":  # a rerun starts afresh
            self._failed_subtests.pop(test_id, None)
        if payload := payload_of(report):
            outcome = _outcome(report)
            reason = "" if payload.gate_failed and report.failed else _reason(report)
            if test_id in self._failed_subtests:
                outcome, payload = "failed", replace(payload, body_passed=False)
                reason = self._failed_subtests[test_id]
            path, line, _ = report.location
            self.add(test_id, outcome, payload, path.replace("\\", "/"), (line or 0) + 1)
            self.tests[test_id] = replace(self.tests[test_id], reason=reason)
        elif report.failed and report.when == "call":
            self._failed_subtests.setdefault(test_id, _reason(report))
        elif report.failed and report.when == "teardown" and test_id in self.tests:
            self.payloads[test_id] = replace(self.payloads[test_id], body_passed=False)
            test = self.tests[test_id]
            if test.outcome not in ("failed", "error"):
                test = replace(test, outcome="error", reason="")
            self.tests[test_id] = replace(test, reason=test.reason or _reason(report))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        unread = self.notes[UNREAD] if writes(terminalreporter.config) else {}
        for line in sorted({line for lines in unread.values() for line in lines}):
            from .._reports.text import for_terminal

            first, *rest = sorted(test for test, lines in unread.items() if line in lines)
            where = first + (f" and {len(rest)} more" if rest else "")
            text = f"torchperf: warning: the tolerance for {line} ({where})"
            terminalreporter.write_line(for_terminal(text), yellow=True)
