"""Measures marked tests, and fails them once, in their call phase."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from .._model.settings import Settings, SettingsError
from .configuration import configured, is_marked, settings_of, uses_fixture
from .progress import Progress
from .results import UNREAD, Results, attach
from .tolerances import unread

if TYPE_CHECKING:
    from .fixture import TorchPerf
    from .run import TestRun

_SETTINGS = pytest.StashKey[Settings]()
RUN = pytest.StashKey["TestRun"]()
#: pytest 9.2 cuts the message of a JUnit failure, which CI pages show, to so many characters.
_JUNIT_MESSAGE = 500


def _cause_first(message: str) -> str:
    """Where a story will be cut short, its lesser headlines go after its causes."""
    first, *rest = message.split("\n")
    at = next((number for number, line in enumerate(rest) if line.startswith(" ")), 0)
    return "\n".join([first, *rest[at:], *rest[:at]]) if len(message) > _JUNIT_MESSAGE else message


class Gate:
    def __init__(self, config: pytest.Config) -> None:
        #: Set to run every call once and unmeasured, as mode "off" does.
        self.passthrough = False
        self._config = config
        self._outermost = configured(config)
        self._refusal: str | None = None
        self.progress, self.results = Progress(), Results(config)
        config.add_cleanup(self.progress.close)

    def settings(self, item: pytest.Item) -> Settings:
        if _SETTINGS not in item.stash:
            item.stash[_SETTINGS] = settings_of(item, self._outermost)
        return item.stash[_SETTINGS]

    def measures(self, item: pytest.Item) -> bool:
        return not self._refusal and is_marked(item) and not self._is_off(item)

    def _is_off(self, item: pytest.Item) -> bool:
        return self.passthrough or self.settings(item).mode == "off"

    def fixture(self, item: pytest.Item) -> TorchPerf:
        from .fixture import TorchPerf

        return TorchPerf(None if self._is_off(item) else self.run(item).stop_watching())

    def run(self, item: pytest.Item) -> TestRun:
        from .run import TestRun

        if RUN not in item.stash:
            item.stash[RUN] = TestRun(item, self.settings(item), self.progress)
        return item.stash[RUN]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        self._check(items)
        yield
        self._check(items)  # other hooks may have added markers

    def _check(self, items: list[pytest.Item]) -> None:
        errors: dict[str, None] = {}
        for item in filter(is_marked, items):
            if uses_fixture(item) and not item.get_closest_marker("torchperf"):
                item.add_marker("torchperf")  # for `-m torchperf`
            try:
                settings_of(item, self._outermost)
            except SettingsError as error:
                errors[f"torchperf: {error}"] = None
        if errors:
            self._refusal = "\n".join(errors)
            # xdist turns a worker's usage error into a crash, so there the tests carry the message.
            if not hasattr(self._config, "workerinput"):
                raise pytest.UsageError(self._refusal)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if is_marked(item):
            self.progress.open()
        try:
            return (yield)
        finally:
            self._forget(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._forget(item)  # a rerun starts afresh
        if self._refusal and is_marked(item):
            pytest.fail(self._refusal, pytrace=False)

    def _forget(self, item: pytest.Item) -> None:
        if RUN in item.stash:
            item.stash[RUN].recording.close()
            del item.stash[RUN]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            if self.measures(item):
                self.run(item).begin()
            yield
        except BaseException as error:
            if RUN in item.stash and not isinstance(error, KeyboardInterrupt):
                item.stash[RUN].conclude(body_passed=False)
            raise
        else:
            if RUN in item.stash:
                # unittest hands its failures and skips to pytest without raising.
                failure = item.stash[RUN].conclude(not getattr(item, "_excinfo", None))
                if failure:
                    pytest.fail(failure, pytrace=False)
        finally:
            if RUN in item.stash:
                item.stash[RUN].recording.close()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        run = item.stash.get(RUN, None)
        if report.when == "setup" and not report.passed and self.measures(item):
            from .payload import Payload

            attach(report, Payload([], body_passed=False))
        # A subtest reports while the body still runs, when there is no payload yet.
        elif report.when == "call" and run is not None and run.payload is not None:
            self.results.attach(report, run.payload)
            crash = getattr(report.longrepr, "reprcrash", None)
            if crash and run.payload.gate_failed:
                crash.message = _cause_first(crash.message)
            against = item.config.getoption("torchperf_against")
            if lines := list(unread(self.settings(item), run.payload, paired=bool(against))):
                self.results.note(UNREAD, lines)
            if run.aside:
                report.sections.append(("torchperf", run.aside))
        self.results.stamp(report)
        return report


GATE = pytest.StashKey[Gate]()


def register(config: pytest.Config) -> None:
    gate = config.stash[GATE] = Gate(config)
    config.pluginmanager.register(gate, "torchperf-gate")
    config.pluginmanager.register(gate.results, "torchperf-results")
