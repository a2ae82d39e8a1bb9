"""Compares measured tests with the baselines in `.torchperf/`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import pytest

from ..._session.extension import Extension
from ..._session.gate import GATE

if TYPE_CHECKING:
    from ..._model.record import Record
    from ..._model.settings import Settings
    from ..._session.extension import Measured
    from .entry import Tests
    from .verdicts import Judge

_COPIES = "torchperf_baselines"


class Baselines(Extension):
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._files: dict[str, Tests] = {}

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """An xdist worker on another machine shares no files with the controller."""
        copies = {}
        if (self._config.rootpath / ".torchperf").is_dir():
            from .store import Store

            copies = Store(self._config.rootpath).export()
        node.workerinput[_COPIES] = json.dumps(copies)

    def _judge(self, item: pytest.Item, settings: Settings) -> Judge:
        from .collecting import accept_command, place_of
        from .store import Store
        from .verdicts import Judge

        place = place_of(item)
        if place is None:
            return Judge({}, settings, f"set --rootdir to a directory that holds {item.path}")
        source, test = place
        if source not in self._files:
            text = getattr(self._config, "workerinput", {}).get(_COPIES)
            store = Store(self._config.rootpath, None if text is None else json.loads(text))
            self._files[source] = store.read(source)
        return Judge(self._files[source].get(test, {}), settings, accept_command(item))

    def time_limit(self, item: pytest.Item, settings: Settings, record: Record) -> float | None:
        import torch

        from .format import BaselineError

        try:
            return self._judge(item, settings).time_limit(record, torch.get_num_threads())
        except BaselineError:
            return None  # `review` reports it, outside the user's code

    def review(self, measured: Measured) -> None:
        from ..._model.results import finding
        from .format import BaselineError

        # What a broken test measured is partial, and its own error says more.
        if not measured.body_passed or not measured.records:
            return
        try:
            judge = self._judge(measured.item, measured.settings)
        except BaselineError as error:
            record = measured.records[0]
            metric = "ops" if "ops" in record.metrics else "time"
            record.findings.append(finding(metric, "fail", str(error)))
            return
        if self._config.getoption("torchperf_update"):
            judge.take(measured.records)
        else:
            judge.review(measured.records, strict=self._config.getoption("torchperf_strict"))


def register(config: pytest.Config) -> None:
    if config.getoption("torchperf_update"):
        from .updating import Updater

        config.pluginmanager.register(Updater(config), "torchperf-updater")
    # A comparison with a git ref has its own reference.
    if not config.getoption("torchperf_against"):
        baselines = Baselines(config)
        config.pluginmanager.register(baselines, "torchperf-baselines")
        config.stash[GATE].extensions.append(baselines)
