"""Runs a test on fake tensors, from its first fixture of its own to the last one's teardown."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from ..._model.dry_runs import Kernels
from ..._model.settings import SettingsError
from ..._session.configuration import opted_in
from ..._session.gate import GATE, RUN

if TYPE_CHECKING:
    from ..._measure.fake.dry_run import DryRun


def _kernels(item: pytest.Item) -> Kernels | None:
    """Also in mode "off", where the model would not fit any better."""
    with contextlib.suppress(SettingsError):  # the gate reports it
        return item.config.stash[GATE].settings(item).dry_run if opted_in(item) else None
    return None


def _definitions(item: pytest.Item, name: str) -> Any:
    info = getattr(item, "_fixtureinfo", None)
    return info.name2fixturedefs.get(name, ()) if info else ()


class DryRuns:
    def __init__(self) -> None:
        #: The running test, if it is a dry run; and that run, once it has begun.
        self._item: pytest.Item | None = None
        self._run: DryRun | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        self._item = item if _kernels(item) else None
        return (yield)

    def _begin(self, item: pytest.Item) -> None:
        if self._run is None and (kernels := _kernels(item)):
            from ..._measure.fake.dry_run import DryRun

            shared = getattr(item, "funcargs", {}).values()
            self._run = DryRun(kernels, [getattr(item, "obj", None), *shared])
            # Finalizers run last first, so this follows those of the test's own fixtures.
            item.addfinalizer(self._end)
            self._run.begin()

    def _end(self) -> None:
        run, self._run, self._item = self._run, None, None
        if run is not None:
            run.end()
            run.tidy()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if (item := self._item) is None:
            return (yield)
        if fixturedef.scope == "function":
            self._begin(item)
            return (yield)
        users = [e for e in item.session.items if fixturedef in _definitions(e, fixturedef.argname)]
        kinds, running = set(map(_kernels, (item, *users))), self._run
        if len(kinds) > 1 or not (kernels := kinds.pop()):  # what a real test shares stays real
            with running.paused() if running else contextlib.nullcontext():
                value = yield
            if running:
                running.protect(value)
            return value
        self._keep_from_real_tests(fixturedef, request)
        if running:  # the test, or another fixture, has asked for it late
            return (yield)
        from ..._measure.fake.dry_run import DryRun

        run = self._run = DryRun(kernels, [fixturedef.func])
        request.addfinalizer(run.tidy)
        try:
            run.begin()
            return (yield)
        finally:
            self._run = None
            run.end()

    def _keep_from_real_tests(self, fixturedef: Any, request: pytest.FixtureRequest) -> None:
        """One may yet ask for it with `getfixturevalue`, which no hook tells. It is made anew."""
        execute = fixturedef.execute

        def anew_if_real(request: pytest.FixtureRequest) -> Any:
            if self._item is None:
                fixturedef.finish(request)
            return execute(request)

        fixturedef.execute = anew_if_real
        request.addfinalizer(lambda: vars(fixturedef).pop("execute", None))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if self._item is not item:
            return (yield)
        from ..._measure.fake.values import Untraceable

        self._begin(item)
        try:
            return (yield)
        except Untraceable:
            if (run := item.stash.get(RUN, None)) is None or not run.aside:
                raise
            # The findings tell all that the error does.
            told, run.aside = run.aside, ""
            raise pytest.fail.Exception(told, pytrace=False) from None


def register(config: pytest.Config) -> None:
    config.pluginmanager.register(DryRuns(), "torchperf-dry-runs")
