"""Switches on `--torchperf-against`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import pytest

from ..._model.pacing import Pacer
from ..._model.plan import Plan
from ..._session.gate import GATE
from ..._session.roles import CHILD
from .handover import OUTCOME

if TYPE_CHECKING:
    from .verdicts.outcome import Outcome

_CLOCKED = ("time", "p95", "throughput", "speedup", "warmup")


class _Hurried(Pacer):
    def adjust(self, plan: Plan) -> Plan:
        return replace(plan, hurried=True)


class PairedReferences:
    @pytest.hookimpl(trylast=True)
    def pytest_torchperf_pacer(self, item: pytest.Item) -> Pacer | None:
        """The pairs have judged its time, unless it has a limit too."""
        if OUTCOME not in item.stash or CHILD in item.config.stash:
            return None
        limited = item.config.stash[GATE].settings(item).limits_any(*_CLOCKED)
        return None if limited else _Hurried()

    def pytest_torchperf_reference(self, item: pytest.Item) -> Outcome | None:
        if OUTCOME in item.stash or CHILD in item.config.stash:
            return item.stash.get(OUTCOME, None)
        from .verdicts.outcome import Outcome

        return Outcome(reason="it asks for the fixture only as it runs. Add @pytest.mark.torchperf")


def register(config: pytest.Config) -> None:
    name = config.getoption("torchperf_against")
    if name is None and config.getoption("torchperf_python") is not None:
        raise pytest.UsageError(
            "torchperf: --torchperf-python needs a ref. To compare the environments alone, "
            "add --torchperf-against=HEAD"
        )
    if name is None or config.getoption("torchperf_mode") == "off":
        return
    config.pluginmanager.register(PairedReferences(), "torchperf-paired-references")
    if CHILD not in config.stash:
        from .comparing import Against

        config.pluginmanager.register(Against(config, name), "torchperf-against")
