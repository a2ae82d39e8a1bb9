"""The plugin inside a child process: it collects the given files, and runs tests when told."""

from __future__ import annotations

import gc
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from importlib.machinery import ModuleSpec, PathFinder

import pytest

from .._session.roles import CHILD, FOLLOWER
from .launching import key_of
from .link import Link
from .messages import Collected, Ended, Run
from .orders import Orders


def last_words(report: pytest.TestReport | pytest.CollectReport) -> str:
    """One line on why a test did not pass, or a file was not collected."""
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2]
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = (crash.message if crash else report.longreprtext).strip().splitlines() or ["no reason"]
    errors = [line[1:].strip() for line in lines if line.startswith("E ")]
    return (errors[-1] if errors else lines[0])[:300]


class _OwnModules:
    """Goes ahead of pytest's finder, which rewrites each of a plugin's modules in each process
    wherever it cannot store the result."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, _: object = None
    ) -> ModuleSpec | None:
        own = name.startswith(f"{__name__.partition('.')[0]}.")
        return PathFinder.find_spec(name, path) if own else None


class ChildPlugin(ABC):
    def __init__(self, link: Link, orders: Orders) -> None:
        self._link, self._orders = link, orders
        self._errors: dict[str, str] = {}
        self.collected = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        sys.meta_path.insert(0, _OwnModules())
        config.stash[FOLLOWER] = config.stash[CHILD] = True
        for name, value in self._orders.options.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        config.args = [file for file in self._orders.files if os.path.exists(file)]
        return (yield)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        for name in ("lfplugin", "nfplugin"):  # they would write the parent's cache
            session.config.pluginmanager.unregister(name=name)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if not report.passed:
            self._errors[self._orders.files.get(str(collector.path), "")] = last_words(report)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {self.key(item): item for item in session.items}
        gc.enable()
        self.collected = True
        order: Run = self._link.ask(self.describe(Collected(list(items), self._errors)))
        while order.test is not None:
            ended = self.run(items[order.test], items.get(order.following or ""), order)
            order = self._link.ask(ended)
        gc.freeze()  # or pytest, and then Python, would scan it all again on the way out
        return True

    def key(self, item: pytest.Item) -> str:
        return key_of(item)

    def describe(self, collected: Collected) -> Collected:
        return collected

    @abstractmethod
    def run(self, item: pytest.Item, nextitem: pytest.Item | None, order: Run) -> Ended: ...
