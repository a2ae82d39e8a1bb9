"""Says at the end of a run which keys of `tolerance` had no effect.

These are lines of the summary. A Python warning would fail a healthy test under `-W error`.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from .._model.metrics import METRICS
from .._model.settings import Settings
from . import roles
from .gate import GATE
from .results import payload_of

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

    from .payload import Payload

#: The report attribute that carries the lines from a worker or an isolated process.
_ATTRIBUTE = "torchperf_unread"


def _unread(settings: Settings) -> Iterator[str]:
    """Keys that no run reads, with or without a ref."""
    for layer in settings.layers:
        for key, tolerance in layer.tolerances.items():
            # On a class or in the configuration, it may be meant for other tests.
            if key == "startup" and layer.own and tolerance and not settings.isolate:
                yield "`startup` has no effect without isolate=True"
            elif key in METRICS and not (METRICS[key].tolerance or METRICS[key].once_tolerance):
                cure = f"Limit it with max_{key}" if tolerance else f"Write max_{key}=None"
                yield f"`{key}` has no effect, since no baseline or ref is compared on it. {cure}"


def _mistaken(settings: Settings, payload: Payload) -> bool:
    """`time` is right for runs against a ref, so only a failed saved time casts doubt on it."""
    keys = {key for layer in settings.layers for key in layer.tolerances}
    if "time" not in keys or "saved_time" in keys or settings.limits_any("time"):
        return False
    from .._model.results import SAVED_TIME

    findings = (found for each in payload.measurements for found in each.findings)
    return any((found.reason, found.verdict) == (SAVED_TIME, "fail") for found in findings)


class UnreadTolerances:
    def __init__(self) -> None:
        #: By line, the tests that it holds for.
        self._tests: dict[str, set[str]] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        gate = item.config.stash[GATE]
        if report.when != "call" or not gate.measures(item):
            return report
        settings = gate.settings(item)
        if any(layer.tolerances for layer in settings.layers) and (payload := payload_of(report)):
            lines = list(_unread(settings))
            if not item.config.getoption("torchperf_against") and _mistaken(settings, payload):
                lines.append(
                    "`time` applies only with --torchperf-against. "
                    "For the time in a baseline, write `saved_time`"
                )
            setattr(report, _ATTRIBUTE, lines)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for line in getattr(report, _ATTRIBUTE, ()):
            self._tests.setdefault(line, set()).add(report.nodeid)

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        if not self._tests or not roles.writes(terminalreporter.config):
            return
        from .._reports.text import for_terminal

        for line, tests in sorted(self._tests.items()):
            where = min(tests) + (f" and {len(tests) - 1} more" if len(tests) > 1 else "")
            text = f"torchperf: warning: the tolerance for {line} ({where})"
            terminalreporter.write_line(for_terminal(text), yellow=True)
