"""Runs the one test of `isolate=True`, and sends its reports to the parent."""

from __future__ import annotations

import contextlib
import json
import warnings
from collections.abc import Iterator

import pytest

from ..._children.child import ChildPlugin
from ..._children.messages import Ended, Exited, Reported, Run, Section, Warned
from ..._model.pacing import Pacer
from ..against.handover import adopt
from .reruns import Attempt


def _sendable(value: object) -> object:
    """A test's `user_properties` may hold anything."""
    try:
        json.dumps(value, default=str)
    except (TypeError, ValueError):  # keys that JSON lacks, or a cycle
        return str(value)
    return value


class IsolatedChild(ChildPlugin, Pacer):
    def run(self, item: pytest.Item, nextitem: pytest.Item | None, order: Run) -> Ended:
        self._config, self.crowded = item.config, order.crowded
        self._attempt = Attempt(item, order.counters)
        item.config.pluginmanager.register(self._attempt)
        if order.outcome is not None:
            adopt(item, json.loads(order.outcome))
        item.ihook.pytest_runtest_protocol(item=item, nextitem=nextitem)
        return Ended(again=self._attempt.following)

    # Ranks have to agree with each other, which the parent cannot do for them. So they go first.
    @pytest.hookimpl(trylast=True, optionalhook=True)
    def pytest_torchperf_pacer(self) -> Pacer:
        return self

    @contextlib.contextmanager
    def section(self, name: str) -> Iterator[None]:
        """The parent holds it, so that it takes this test's turn and knows its phase."""
        self._link.ask(Section(name, entered=True))
        try:
            yield
        finally:
            self._link.ask(Section(name, entered=False))

    # Last, because pytest fails a test for its subtests only as the terminal takes its report.
    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._attempt.following is not None:
            return
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        data["user_properties"] = [
            [_sendable(part) for part in each] if isinstance(each, tuple) else _sendable(each)
            for each in data["user_properties"]
        ]
        self._link.say(Reported(json.dumps(data, default=str)))

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":  # the parent has seen those of collection itself
            what = warning_message.category.__name__, str(warning_message.message)
            self._link.say(Warned(*what, warning_message.filename, warning_message.lineno))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        status = getattr(excinfo.value, "returncode", None)
        self._link.say(Exited(str(excinfo.value) or excinfo.typename, status))
