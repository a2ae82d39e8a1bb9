"""pytest-rerunfailures and flaky in a child process, where a second attempt would start warm."""

from __future__ import annotations

from collections.abc import Mapping

import pytest

_RERUNFAILURES = "pytest_rerunfailures"
_PLUGINS = (_RERUNFAILURES, "flaky.flaky_pytest_plugin")
#: The attributes of an item in which those plugins count its attempts.
_NUMBER = "execution_count"
_COUNTERS = (_NUMBER, "_flaky_current_runs", "_flaky_current_passes")


def forbid_reruns(session: pytest.Session) -> None:
    """No option would do, since the `flaky` marker overrides them."""
    manager = session.config.pluginmanager
    for plugin in manager.get_plugins():
        name = getattr(plugin, "__name__", None)
        if name in _PLUGINS:
            manager.unregister(plugin)
        if name == _RERUNFAILURES:  # it documents the number, so fixtures may read it
            for item in session.items:
                setattr(item, _NUMBER, 1)


class Attempt:
    """The one attempt of an isolated process.

    The rerunning plugin decides here, where it has the real exception for its filters. If it
    begins another attempt, that is skipped, and a new process goes on from the same counters.
    """

    def __init__(self, item: pytest.Item, counters: Mapping[str, int]) -> None:
        self._item, self._counters, self._begun = item, counters, False
        #: The counters of the next attempt, if there is to be one.
        self.following: dict[str, int] | None = None

    def _restore(self) -> None:
        for name, value in self._counters.items():
            if hasattr(self._item, name):
                setattr(self._item, name, value)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        if not self._begun:
            self._begun = True
            self._restore()
        elif self.following is None:
            now = {
                name: getattr(self._item, name) for name in _COUNTERS if hasattr(self._item, name)
            }
            # An unknown plugin would start over in every process, and never stop.
            if now != self._counters and any(now.values()):
                self.following = now

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        # Not an exit: the plugin holds back wider fixtures' teardown until its last attempt.
        if self.following is not None:
            pytest.skip("the next attempt has a process of its own")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if call.when == "setup" and self.following is None:  # flaky has now read its marker
            self._restore()


def count_rerun(item: pytest.Item, counters: Mapping[str, int]) -> None:
    """Tell this process's pytest-rerunfailures, for --fail-on-flaky and --max-suite-reruns."""
    if _NUMBER in counters:
        setattr(item, _NUMBER, counters[_NUMBER])
        if item.config.getoption("max_suite_reruns", None) is not None:
            item.config.failures_db.increment_suite_reruns()  # type: ignore[attr-defined]


def reruns_left(config: pytest.Config) -> dict[str, int]:
    """The option that gives a child what is left of --max-suite-reruns."""
    most = config.getoption("max_suite_reruns", None)
    if most is None:
        return {}
    used = config.failures_db.get_suite_reruns()  # type: ignore[attr-defined]
    return {"max_suite_reruns": max(0, most - used)}
