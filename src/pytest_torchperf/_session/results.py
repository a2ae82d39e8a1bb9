"""Results travel on test reports, so they reach the controller from any process."""

from __future__ import annotations

import functools
import json
from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pytest

from .._model.codec import decode, to_text
from .roles import writes

# Every run loads this module, and defining those classes takes a tenth of pytest's own import.
if TYPE_CHECKING:
    from .._model.results import TestResult
    from .payload import Payload

#: The one report attribute: by topic, JSON text, the one thing that xdist always carries intact.
_ATTRIBUTE = "torchperf_notes"
_PAYLOAD, UNREAD = "payload", "unread tolerances"


def attach(report: pytest.TestReport, payload: Payload) -> None:
    vars(report).setdefault(_ATTRIBUTE, {})[_PAYLOAD] = to_text(payload)


def payload_of(report: pytest.TestReport) -> Payload | None:
    text = getattr(report, _ATTRIBUTE, {}).get(_PAYLOAD)
    return None if text is None else _decoded(text)


@functools.lru_cache(maxsize=1)  # several plugins read each report
def _decoded(text: str) -> Payload:
    from .payload import Payload

    return decode(Payload, json.loads(text))


def _outcome(report: pytest.TestReport) -> str:
    if hasattr(report, "wasxfail"):
        return "xfailed" if report.skipped else "xpassed"
    return "error" if report.failed and report.when != "call" else report.outcome


class Results:
    """Collects what measured tests reported, in the order in which they ended."""

    def __init__(self) -> None:
        self.tests: dict[str, TestResult] = {}
        self.payloads: dict[str, Payload] = {}
        #: By topic, then by test.
        self.notes: dict[str, dict[str, Any]] = defaultdict(dict)
        self._unsent: dict[str, str] = {}
        self._failed_subtests: set[str] = set()

    def note(self, topic: str, value: object) -> None:
        """Send a value, with the next report, to `notes` of the process that writes."""
        self._unsent[topic] = json.dumps(value)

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
            self._failed_subtests.discard(test_id)
        if payload := payload_of(report):
            outcome = _outcome(report)
            if test_id in self._failed_subtests:
                outcome, payload = "failed", replace(payload, body_passed=False)
            path, line, _ = report.location
            self.add(test_id, outcome, payload, path.replace("\\", "/"), (line or 0) + 1)
        elif report.failed and report.when == "call":
            self._failed_subtests.add(test_id)
        elif report.failed and report.when == "teardown" and test_id in self.tests:
            self.payloads[test_id] = replace(self.payloads[test_id], body_passed=False)
            if self.tests[test_id].outcome != "failed":
                self.tests[test_id] = replace(self.tests[test_id], outcome="error")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        unread = self.notes[UNREAD] if writes(terminalreporter.config) else {}
        for line in sorted({line for lines in unread.values() for line in lines}):
            from .._reports.text import for_terminal

            first, *rest = sorted(test for test, lines in unread.items() if line in lines)
            where = first + (f" and {len(rest)} more" if rest else "")
            text = f"torchperf: warning: the tolerance for {line} ({where})"
            terminalreporter.write_line(for_terminal(text), yellow=True)
