"""One side of a pair: it makes its calls when the parent gives it a turn."""

from __future__ import annotations

import random
import sys

import pytest

from ..._children.child import ChildPlugin, last_words
from ..._children.link import Link
from ..._children.messages import Ended, Run
from ..._children.orders import Orders
from ..._model.observation import Observation
from ..._model.pacing import Pacer
from ..._session.results import payload_of
from ..isolate.reruns import forbid_reruns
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
        self._redirect = redirect

    def key(self, item: pytest.Item) -> str:
        key, redirect = super().key(item), self._redirect
        return key.replace(str(redirect.root), str(redirect.tree)) if redirect else key

    def stray(self) -> str | None:
        return self._redirect.stray() if self._redirect else None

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
        return Ended(turns.times, turns.cut, self._snapshots, self._problem, self.stray())

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_torchperf_pacer(self) -> Pacer:
        return self._turns

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self) -> bool:
        """pytest-timeout would count the other side's turns. The parent keeps the time instead."""
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if payload := payload_of(report):
            self._snapshots = payload.snapshots
        ran = self._turns.cut or (payload is not None and payload.body_passed)
        if not report.passed and not ran and self._problem is None:
            skipped = report.skipped and not hasattr(report, "wasxfail")
            self._problem = f"{'skips' if skipped else 'fails'} the test: {last_words(report)}"
