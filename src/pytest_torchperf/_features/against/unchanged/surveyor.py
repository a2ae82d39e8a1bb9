"""A side that runs alone, to find out whether its tests reach a changed file."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import replace

import pytest

from ...._children.link import Link
from ...._children.messages import Collected, Ended, Reached, Run
from ...._children.orders import Orders
from ..side import PairedChild
from .reads import Reads


class Surveyor(PairedChild):
    """After one `Reached` it is of no use: a module or a cache may now hold that file."""

    def __init__(self, link: Link, orders: Orders, reads: Reads) -> None:
        super().__init__(link, orders, None)
        self._reads = reads

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self) -> None:
        self._reads.forget_opens()  # pytest-benchmark has run git, which looks into changed files

    def _check(self, path: str) -> None:
        if why := self._reads.found():
            self._link.say(Reached(why, path))
            pytest.exit(why)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        self._check("")

    @pytest.hookimpl(wrapper=True, specname="pytest_make_collect_report")
    def pytest_check_collector(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        self._check("" if collector is collector.session else str(collector.path.resolve()))
        return report

    def describe(self, collected: Collected) -> Collected:
        self._check("")
        return super().describe(collected)

    def run(self, item: pytest.Item, nextitem: pytest.Item | None, order: Run) -> Ended:
        self._reads.in_test = True
        ended = super().run(item, nextitem, order)
        return replace(ended, snapshots={}, reached=self._reads.found())
