"""Compares two versions of the code on some of this run's tests."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import pytest

from ..._children.launching import Interpreter, key_of, launch
from ..._children.orders import REDIRECT, SURVEY
from ..._children.process import Launch
from ..._children.scratch import Scratch
from ..._model.details import RefStatus, Standing
from ..._session.configuration import against_budget, timeout_of
from ..._session.gate import GATE
from .checkouts.checkout import Checkout, check_out
from .checkouts.new_tests import changed_tests, renames, with_tests
from .environments.evidence import run_controls, trace_slower
from .environments.interpreter import OtherEnvironment
from .one_pair import ComparedTest
from .pairs import Campaign
from .redirect import Redirect
from .starting import Starter
from .unchanged.survey import Survey, surely_reaches
from .verdicts.comparison import TestComparison
from .verdicts.outcome import Outcome, unchanged
from .verdicts.upgrade import Upgrade

#: Where the ref's side runs, if not in this process's environment.
OTHER_ENVIRONMENT = pytest.StashKey[OtherEnvironment]()
#: Added to a test's timeout, since a side pays for imports that earlier tests pay for here.
_IMPORTS_S = 10.0
#: The sides only measure. A test that is newly marked has to be measured at the ref as well.
_SIDE_OPTIONS = {
    "torchperf_mode": "warn",
    "torchperf_all": True,
    "torchperf_update": False,
    "torchperf_accept": False,
    "torchperf_strict": False,
    "benchmark_only": False,
    "benchmark_skip": False,
    "tbstyle": "line",
}


@dataclass(frozen=True)
class Compared:
    #: By each test's key.
    outcomes: dict[str, Outcome]
    pairs: int


def _described(checkout: Checkout) -> tuple[str, str, list[str], list[str]]:
    return str(checkout.reference.tree), str(checkout.root), checkout.shared, checkout.changed


def _relative(checkout: Checkout, file: Path | str) -> str:
    path, tree = Path(file).resolve(), checkout.reference.tree
    return path.relative_to(tree).as_posix() if path.is_relative_to(tree) else str(path)


def _status(entry: ComparedTest, outcome: Outcome, renamed: bool) -> RefStatus:
    if outcome.measurements:
        return "new" if entry.borrowed else "renamed" if renamed else "compared"
    return "failed_on_ref" if entry.lost_at_ref else "not_compared"


class Comparer:
    """It may be used for many comparisons, which then share its warm parents."""

    def __init__(self, config: pytest.Config, environment: Mapping[str, str]) -> None:
        self._config, self._progress = config, config.stash[GATE].progress
        self._environment = {
            key: value
            for key, value in environment.items()
            if not key.startswith(("PYTEST_XDIST_", "PYTEST_CURRENT_TEST", REDIRECT, SURVEY))
        }
        self.scratch = Scratch()
        self.starter = Starter(self.scratch, config.invocation_params.dir, self._environment)
        self._other = config.stash.get(OTHER_ENVIRONMENT, None)
        if self._other:  # each would need a parent of its own, whose luck no pair could cancel
            self.starter.give_up()

    def close(self) -> None:
        with contextlib.closing(self.scratch):
            self.starter.close()

    def compare(
        self,
        items: Sequence[pytest.Item],
        theirs: Checkout,
        ours: Checkout | None = None,
        *,
        once: bool = False,
    ) -> Compared:
        """`ours` is the working tree by default. `once` stops after the first pair."""
        entries = {key_of(item): self._entry(item) for item in items}
        self.exclude(theirs)
        self._progress.open()
        try:
            same = set() if ours or self._other else self._unchanged(items, entries, theirs)
            timed = [entry for key, entry in entries.items() if key not in same]
            outcomes, pairs = self._time(timed, theirs, ours, once=once)
        finally:
            self._progress.status("")
        ref = theirs.reference
        return Compared(dict.fromkeys(same, unchanged(ref.name, ref.commit)) | outcomes, pairs)

    def exclude(self, checkout: Checkout) -> None:
        self.starter.exclude(Redirect(*_described(checkout)).moved)

    def _entry(self, item: pytest.Item) -> ComparedTest:
        case, limit_s = TestComparison(self._config.stash[GATE].settings(item)), timeout_of(item)
        silence_s = limit_s and limit_s + _IMPORTS_S
        return ComparedTest(key_of(item), str(item.path.resolve()), case, silence_s)

    def _unchanged(
        self, items: Sequence[pytest.Item], entries: Mapping[str, ComparedTest], theirs: Checkout
    ) -> set[str]:
        if not theirs.changed:
            return set(entries)
        if theirs.configuring():
            return set()
        is_project, changed = Redirect(*_described(theirs)).moved, set(theirs.changed)

        @cache
        def own(file: str) -> bool | None:
            return _relative(theirs, file) in changed if is_project(file) else None

        reaches = cache(partial(surely_reaches, own=own))
        modules = {key_of(item): getattr(item, "module", None) for item in items}
        doubtful = [entries[key] for key, each in modules.items() if not (each and reaches(each))]
        if doubtful:
            self._progress.status(f"against {theirs.reference.name}: finding what has changed")
        tree, root, _, files = _described(theirs)
        launcher = partial(self._launch, notes={SURVEY: (tree, root, files)})
        return Survey(launcher, self.starter).unchanged(doubtful)

    def _time(
        self, entries: Sequence[ComparedTest], theirs: Checkout, ours: Checkout | None, once: bool
    ) -> tuple[dict[str, Outcome], int]:
        ref, config = theirs.reference, self._config
        files = {entry.file: _relative(theirs, entry.file) for entry in entries}
        absent = {file for file, path in files.items() if not (theirs.root / path).exists()}
        former = renames(theirs, self.scratch.folder()) if absent else {}
        tests = self.changed_tests(theirs, files)
        for entry in entries:
            entry.may_borrow = bool(tests)
            entry.borrowed = entry.file in absent and files[entry.file] not in former
        hybrid = cache(lambda: with_tests(check_out(ref, self.scratch.folder()), tests))

        def launches(files: Sequence[str], borrowed: bool, *, here: bool = False) -> list[Launch]:
            first = (hybrid(), None) if borrowed else (theirs, former)
            return [self.side(files, *first, here=here), self.side(files, ours)]

        say, other, outcomes = self._progress.status, self._other, {}
        campaign = Campaign(
            ref.name, launches, self.starter, say, 0 if once else against_budget(config)
        )
        campaign.run(entries)
        unseen = theirs.unseen(own_packages=other is not None)
        if other:
            for entry in entries:
                entry.case.upgrade = Upgrade(other.differences)
            if other.differences and set(theirs.changed).difference(theirs.unseen()):
                name, here = f"{ref.name} in this environment", partial(launches, here=True)
                run_controls(entries, Campaign(name, here, self.starter, say, budget_s=0))
            trace_slower(entries, launches, self.starter, self.scratch)
        for entry in entries:
            outcome, was = campaign.outcome(entry, unseen), former.get(files[entry.file])
            status = _status(entry, outcome, renamed=was is not None)
            reason = outcome.reason.partition("\n")[0] if not outcome.measurements else ""
            standing = Standing(ref.name, ref.commit, status, reason or was or "")
            if other:
                python = other.interpreter.executable
                standing = replace(standing, python=python, versions=other.differences)
            outcomes[entry.key] = replace(outcome, standing=standing)
        return outcomes, campaign.pairs

    def changed_tests(self, checkout: Checkout, files: Iterable[str]) -> list[str]:
        """What a checkout needs of the working tree to run these test files as they are today."""
        config = self._config
        given = (*files, str(config.inipath or checkout.reference.tree))
        paths = {_relative(checkout, each) for each in given}
        return changed_tests(checkout, paths, config.getini("python_files"))

    def side(
        self,
        files: Sequence[str],
        checkout: Checkout | None,
        former: Mapping[str, str] | None = None,
        *,
        here: bool = False,
    ) -> Launch:
        """With no checkout, it is the working tree's. `here` keeps it in this environment."""
        if checkout is None:
            return self._launch(files)
        tree, redirect = checkout.reference.tree, Redirect(*_described(checkout))
        renamed = {str(tree / new): str(tree / old) for new, old in (former or {}).items()}
        return self._launch(
            files,
            lambda path: redirect.moved(renamed.get(path, path)) or path,
            {REDIRECT: _described(checkout)},
            self._other.interpreter if self._other and not here else None,
        )

    def _launch(
        self,
        files: Sequence[str],
        move: Callable[[str], str] = str,
        notes: Mapping[str, object] | None = None,
        python: Interpreter | None = None,
    ) -> Launch:
        """Each of `notes` is written to a file, which the variable of that name leads to."""
        folder, variables = self.scratch.folder(), {}
        for name, content in (notes or {}).items():
            variables[name] = str(folder / name)
            (folder / name).write_text(json.dumps(content), encoding="utf-8")
        own = launch(
            self._config, folder, files, "paired", self._environment, _SIDE_OPTIONS, move, python
        )
        return replace(own, environment={**own.environment, **variables})
