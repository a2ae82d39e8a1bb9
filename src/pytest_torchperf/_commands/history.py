"""`history [TEST]`: the commits that moved each count, and its drift."""

from __future__ import annotations

import argparse
from pathlib import Path

from .._features.against.checkouts.git import GitError, resolve
from .._features.history import drift, log, page
from .._features.history.repository import Repository
from .._reports.document import ReportError
from .._reports.text import for_terminal, plain
from .console import refuse, say

_NONE = "no commit has baselines. Run pytest --torchperf-update, and commit .torchperf/."
_SHALLOW = (
    "this clone is shallow, so older commits and lower values may be missing. "
    "Run git fetch --unshallow, or set fetch-depth: 0 in actions/checkout."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 2 if there is no history, or a shallow clone has only part of it."
    which = "a test id, a file, a folder, or part of an id (default: every test)"
    parser.add_argument("test", nargs="?", metavar="TEST", help=which)
    target = "also write DIR/index.html, a page with plots"
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help=target)


def _read() -> log.History:
    repository = Repository.around(Path.cwd())
    try:
        head = resolve(repository.tree, "HEAD")
    except GitError:  # nothing has been committed yet
        raise GitError(_NONE) from None
    history = log.read(repository, head.commit)
    if not history.commits:
        raise GitError(_SHALLOW if repository.is_shallow() else _NONE)
    return history


def run(arguments: argparse.Namespace) -> int:
    try:
        history = _read()
        tests = drift.drifts(history, arguments.test)
        lines = list(drift.to_lines(history, tests, every_count=bool(arguments.test)))
        if arguments.output:
            notes = [f"Incomplete: {_SHALLOW}"] * history.cut + drift.notes(history)
            file = page.write(page.to_html(history, tests, notes), arguments.output)
            lines.append(f"Page: {file}")
    except (GitError, ReportError, drift.UnknownTest) as error:
        return refuse(error)
    say(for_terminal("\n".join(map(plain, lines))))
    return refuse(GitError(_SHALLOW)) if history.cut else 0
