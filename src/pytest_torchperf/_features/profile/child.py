"""A process that runs tests only to trace them."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import pytest

from ..._children.messages import Ended, Run
from ..._model.pacing import Pacer
from ..._model.results import INTERNAL_ERROR
from ..._session.results import payload_of
from ..against.side import PairedChild


class TracedChild(PairedChild):
    def run(self, item: pytest.Item, nextitem: pytest.Item | None, order: Run) -> Ended:
        from ..._probes.tracing import Tracer

        self._tracer = Tracer(Path(order.trace_to), order.untraced)
        ended = super().run(item, nextitem, order)
        return replace(ended, snapshots={}, traces=self._tracer.traces())

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_torchperf_pacer(self) -> Pacer:
        self._turns.probes = (self._tracer.probe,)
        return self._turns

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        super().pytest_runtest_logreport(report)
        payload = payload_of(report)
        for measured in payload.measurements if payload else ():
            for found in measured.findings:
                if found.metric == INTERNAL_ERROR:
                    self._problem = self._problem or f"met an error: {found.headline}"
