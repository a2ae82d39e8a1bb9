"""One side of a pair: it makes its calls when the parent gives it a turn."""

from __future__ import annotations

import os
import random
import sys
from dataclasses import replace

import pytest

from ..._children.child import ChildPlugin, last_words
from ..._children.link import Link
from ..._children.messages import Collected, Ended, Run
from ..._children.orders import Orders
from ..._model.observation import Observation
from ..._model.pacing import Pacer
from ..._session.results import payload_of
from ..isolate.reruns import forbid_reruns
from .libraries import Libraries
from .pacer import TurnPacer
from .redirect import Redirect


def _seed(seed: int) -> None:
    """Both sides draw the same weights and data, unless the test seeds them itself."""
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


class PairedChild(ChildPlugin):
    def __init__(self, link: Link, orders: Orders, redirect: Redirect | None) -> None:
        super().__init__(link, orders)
        self._redirect, self._libraries = redirect, Libraries()
        _seed(int.from_bytes(os.urandom(4), "big"))  # or all forks would draw alike at collection

    def _unmoved(self, text: str) -> str:
        redirect = self._redirect
        return text.replace(str(redirect.root), str(redirect.tree)) if redirect else text

    def key(self, item: pytest.Item) -> str:
        key, file = super().key(item), str(item.path.resolve())
        # The file may have had another name at the ref.
        return self._unmoved(self._orders.files.get(file, file) + key.removeprefix(file))

    def describe(self, collected: Collected) -> Collected:
        changed = self._libraries.end_collection()
        variables = {key: value and self._unmoved(value) for key, value in changed.items()}
        return replace(collected, stray=self.stray(), variables=variables)

    def stray(self) -> str | None:
        return self._redirect.stray() if self._redirect else None

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        super().pytest_sessionstart(session)
        # A side only measures. Reading a baseline, or asking git of it, would pass for the test's.
        session.config.pluginmanager.unregister(name="torchperf-baselines")

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        forbid_reruns(session)
        # Both sides load these at the same time now; in the first test they would take turns.
        from ..._session import fixture, run  # noqa: F401

    def run(self, item: pytest.Item, nextitem: pytest.Item | None, order: Run) -> Ended:
        turns = self._turns = TurnPacer(self._link, order)
        self._snapshots: dict[str, Observation] = {}
        self._problem: str | None = None
        _seed(order.seed)
        item.ihook.pytest_runtest_protocol(item=item, nextitem=nextitem)
        ended = Ended(turns.times, turns.cut, self._snapshots, self._problem, self.stray())
        return replace(ended, libraries=self._libraries.new())

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_torchperf_pacer(self) -> Pacer:
        return self._turns

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self) -> bool:
        """pytest-timeout would count the other side's turns. The parent keeps the time instead."""
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._libraries.check_variables()
        if payload := payload_of(report):
            self._snapshots = payload.snapshots
        ran = self._turns.cut or (payload is not None and payload.body_passed)
        if not report.passed and not ran and self._problem is None:
            skipped = report.skipped and not hasattr(report, "wasxfail")
            self._problem = f"{'skips' if skipped else 'fails'} the test: {last_words(report)}"
