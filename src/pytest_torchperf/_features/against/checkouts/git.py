"""Finds the repository and the commit to compare with. Nothing here writes to the repository."""

from __future__ import annotations

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

# Git sets these for its hooks, and they would lead every command to the user's index.
_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
# Each of these would run the user's programs, write into .git or leave files out.
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.ignoreStat=false",
    "core.checkStat=default",
    "index.sparse=false",
    "submodule.recurse=false",
    *(f"filter.lfs.{key}" for key in ("clean=", "smudge=", "process=", "required=false")),
)


class GitError(Exception):
    """The ref cannot be had. The text gives the cause and the cure."""


@dataclass(frozen=True)
class GitRef:
    #: As the user wrote it.
    name: str
    commit: str
    #: The top of the working tree, with links resolved.
    tree: Path


def git_bytes(
    folder: Path,
    *arguments: str,
    index: Path | None = None,
    differing: bool = False,
    given: bytes = b"",
) -> bytes:
    """`differing` admits the status 1, by which a diff says that it found something."""
    environment = {key: value for key, value in os.environ.items() if key not in _LOCATIONS}
    environment |= {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    if index is not None:
        environment["GIT_INDEX_FILE"] = str(index)
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    try:
        done = subprocess.run(
            ["git", *settings, *arguments],
            cwd=folder,
            env=environment,
            input=given,
            capture_output=True,
        )
    except OSError as error:
        raise GitError(f"git could not be run ({error}). Install it, or put it on PATH") from None
    if done.returncode not in (0, differing):
        raise GitError(done.stderr.decode(errors="replace").strip() or f"git {arguments[0]} failed")
    return done.stdout


def git(folder: Path, *arguments: str, index: Path | None = None, differing: bool = False) -> str:
    return os.fsdecode(git_bytes(folder, *arguments, index=index, differing=differing))


def listed(folder: Path, command: str, *arguments: str, index: Path | None = None) -> list[str]:
    return git(folder, command, "-z", *arguments, index=index).split("\0")[:-1]


def _fetch_command(remotes: list[str], name: str, shallow: bool) -> str:
    remote = "origin" if "origin" in remotes or not remotes else remotes[0]
    start = re.split(r"[~^]", name)[0]
    if start != name and shallow:
        return f"git fetch --unshallow {remote}"
    depth = " --depth=1" if shallow else ""
    if re.fullmatch(r"[0-9a-f]{40,64}", start):
        return f"git fetch{depth} {remote} {start}"
    if re.fullmatch(r"[0-9a-f]{7,39}", start):  # a server does not take a shortened hash
        return f"git fetch{' --unshallow' * shallow} {remote}"
    owner, _, branch = start.partition("/")
    if owner in remotes and branch:
        return f"git fetch{depth} {owner} {branch}:refs/remotes/{start}"
    return f"git fetch{depth} {remote} {start}:{start}"


def _commit(tree: Path, name: str) -> str | None:
    try:
        found = git(tree, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}").strip()
    except GitError:
        return None
    return found if found.isalnum() else None


def top_of(folder: Path) -> Path:
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel").rstrip("\r\n")).resolve()
    except GitError as error:
        if "not a git repository" in str(error):
            cure = "Run this in a clone of the project"
            raise GitError(f"{folder} is not in a git repository. {cure}") from None
        raise


def resolve(folder: Path, name: str) -> GitRef:
    """The commit that `name` means in the repository that holds `folder`."""
    if not name.strip() or name.startswith("-"):
        raise GitError("it needs a branch, a tag or a commit, such as origin/main")
    tree = top_of(folder)
    if commit := _commit(tree, name):
        return GitRef(name, commit, tree)
    remotes = git(tree, "remote").split()
    for remote in remotes:
        if _commit(tree, f"{remote}/{name}"):
            raise GitError(f"unknown ref {name!r}. Did you mean '{remote}/{name}'?")
    shallow = git(tree, "rev-parse", "--is-shallow-repository").strip() == "true"
    fetch = _fetch_command(remotes, name, shallow)
    if shallow:
        raise GitError(f"this shallow clone does not have {name!r}. Fetch it first: {fetch}")
    hint = f". If the remote has it: {fetch}" if remotes else ". To list them: git show-ref"
    raise GitError(f"unknown ref {name!r}: no such branch, tag or commit in {tree}{hint}")
