"""pytest-benchmark: its switches apply to our tests, and our timings appear in its results."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from ..._session import roles
from ..._session.configuration import is_marked, opted_in
from ..._session.gate import GATE, RUN

#: pytest-benchmark's options that ask for results.
_OUTPUTS = ("json", "save", "autosave", "compare", "histogram", "only")
#: Topics of notes on a report.
_SOURCE, _UNMEASURED = "benchmark", "unmeasured"


def _option(config: pytest.Config, name: str) -> bool:
    return bool(config.getoption(f"benchmark_{name}", False))


class Selection:
    """`--benchmark-skip` and `--benchmark-only` look for the fixture's name, and nothing else."""

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        # Tests that only --torchperf-all marks are not skipped: that would be the whole suite.
        counts = is_marked if _option(config, "only") else opted_in
        ours = [item for item in items if isinstance(item, pytest.Function) and counts(item)]
        # Parametrized tests share one list, so it is replaced, and only for as long as needed.
        names = [item.fixturenames for item in ours]
        for item in ours:
            item.fixturenames = [*item.fixturenames, "benchmark"]
        try:
            return (yield)
        finally:
            for item, own in zip(ours, names, strict=True):
                item.fixturenames = own


class Disabled:
    """`--benchmark-disable` often sits in `addopts`, where it must not open the gate unnoticed."""

    def pytest_runtest_call(self, item: pytest.Item) -> None:
        if is_marked(item):
            item.config.stash[GATE].results.note(_UNMEASURED, True)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        tests = terminalreporter.config.stash[GATE].results.notes[_UNMEASURED]
        if tests and roles.writes(terminalreporter.config):
            from ..._model.units import plural

            terminalreporter.write_line(
                f"torchperf: --benchmark-disable left {plural(len(tests), 'test')} "
                "unmeasured; see --benchmark-enable.",
                yellow=True,
            )


class Publisher:
    """Samples travel on the report, so the process that saves need not be the one that timed."""

    _failure = ""

    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        if (run := item.stash.get(RUN, None)) and run.payload:
            from .entries import source_of

            samples = {each.seen.name: each.seen.samples for each in run.judged}
            item.config.stash[GATE].results.note(_SOURCE, source_of(item, samples))

    # Outermost, because pytest-benchmark saves at the start of its own wrapper.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        results = session.config.stash[GATE].results
        if results.payloads and roles.writes(session.config):
            from .entries import add_entries, source_of

            # An isolated test ran in a process that was not asked for benchmark results.
            sources = results.notes[_SOURCE]
            for item in session.items:
                if item.nodeid in results.payloads and item.nodeid not in sources:
                    sources[item.nodeid] = source_of(item, {})
            try:
                for test_id, payload in results.payloads.items():
                    if payload.body_passed:
                        source = sources.get(test_id, {})
                        add_entries(session.config, test_id, source, payload.measurements)
            except (AttributeError, ImportError, TypeError) as error:
                self._failure = f"{type(error).__name__}: {error}"
        return (yield)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._failure:
            terminalreporter.write_line(
                "torchperf: timings are missing from pytest-benchmark's results, because this "
                f"version of it works differently ({self._failure}).",
                yellow=True,
            )


class Adoption:
    """Hands the `benchmark` fixture of a measured test to `Adopted`."""

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        value = yield
        if fixturedef.argname == "benchmark" and isinstance(request.node, pytest.Item):
            gate = request.config.stash[GATE]
            if gate.measures(request.node):
                from .adoption import Adopted

                # If its methods are not the expected ones, the test is watched as usual.
                run, what = gate.run(request.node), "joining pytest-benchmark's fixture"
                run.recording.tools.errors.guard(what, Adopted, value, run)
        return value


def register(config: pytest.Config) -> None:
    if not hasattr(config.option, "benchmark_disable"):  # -p no:benchmark
        return
    plugins, gate = config.pluginmanager, config.stash[GATE]
    if _option(config, "skip") or _option(config, "only"):
        plugins.register(Selection(), "torchperf-benchmark-selection")
    # The options, not its session's `disabled`, which xdist also sets.
    if _option(config, "disable") and not _option(config, "enable"):
        gate.passthrough = True
        plugins.register(Disabled(), "torchperf-benchmark-disabled")
        return
    plugins.register(Adoption(), "torchperf-benchmark-adoption")
    if any(_option(config, name) for name in _OUTPUTS):
        plugins.register(Publisher(), "torchperf-benchmark-publisher")
