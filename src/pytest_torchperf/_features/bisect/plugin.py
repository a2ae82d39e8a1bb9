"""Lets pytest collect today's tests, and then compares commits on them in place of a run."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Collection, Generator, Sequence
from pathlib import Path

import pytest

from ..._children.launching import UNATTENDED, key_of
from ..._model.results import Finding
from ..._session import roles
from ..._session.gate import GATE
from ..against.checkouts.checkout import Checkout, check_out
from ..against.checkouts.git import GitError, GitRef
from ..against.checkouts.new_tests import with_tests
from ..against.comparer import Comparer
from ..against.verdicts.outcome import Outcome
from .commits import Commit, History
from .search import Bisected, Comparison, Question, Search

#: A checkout may be large. This many serve the good commit and the last steps of a search.
_CHECKOUTS_KEPT = 4
#: Only errors are printed, and nothing is recorded.
_OPTIONS = {**UNATTENDED, "verbose": -2, "torchperf_update": False, "torchperf_profile": False}
_COMPARED = ("pass", "fail", "inconclusive", "note")


class Runner:
    """Compares two commits, each with today's test files in place of its own."""

    def __init__(self, comparer: Comparer, tree: Path, items: Sequence[pytest.Item]) -> None:
        self._comparer, self._tree, self._items = comparer, tree, items
        #: Each with its folder; the one that was used last comes last.
        self._checkouts: dict[Commit, tuple[Checkout, Path]] = {}

    def _checkout(self, commit: Commit) -> Checkout:
        if (known := self._checkouts.pop(commit, None)) is None:
            folder = self._comparer.scratch.folder()
            checkout = check_out(GitRef(commit.short, commit.hash, self._tree), folder)
            tests = self._comparer.changed_tests(checkout, {str(item.path) for item in self._items})
            known = with_tests(checkout, tests), folder
        self._checkouts[commit] = known
        if len(self._checkouts) > _CHECKOUTS_KEPT:
            shutil.rmtree(self._checkouts.pop(next(iter(self._checkouts)))[1], ignore_errors=True)
        return known[0]

    def __call__(
        self, earlier: Commit, later: Commit, tests: Collection[str], *, once: bool
    ) -> Comparison:
        sides = []
        for commit in (earlier, later):
            try:
                sides.append(self._checkout(commit))
            except GitError as error:
                why = f"{commit.short} could not be checked out: {error}"
                return Comparison({}, dict.fromkeys(tests, why), lost_earlier=commit == earlier)
        items = [item for item in self._items if item.nodeid in tests]
        compared = self._comparer.compare(items, sides[0], sides[1], once=once)
        return _gathered({item.nodeid: compared.outcomes[key_of(item)] for item in items}, later)


def _gathered(outcomes: dict[str, Outcome], later: Commit) -> Comparison:
    findings: dict[Question, Finding] = {}
    lost = {}
    for test, outcome in outcomes.items():
        every = [(name, f) for name, each in outcome.measurements.items() for f in each.findings]
        own = {
            Question(test, name, found.metric): found
            for name, found in every
            if found.verdict in _COMPARED and found.limit is not None
        }
        findings |= own
        if not own:
            why = every[0][1].headline if every else outcome.reason.partition("\n")[0]
            lost[test] = why.replace("the working tree", later.short)
    earlier = any(outcomes[test].verdict != "inconclusive" for test in lost)
    return Comparison(findings, lost, earlier)


class Bisecting:
    def __init__(self, history: History, say: Callable[[str], None]) -> None:
        self._history, self._say = history, say
        #: None unless there were tests to compare, and the search ran to its end.
        self.found: Bisected | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, object, object]:
        early_config.known_args_namespace.no_cov = True  # it starts before options can be changed
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        config.stash[roles.FOLLOWER] = config.stash[roles.CHILD] = True
        for name, value in _OPTIONS.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        return (yield)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config = session.config
        if config.getoption("torchperf_python", None):
            raise pytest.UsageError("torchperf: bisect takes no --torchperf-python")
        comparer = Comparer(config, config.stash.get(roles.ENVIRONMENT, os.environ))
        config.add_cleanup(comparer.close)
        comparer.starter.warm_up()
        self._comparer = comparer

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.testsfailed and not session.config.option.continue_on_collection_errors:
            return None  # pytest tells of the errors
        if items := list(filter(session.config.stash[GATE].measures, session.items)):
            history = self._history
            search = Search(history, Runner(self._comparer, history.tree, items), self._say)
            self.found = search.run(history.good, history.head, [item.nodeid for item in items])
        return True
