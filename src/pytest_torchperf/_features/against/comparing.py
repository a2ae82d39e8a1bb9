"""Compares the selected tests with a git ref, once, before any of them runs in the usual way."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from time import monotonic
from typing import Any

import pytest
from filelock import FileLock

from ..._children.launching import key_of, launch
from ..._children.orders import REDIRECT
from ..._children.process import Launch
from ..._children.scratch import Scratch
from ..._model.codec import encode
from ..._model.files import replace_file
from ..._model.units import plural, seconds
from ..._reports.text import for_terminal
from ..._session import roles
from ..._session.configuration import against_budget, runs_nothing, timeout_of
from ..._session.gate import GATE
from .checkout import Checkout, check_out
from .git import GitError, resolve
from .pairs import Campaign, ComparedTest
from .plugin import adopt
from .redirect import Redirect
from .starting import Starter
from .verdicts.comparison import TestComparison
from .verdicts.findings import unseen_line
from .verdicts.outcome import Outcome, refused

_HANDOVER = "torchperf_against"
_VERDICTS = "verdicts.json"
_REASONS_SHOWN = 10
#: Added to a test's timeout, since a side pays for imports that earlier tests pay for here.
_IMPORTS_S = 10.0
#: The sides only measure. A test that is newly marked has to be measured at the ref as well.
_SIDE_OPTIONS = {
    "torchperf_mode": "warn",
    "torchperf_all": True,
    "torchperf_update": False,
    "torchperf_strict": False,
    "benchmark_only": False,
    "benchmark_skip": False,
    "tbstyle": "line",
}


def _refusal(name: str, cause: object) -> pytest.UsageError:
    return pytest.UsageError(f"torchperf: --torchperf-against={name}: {cause}")


def _left_out(outcomes: Mapping[str, Outcome]) -> list[str]:
    """A line for each reason why tests were not compared."""
    tests: dict[str, list[str]] = {}
    for test, outcome in outcomes.items():
        if outcome.verdict != "inconclusive" and not outcome.measurements:
            tests.setdefault(outcome.reason.partition("\n")[0], []).append(test)
    lines = [
        f"{first}{f' and {len(rest)} more' if rest else ''} not compared: {reason}"
        for reason, (first, *rest) in tests.items()
    ]
    hidden = len(lines) - _REASONS_SHOWN
    return lines[:_REASONS_SHOWN] + [f"and {plural(hidden, 'more reason')}"] * (hidden > 0)


class Against:
    def __init__(self, config: pytest.Config, name: str) -> None:
        self._config, self._budget_s = config, against_budget(config)
        try:
            self._reference = resolve(config.rootpath, name)
        except GitError as error:
            try:  # a configuration file above the repository
                self._reference = resolve(config.invocation_params.dir, name)
            except GitError:
                raise _refusal(name, error) from None
        self._environment = dict(config.stash.get(roles.ENVIRONMENT, os.environ))
        #: Where the verdicts are left, for xdist's other workers and for the closing summary.
        self._meeting: Path | None = None
        handed = getattr(config, "workerinput", {}).get(_HANDOVER)
        if handed is not None and os.path.isdir(handed["meeting"]):
            self._meeting, self._environment = Path(handed["meeting"]), handed["environment"]
        self._environment = {
            key: value
            for key, value in self._environment.items()
            if not key.startswith(("PYTEST_XDIST_", "PYTEST_CURRENT_TEST", REDIRECT))
        }
        #: All that the comparison holds: its folder and its warm parents.
        self._held = contextlib.ExitStack()
        config.add_cleanup(self._held.close)

    @cached_property
    def _scratch(self) -> Scratch:
        return self._held.enter_context(contextlib.closing(Scratch()))

    @cached_property
    def _starter(self) -> Starter:
        starter = Starter(self._scratch, self._config.invocation_params.dir, self._environment)
        return self._held.enter_context(contextlib.closing(starter))

    def pytest_sessionstart(self) -> None:
        """The first warm parent imports torch while this process does."""
        config = self._config
        spread = hasattr(config, "workerinput") or config.getoption("tx", None)
        if not (spread or runs_nothing(config)):
            self._starter.warm_up()

    def _meeting_place(self) -> Path:
        if self._meeting is None:
            scratch = Scratch()
            self._config.add_cleanup(scratch.close)
            self._meeting = scratch.path
        return self._meeting

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        meeting = str(self._meeting_place())
        node.workerinput[_HANDOVER] = {"meeting": meeting, "environment": self._environment}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        config = self._config
        broken = session.testsfailed and not config.option.continue_on_collection_errors
        items = list(filter(config.stash[GATE].measures, session.items))
        with self._held:
            if items and not (broken or runs_nothing(config)):
                self._judge(items)
        return (yield)

    def _judge(self, items: Sequence[pytest.Item]) -> None:
        file = self._meeting_place() / _VERDICTS
        # Under xdist one worker compares while the others wait, so nothing else runs meanwhile.
        with FileLock(file.with_suffix(".lock")):
            if not file.exists():
                replace_file(file, json.dumps(self._compare(items)).encode())
        outcomes = json.loads(file.read_text("utf-8"))["outcomes"]
        for item in items:
            adopt(item, outcomes[key_of(item)])

    def _compare(self, items: Sequence[pytest.Item]) -> dict[str, Any]:
        gate, name, started = self._config.stash[GATE], self._reference.name, monotonic()
        entries = {}
        for item in items:
            key, case, limit_s = key_of(item), TestComparison(gate.settings(item)), timeout_of(item)
            silence_s = limit_s and limit_s + _IMPORTS_S
            entries[key] = ComparedTest(key, str(item.path.resolve()), case, silence_s)
        gate.progress.open()
        with self._held:
            self._held.callback(gate.progress.status, "")
            try:
                checkout = check_out(self._reference, self._scratch.folder())
            except (GitError, OSError) as error:
                if not hasattr(self._config, "workerinput"):
                    raise _refusal(name, f"it could not be checked out: {error}") from None
                # xdist turns a worker's usage error into a crash.
                reason = f"{name} could not be checked out: {error}"
                failed = encode(refused(reason))
                return {"outcomes": dict.fromkeys(entries, failed), "summary": [reason]}
            launcher = partial(self._launches, checkout, self._scratch)
            tree, root = str(self._reference.tree), str(checkout.root)
            self._starter.exclude(Redirect(tree, root, checkout.shared, ()).moved)
            campaign = Campaign(name, launcher, self._starter, gate.progress.status, self._budget_s)
            outcomes = campaign.run(list(entries.values()), checkout.unseen())
        compared = sum(bool(outcome.measurements) for outcome in outcomes.values())
        summary = [
            f"compared {compared} of {plural(len(entries), 'test')} with {name} "
            f"({self._reference.commit[:10]}) in {plural(campaign.pairs, 'pair')} of processes, "
            f"{seconds(monotonic() - started)}"
        ]
        summary += _left_out({item.nodeid: outcomes[key_of(item)] for item in items})
        if unseen := checkout.unseen():
            summary.append(unseen_line(unseen, name))
        return {"outcomes": encode(outcomes), "summary": summary}

    def _launches(self, checkout: Checkout, scratch: Scratch, files: Sequence[str]) -> list[Launch]:
        fields = str(self._reference.tree), str(checkout.root), checkout.shared, checkout.changed
        redirect, described = Redirect(*fields), scratch.folder() / "redirect.json"
        described.write_text(json.dumps(fields), encoding="utf-8")
        plain = self._environment
        theirs, ours = (
            launch(self._config, scratch.folder(), files, "paired", plain, _SIDE_OPTIONS, move)
            for move in (lambda path: redirect.moved(path) or path, str)
        )
        return [replace(theirs, environment={**theirs.environment, REDIRECT: str(described)}), ours]

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._meeting is not None and (self._meeting / _VERDICTS).exists():
            for line in json.loads((self._meeting / _VERDICTS).read_text("utf-8"))["summary"]:
                terminalreporter.write_line(for_terminal(f"torchperf: {line}"))
