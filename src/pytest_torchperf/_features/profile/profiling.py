"""Traces the tests when all have run, in other processes, so that no figure can feel it."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from ..._model.details import RefStatus
from ..._model.traces import FOLDER, SUFFIX, Trace, trace_path
from ..._model.units import plural
from ..._reports.text import for_terminal
from ..._session import roles
from ..._session.gate import GATE
from ..._session.reporting import REPORT_FOLDER
from ..against.checkouts.checkout import Checkout, check_out
from ..against.checkouts.git import GitError
from ..against.checkouts.new_tests import renames, with_tests
from ..against.comparer import Comparer
from ..against.comparing import REFERENCE
from . import TOPIC
from .tracing import Tracing, Wanted

_PROBLEMS_SHOWN = 5


def _status(test: Wanted) -> RefStatus | None:
    standing = test.result.measurements[0].details.against
    return standing.status if standing else None


class Profiling:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._gate = config, config.stash[GATE]
        self._lines: list[str] = []
        #: Where each traced file was put.
        self._stored: dict[str, str] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            result = yield
        except (session.Failed, KeyboardInterrupt) as stop:
            if type(stop) is not KeyboardInterrupt:  # xdist ends a run with `-x` by a subclass
                self._profile()
            raise
        self._profile()
        return result

    def _wanted(self) -> list[Wanted]:
        results = self._gate.results
        return [
            Wanted(result, *results.notes[TOPIC][test])
            for test, result in results.tests.items()
            if result.measurements and results.payloads[test].body_passed
        ]

    def _profile(self) -> None:
        if not (tests := self._wanted()):
            return
        config, folder = self._config, self._config.stash[REPORT_FOLDER]
        self._gate.progress.open()
        self._gate.progress.say(f"tracing {plural(len(tests), 'test')}")
        comparer = Comparer(config, config.stash.get(roles.ENVIRONMENT, os.environ))
        try:
            with contextlib.closing(comparer):
                (folder / FOLDER).mkdir(parents=True, exist_ok=True)
                for earlier in (folder / FOLDER).glob(f"*{SUFFIX}"):
                    earlier.unlink()
                self._trace_ref(comparer, tests)
                self._trace(comparer, tests)
        except (GitError, OSError) as error:
            self._lines.append(f"the traces could not be made: {error}")
        self._lines.append(
            f"{plural(len(self._stored), 'trace')} in {_shown(folder / FOLDER, config)}. "
            "Open them at https://ui.perfetto.dev"
        )

    def _trace_ref(self, comparer: Comparer, tests: Sequence[Wanted]) -> None:
        own = [test for test in tests if _status(test) in ("compared", "renamed")]
        new = [test for test in tests if _status(test) == "new"]
        if not (own or new):
            return
        reference = self._config.stash[REFERENCE]
        checkout = check_out(reference, comparer.scratch.folder())
        comparer.exclude(checkout)
        former = renames(checkout, comparer.scratch.folder())
        self._trace(comparer, own, checkout, former)
        changed = comparer.changed_tests(checkout, [test.file for test in new])
        self._trace(comparer, new, with_tests(checkout, changed))

    def _trace(
        self,
        comparer: Comparer,
        wanted: Sequence[Wanted],
        checkout: Checkout | None = None,
        former: Mapping[str, str] | None = None,
    ) -> None:
        traced = Tracing(comparer, partial(comparer.side, checkout=checkout, former=former))
        traced.run(wanted)
        ref = checkout.reference.name if checkout else ""
        tests = self._gate.results.tests
        for test, traces in traced.traces.items():
            measurements = []
            for each in tests[test].measurements:
                # A sweep is shown by its last size.
                names = [n for n in traces if n == each.name or n.startswith(f"{each.name}[")]
                own = [self._store(traces[name], test, each.name, ref) for name in names[-1:]]
                details = replace(each.details, traces=[*each.details.traces, *own])
                measurements.append(replace(each, details=details))
            tests[test] = replace(tests[test], measurements=measurements)
        side = f"{ref}'s side" if ref else "its process"
        problems = [f"{test} was not traced: {side} {why}" for test, why in traced.problems.items()]
        self._lines += problems[:_PROBLEMS_SHOWN]
        if more := problems[_PROBLEMS_SHOWN:]:
            self._lines.append(f"{plural(len(more), 'more test')} not traced")

    def _store(self, trace: Trace, test: str, measurement: str, ref: str) -> Trace:
        """Measurements that share a trace share its file."""
        if trace.path not in self._stored:
            path = trace_path(test, measurement, of_ref=bool(ref))
            shutil.move(trace.path, self._config.stash[REPORT_FOLDER] / path)
            self._stored[trace.path] = path
        return replace(trace, path=self._stored[trace.path], ref=ref)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for line in self._lines:
            terminalreporter.write_line(for_terminal(f"torchperf: {line}"))


def _shown(folder: Path, config: pytest.Config) -> Path:
    start = config.invocation_params.dir
    return folder.relative_to(start) if folder.is_relative_to(start) else folder
