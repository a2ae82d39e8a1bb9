"""Compares measured tests with the baselines in `.torchperf/`."""

from __future__ import annotations

import json
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from ..._session import roles
from ..._session.gate import GATE

if TYPE_CHECKING:
    from ..._model.settings import Settings
    from ..._session.hooks import Reference
    from .references import References

_COPIES = "torchperf_baselines"


class Baselines:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._references: References | None = None

    def _loaded(self) -> References:
        if self._references is None:
            from .references import References

            text = getattr(self._config, "workerinput", {}).get(_COPIES)
            self._references = References(self._config, None if text is None else json.loads(text))
        return self._references

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """An xdist worker on another machine shares no files with the controller."""
        node.workerinput[_COPIES] = "{}"
        if (self._config.rootpath / ".torchperf").is_dir():
            from .store import Store

            node.workerinput[_COPIES] = json.dumps(Store(self._config.rootpath).export())

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Git is asked before a fixture can patch `subprocess`."""
        if self._config.getoption("torchperf_against") and self._config.stash[GATE].measures(item):
            self._loaded().holding(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_torchperf_reference(
        self, item: pytest.Item, settings: Settings
    ) -> Generator[None, Reference | None, Reference | None]:
        paired = yield
        return self._loaded().of(item, settings, paired)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        results = self._config.stash[GATE].results
        if results.tests and roles.writes(self._config):
            from .gains import lines

            for line in lines(self._config, results):
                terminalreporter.write_line(line)

    def pytest_unconfigure(self) -> None:
        self._references = None


def register(config: pytest.Config) -> None:
    if config.getoption("torchperf_update") or config.getoption("torchperf_accept"):
        from .updates.updating import Updater

        config.pluginmanager.register(Updater(config), "torchperf-updater")
    config.pluginmanager.register(Baselines(config), "torchperf-baselines")
