"""The plugin inside a child process: it collects the given files, and runs tests when told."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import warnings
from collections.abc import Generator, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import pytest

from .._features.against.redirect import Redirect
from .._features.isolate.reruns import Attempt
from .._model.pacing import Pacer
from .._session import roles
from .._session.roles import CHILD
from .launching import key_of
from .link import Link, Message, pack


def last_words(report: pytest.TestReport | pytest.CollectReport) -> str:
    """One line on why a test did not pass, or a file was not collected."""
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2]
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = (crash.message if crash else report.longreprtext).strip().splitlines() or ["no reason"]
    errors = [line[1:].strip() for line in lines if line.startswith("E ")]
    return (errors[-1] if errors else lines[0])[:300]


def _sendable(value: object) -> object:
    try:
        pack({"value": value})
    except (TypeError, ValueError):  # keys that JSON lacks, or a cycle
        return str(value)
    return value


class _OwnModules:
    """Goes ahead of pytest's finder, which rewrites each of a plugin's modules in each process
    wherever it cannot store the result."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, _: object = None
    ) -> ModuleSpec | None:
        own = name.startswith(f"{__name__.partition('.')[0]}.")
        return PathFinder.find_spec(name, path) if own else None


class ChildPlugin:
    def __init__(self, link: Link, orders: Message, redirect: Redirect | None) -> None:
        self._link, self._orders, self._redirect = link, orders, redirect
        #: By the parent's name for the file; under "" for a folder's conftest.
        self._errors: dict[str, str] = {}
        self._collected = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        sys.meta_path.insert(0, _OwnModules())
        config.stash[roles.FOLLOWER] = config.stash[CHILD] = True
        for name, value in self._orders["options"].items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        config.args = [file for file in self._orders["files"] if os.path.exists(file)]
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
            self._errors[self._orders["files"].get(str(collector.path), "")] = last_words(report)
        return report

    def _key(self, item: pytest.Item) -> str:
        if self._redirect is None:
            return key_of(item)
        return key_of(item).replace(str(self._redirect.root), str(self._redirect.tree))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {self._key(item): item for item in session.items}
        gc.enable()
        self._collected = True
        order = self._link.ask(collected=list(items), errors=self._errors, stray=self.stray())
        while order["run"] is not None:
            item = items[order["run"]]
            self.begin(item, order)
            item.ihook.pytest_runtest_protocol(item=item, nextitem=items.get(order["next"]))
            order = self._link.ask(**self.ending())
        gc.freeze()  # or pytest, and then Python, would scan it all again on the way out
        return True

    def explain_early_end(self) -> None:
        """pytest stops at a conftest that it cannot import, as one may from another version."""
        if not self._collected and (why := self.stray()):
            self._link.say(collected=[], errors={}, stray=why)

    def stray(self) -> str | None:
        """Why this process, if it is the ref's side, does not run the ref's code."""
        return self._redirect.stray() if self._redirect else None

    def begin(self, item: pytest.Item, order: Message) -> None:
        raise NotImplementedError

    def ending(self) -> Message:
        raise NotImplementedError


class _Relay(Pacer):
    """Has the parent hold each section, so that it takes this test's turn and knows its phase."""

    def __init__(self, link: Link, crowded: bool) -> None:
        self._link, self.crowded = link, crowded

    @contextlib.contextmanager
    def section(self, name: str) -> Iterator[None]:
        self._link.ask(enter=name)
        try:
            yield
        finally:
            self._link.ask(leave=name)


class IsolatedChild(ChildPlugin):
    """Runs the one test of `isolate=True`, and sends its reports to the parent."""

    def begin(self, item: pytest.Item, order: Message) -> None:
        self._config, self._crowded = item.config, order["crowded"]
        self._attempt = Attempt(item, order["counters"])
        item.config.pluginmanager.register(self._attempt)
        if order["outcome"] is not None:
            from .._features.against.reference import adopt

            adopt(item, order["outcome"])

    def ending(self) -> Message:
        return {"done": True, "again": self._attempt.following}

    # Ranks have to agree with each other, which the parent cannot do for them. So they go first.
    @pytest.hookimpl(trylast=True, optionalhook=True)
    def pytest_torchperf_pacer(self) -> Pacer:
        return _Relay(self._link, self._crowded)

    # Last, because pytest fails a test for its subtests only as the terminal takes its report.
    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._attempt.following is not None:
            return
        hook = self._config.hook
        data = hook.pytest_report_to_serializable(config=self._config, report=report)
        data["user_properties"] = [
            [_sendable(part) for part in each] if isinstance(each, tuple) else _sendable(each)
            for each in data["user_properties"]
        ]
        self._link.say(report=data)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":  # the parent has seen those of collection itself
            what: list[Any] = [warning_message.category.__name__, str(warning_message.message)]
            self._link.say(warning=[*what, warning_message.filename, warning_message.lineno])

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        status = getattr(excinfo.value, "returncode", None)
        self._link.say(exit=str(excinfo.value) or excinfo.typename, status=status)
