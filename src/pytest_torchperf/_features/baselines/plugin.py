"""Compares measured tests with the baselines in `.torchperf/`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ..._model.settings import Settings
    from .entry import Tests
    from .verdicts import Baseline

_COPIES = "torchperf_baselines"


class Baselines:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._files: dict[str, Tests] = {}

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """An xdist worker on another machine shares no files with the controller."""
        node.workerinput[_COPIES] = "{}"
        if (self._config.rootpath / ".torchperf").is_dir():
            from .store import Store

            node.workerinput[_COPIES] = json.dumps(Store(self._config.rootpath).export())

    def pytest_torchperf_reference(self, item: pytest.Item, settings: Settings) -> Baseline:
        from .format import BaselineError
        from .places import accept_command, place_of
        from .store import Store
        from .verdicts import Baseline

        updating, place = self._config.getoption("torchperf_update"), place_of(item)
        if place is None:
            cure = f"set --rootdir to a directory that holds {item.path}"
            return Baseline({}, settings, cure, updating)
        source, test = place
        if source not in self._files:
            text = getattr(self._config, "workerinput", {}).get(_COPIES)
            store = Store(self._config.rootpath, None if text is None else json.loads(text))
            try:
                self._files[source] = store.read(source)
            except BaselineError as error:
                return Baseline({}, settings, "", error=str(error))
        return Baseline(self._files[source].get(test, {}), settings, accept_command(item), updating)


def register(config: pytest.Config) -> None:
    if config.getoption("torchperf_update"):
        from .updating import Updater

        config.pluginmanager.register(Updater(config), "torchperf-updater")
    # A comparison with a git ref has its own reference.
    if not config.getoption("torchperf_against"):
        config.pluginmanager.register(Baselines(config), "torchperf-baselines")
