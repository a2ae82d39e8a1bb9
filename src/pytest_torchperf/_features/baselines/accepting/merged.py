"""Which waivers have been merged. They are found by id, so a moved file changes nothing."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ...against.checkouts.git import GitError, git
from ..store import DIRECTORY
from .waivers import ID

_MAIN = ("HEAD", "main", "master")


def _ids(root: Path, commit: str) -> frozenset[str]:
    search = "grep", "--no-color", "-hE", ID.pattern, commit, "--", DIRECTORY
    return frozenset(ID.findall(git(root, *search, differing=True)))


def _commit(root: Path, *command: str) -> str | None:
    with contextlib.suppress(GitError):
        return git(root, *command).strip()
    return None


def merged_into(root: Path, ref: str) -> frozenset[str]:
    """The ids that the ref has, or had when this branch left it: an update may have come since."""
    tip = git(root, "rev-parse", "--verify", f"{ref}^{{commit}}").strip()
    return _ids(root, tip) | _ids(root, _commit(root, "merge-base", tip, "HEAD") or tip)


def merged_since(root: Path, ref: str) -> frozenset[str]:
    """The ids in the branch that `ref` names, or else in the main one. In doubt, none."""
    named = ref.removeprefix("refs/heads/").removeprefix("refs/remotes/")
    # HEAD has a waiver as soon as it is committed.
    for names in ([named] * (named != "HEAD"), _MAIN):
        places = ("refs/remotes/origin", "refs/remotes", "refs/heads")
        refs = (f"{place}/{name}" for name in names for place in places)
        if tips := {
            tip for ref in refs if (tip := _commit(root, "show-ref", "--verify", "-s", ref))
        }:
            with contextlib.suppress(GitError):
                return frozenset().union(*(merged_into(root, tip) for tip in tips))
    return frozenset()
