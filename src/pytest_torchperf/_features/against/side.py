"""One side of a pair: it makes its calls when the parent gives it a turn."""

from __future__ import annotations

import random
import sys

import pytest

from ..._children.child import ChildPlugin, last_words
from ..._children.link import Message
from ..._model.codec import encode
from ..._model.pacing import Pacer
from ..._session.payload import Payload
from ..._session.results import payload_of
from ..isolate.reruns import forbid_reruns
from .pacer import TurnPacer


def _seed(seed: int) -> None:
    """Both sides draw the same weights and data, unless the test seeds them itself."""
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


class PairedChild(ChildPlugin):
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        forbid_reruns(session)
        # Both sides load these at the same time now; in the first test they would take turns.
        from ..._session import fixture, run  # noqa: F401

    def begin(self, item: pytest.Item, order: Message) -> None:
        self._turns = TurnPacer(self._link, order)
        self._payload: Payload | None = None
        self._problem: str | None = None
        _seed(order["seed"])

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_torchperf_pacer(self) -> Pacer:
        return self._turns

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self) -> bool:
        """pytest-timeout would count the other side's turns. The parent keeps the time instead."""
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        payload = payload_of(report)
        self._payload = payload or self._payload
        ran = self._turns.cut or (payload is not None and payload.body_passed)
        if not report.passed and not ran and self._problem is None:
            skipped = report.skipped and not hasattr(report, "wasxfail")
            self._problem = f"{'skips' if skipped else 'fails'} the test: {last_words(report)}"

    def ending(self) -> Message:
        return {
            "times": self._turns.times,
            "cut": self._turns.cut,
            "snapshots": encode(self._payload.snapshots if self._payload else {}),
            "problem": self._problem,
            "stray": self.stray(),
        }
