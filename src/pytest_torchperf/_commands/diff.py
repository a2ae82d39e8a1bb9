"""`diff REF`: what the baselines gained and lost since REF, as Markdown."""

from __future__ import annotations

import argparse
from pathlib import Path

from .._features.against.checkouts.git import GitError, GitRef, resolve
from .._features.baselines.format import BaselineError
from .._features.history.comment import to_markdown
from .._features.history.difference import Difference, since
from .._features.history.repository import Repository
from .._reports.markup import code
from .._reports.text import plain
from .console import refuse, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 2 if the ref or one of today's baselines cannot be read."
    parser.add_argument("ref", metavar="REF", help="a branch, tag or commit, such as origin/main")


def _start(repository: Repository, ref: GitRef) -> tuple[str, list[str]]:
    """The commit to compare with, and a note unless that is plainly the right one."""
    fork = repository.fork_point(ref.commit)
    if fork is None:
        note = f"This clone has no commit that HEAD shares with {code(ref.name)}, so changes "
        note += "made there are listed too, in reverse."
        cure = " The clone is shallow: run <code>git fetch --unshallow</code>."
        return ref.commit, [note + cure * repository.is_shallow()]
    # What the ref has gained in the meantime is not this branch's doing.
    note = f"Compared with {fork[:7]}, where this branch left {code(ref.name)}."
    return fork, [note] if fork != ref.commit else []


def run(arguments: argparse.Namespace) -> int:
    try:
        repository = Repository.around(Path.cwd())
        commit, notes = _start(repository, resolve(repository.tree, arguments.ref))
        difference = since(repository, commit)
        if difference == Difference() and not repository.has_baselines():
            notes.append("Git has no baselines. Run <code>pytest --torchperf-update</code>.")
    except GitError as error:
        return refuse(error)
    say(to_markdown(difference, arguments.ref, notes))
    if broken := difference.broken_now:
        lines = [f"{plain(path)} cannot be read: {cause}." for path, cause in broken.items()]
        return refuse(BaselineError("\n".join([*lines, "Repair it, or restore it from git."])))
    return 0
