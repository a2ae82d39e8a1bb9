"""`bisect`: the first commit that made today's tests slower, or added work."""

from __future__ import annotations

import argparse
import contextlib
import sys
from pathlib import Path

import pytest

from .._children.scratch import Scratch
from .._features.against.checkouts.git import GitError
from .._features.bisect.commits import History
from .._features.bisect.plugin import Bisecting
from .._features.bisect.telling import left_out, tell
from .._reports.text import for_terminal
from .console import FAILED, refuse, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 0 if it names a commit, 1 if it cannot, 2 if it cannot search."
    parser.add_argument("good", metavar="GOOD", help="a commit from before the slowdown")
    chosen = "which tests to run, and how"
    parser.add_argument("pytest", nargs=argparse.REMAINDER, metavar="PYTEST_ARGUMENTS", help=chosen)


def _say(text: str) -> None:
    say(for_terminal(text))


def _run_pytest(plugin: Bisecting, history: History, given: list[str]) -> int:
    """Neither Python nor pytest leaves a cache in the user's checkout."""
    with contextlib.closing(Scratch()) as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)
        # With a ref, the sides read no baseline.
        added = [f"--torchperf-against={history.good.hash}", f"-ocache_dir={scratch.folder()}"]
        return pytest.main([*added, *given], plugins=[plugin])


def run(arguments: argparse.Namespace) -> int:
    try:
        history = History(Path.cwd(), arguments.good)
    except GitError as error:
        return refuse(GitError(f"bisect: {error}"))
    plugin = Bisecting(history, _say)
    status = _run_pytest(plugin, history, arguments.pytest)
    if (found := plugin.found) is None:
        ended = status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        none = "no selected test is measured. Mark one with torchperf, or add --torchperf-all"
        return refuse(Exception(f"bisect: {'pytest stopped early' if ended else none}"))
    if not found.overall.findings:
        headline = f"bisect: no test could be compared between {arguments.good} and HEAD"
        return refuse(Exception("\n".join([headline, *left_out(found)])))
    for line in (*left_out(found), *tell(found, arguments.good)):
        _say(line)
    return 0 if found.suspects and found.suspects[-1].is_certain else FAILED
