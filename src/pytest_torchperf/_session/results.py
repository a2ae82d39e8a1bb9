"""Results travel on test reports, so they reach the controller from any process."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import TYPE_CHECKING

import pytest

from .._model.codec import decode, encode

# Every run loads this module, and defining those classes takes a tenth of pytest's own import.
if TYPE_CHECKING:
    from .._model.results import TestResult
    from .payload import Payload

#: The report attribute. It holds JSON text, the one thing that xdist always carries intact.
_ATTRIBUTE = "torchperf_payload"


def attach(report: pytest.TestReport, payload: Payload) -> None:
    setattr(report, _ATTRIBUTE, json.dumps(encode(payload)))


def payload_of(report: pytest.TestReport) -> Payload | None:
    text = getattr(report, _ATTRIBUTE, None)
    if text is None:
        return None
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
        self._failed_subtests: set[str] = set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        test_id = report.nodeid
        if report.when == "setup":  # a rerun starts afresh
            self._failed_subtests.discard(test_id)
        payload = payload_of(report)
        if payload is not None:
            from .._model.results import TestResult

            outcome = _outcome(report)
            if test_id in self._failed_subtests:
                outcome, payload = "failed", replace(payload, body_passed=False)
            path, line, _ = report.location
            self.payloads[test_id] = payload
            self.tests[test_id] = TestResult(
                test_id, outcome, payload.measurements, path.replace("\\", "/"), (line or 0) + 1
            )
        elif report.failed and report.when == "call":
            self._failed_subtests.add(test_id)
        elif report.failed and report.when == "teardown" and test_id in self.tests:
            self.payloads[test_id] = replace(self.payloads[test_id], body_passed=False)
            if self.tests[test_id].outcome != "failed":
                self.tests[test_id] = replace(self.tests[test_id], outcome="error")


RESULTS = pytest.StashKey[Results]()
