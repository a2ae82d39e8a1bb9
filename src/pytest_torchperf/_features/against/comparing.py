"""Compares the selected tests with a git ref, once, before any of them runs in the usual way."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Generator, Sequence
from functools import cached_property
from pathlib import Path
from time import monotonic
from typing import Any

import pytest
from filelock import FileLock

from ..._children.launching import key_of
from ..._children.scratch import Scratch
from ..._model.codec import encode
from ..._model.files import replace_file
from ..._reports.text import for_terminal
from ..._session import roles
from ..._session.configuration import against_budget, runs_nothing
from ..._session.gate import GATE
from .checkouts.checkout import check_out
from .checkouts.git import GitError, GitRef, resolve
from .comparer import OTHER_ENVIRONMENT, Comparer
from .environments.interpreter import InterpreterError, examine
from .handover import adopt
from .summary import summary
from .verdicts.outcome import refused

REFERENCE = pytest.StashKey[GitRef]()
_HANDOVER = "torchperf_against"
_VERDICTS = "verdicts.json"


def _refusal(name: str, cause: object) -> pytest.UsageError:
    return pytest.UsageError(f"torchperf: --torchperf-against={name}: {cause}")


class Against:
    def __init__(self, config: pytest.Config, name: str) -> None:
        self._config = config
        against_budget(config)  # a bad one is refused before any test
        try:
            self._reference = resolve(config.rootpath, name)
        except GitError as error:
            try:  # a configuration file above the repository
                self._reference = resolve(config.invocation_params.dir, name)
            except GitError:
                raise _refusal(name, error) from None
        config.stash[REFERENCE] = self._reference
        self._environment = dict(config.stash.get(roles.ENVIRONMENT, os.environ))
        #: Where the verdicts are left, for xdist's other workers and for the closing summary.
        self._meeting: Path | None = None
        handed = getattr(config, "workerinput", {}).get(_HANDOVER)
        if handed is not None and os.path.isdir(handed["meeting"]):
            self._meeting, self._environment = Path(handed["meeting"]), handed["environment"]
        if (python := config.getoption("torchperf_python")) is not None:
            try:
                other = examine(python, config.invocation_params.dir, self._environment)
            except InterpreterError as error:
                raise pytest.UsageError(
                    f"torchperf: --torchperf-python={python}: {error}"
                ) from None
            config.stash[OTHER_ENVIRONMENT] = other
        #: The comparer's folder and processes.
        self._held = contextlib.ExitStack()
        config.add_cleanup(self._held.close)

    @cached_property
    def _comparer(self) -> Comparer:
        comparer = Comparer(self._config, self._environment)
        return self._held.enter_context(contextlib.closing(comparer))

    def pytest_sessionstart(self) -> None:
        """The first warm parent imports torch while this process does."""
        config = self._config
        spread = hasattr(config, "workerinput") or config.getoption("tx", None)
        if not (spread or runs_nothing(config)):
            self._comparer.starter.warm_up()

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
        name, started = self._reference.name, monotonic()
        if "torch" in sys.modules:  # the first test needs these, and the warm parent is still busy
            from ..._session import fixture, run  # noqa: F401
        try:
            with self._held:
                checkout = check_out(self._reference, self._comparer.scratch.folder())
                compared = self._comparer.compare(items, checkout)
        except (GitError, OSError) as error:
            if not hasattr(self._config, "workerinput"):
                raise _refusal(name, f"it could not be checked out or run: {error}") from None
            # xdist turns a worker's usage error into a crash.
            reason = f"{name} could not be checked out or run: {error}"
            failed = encode(refused(reason))
            return {"outcomes": dict.fromkeys(map(key_of, items), failed), "summary": [reason]}
        outcomes = {item.nodeid: compared.outcomes[key_of(item)] for item in items}
        other = self._config.stash.get(OTHER_ENVIRONMENT, None)
        lines = summary(outcomes, checkout, other, compared.pairs, monotonic() - started)
        return {"outcomes": encode(compared.outcomes), "summary": lines}

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._meeting is not None and (self._meeting / _VERDICTS).exists():
            for line in json.loads((self._meeting / _VERDICTS).read_text("utf-8"))["summary"]:
                terminalreporter.write_line(for_terminal(f"torchperf: {line}"))
