"""Reads baselines out of git, with plumbing commands, which no setting of the user's alters."""

from __future__ import annotations

import io
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..against.checkouts.git import GitError, git, git_bytes, listed, top_of
from ..baselines.store import DIRECTORY

#: Files that one git process reads. All of them are in memory at once.
_BATCH = 100
_RENAMES = "-M", "--diff-filter=R"


class Commit(NamedTuple):
    id: str
    date: str
    subject: str
    parents: tuple[str, ...]

    @property
    def short(self) -> str:
        return self.id[:7]


class Edit(NamedTuple):
    """A file's path and blob on both sides of a diff. Where there is no file, there is no blob."""

    old_path: str
    path: str
    old_blob: str
    blob: str


def _edits(fields: Iterable[str]) -> dict[str, list[Edit]]:
    """Git's raw diffs, by the commit whose id stands before them."""
    edits: dict[str, list[Edit]] = {}
    commit, rest = "", iter(fields)
    for field in rest:
        if not field.startswith(":"):
            commit = field
            continue
        *_, old, new, status = field.split()
        paths = [next(rest) for _ in range(1 + status.startswith("R"))]
        blobs = (blob if blob.strip("0") else "" for blob in (old, new))
        edits.setdefault(commit, []).append(Edit(paths[0], paths[-1], *blobs))
    return edits


def _is_baseline(path: str) -> bool:
    return path.endswith(".json")


@dataclass(frozen=True)
class Repository:
    """Paths are from `tree`. Test files, or sources, are named from the folder `prefix` in it."""

    tree: Path
    prefix: str
    #: Git's pathspec for the baselines.
    scope: str

    @classmethod
    def around(cls, folder: Path) -> Repository:
        """With the nearest baselines at or above `folder`, or else with those of every project."""
        tree, folder = top_of(folder), folder.resolve()
        for root in (folder, *folder.parents):
            if root.is_relative_to(tree) and (root / DIRECTORY).is_dir():
                prefix = "".join(f"{part}/" for part in root.relative_to(tree).parts)
                return cls(tree, prefix, f":(literal){prefix}{DIRECTORY}")
        return cls(tree, "", f":(glob)**/{DIRECTORY}/**")

    def source(self, path: str) -> str:
        """The test file whose baseline lies at `path`."""
        return path.removeprefix(self.prefix).replace(f"{DIRECTORY}/", "", 1).removesuffix(".json")

    def commits(self, *revisions: str) -> dict[str, Commit]:
        """Children come before their parents."""
        options = "--topo-order", "--encoding=UTF-8", "--format=%P%x00%ci%x00%s"
        lines = git_bytes(self.tree, "rev-list", *options, *revisions, "--").split(b"\n")
        commits = {}
        for head, body in zip(lines[::2], lines[1::2], strict=False):
            name = head.decode().removeprefix("commit ")
            parents, date, subject = body.decode(errors="replace").split("\0")
            commits[name] = Commit(name, date[:10], subject, tuple(parents.split()))
        return commits

    def _each(self, commits: Iterable[Commit], *options: str) -> dict[str, list[Edit]]:
        pairs = "".join(" ".join((each.id, *each.parents[:1])) + "\n" for each in commits)
        command = "diff-tree", "--stdin", "--root", "-r", "-z", *options
        printed = os.fsdecode(git_bytes(self.tree, *command, given=pairs.encode()))
        return _edits(printed.split("\0")[:-1])

    def edits(self, commits: Iterable[Commit]) -> dict[str, list[Edit]]:
        """The baselines in which each commit differs from its first parent."""
        found = self._each(commits, "--", self.scope).items()
        kept = {name: [each for each in edits if _is_baseline(each.path)] for name, edits in found}
        return {name: edits for name, edits in kept.items() if edits}

    def edits_since(self, commit: str) -> dict[str, str]:
        """The baselines of the working tree that may differ, each with its blob in `commit`."""
        untracked = "--others", "--exclude-standard", "--", self.scope
        blobs = dict.fromkeys(listed(self.tree, "ls-files", *untracked), "")
        tracked = _edits(listed(self.tree, "diff-index", commit, "--", self.scope))
        blobs |= {each.path: each.old_blob for each in tracked.get("", ())}
        return {path: blobs[path] for path in sorted(blobs) if _is_baseline(path)}

    def has_baselines(self) -> bool:
        return any(map(_is_baseline, listed(self.tree, "ls-files", "--", self.scope)))

    def _beside(self, paths: Iterable[str]) -> list[str]:
        """Pathspecs for the test files of these baselines: few, however many the files."""
        starts = {self.source(path).partition("/")[0] for path in paths}
        return [f":(literal){self.prefix}{start}" for start in sorted(starts)]

    def _sources(self, edits: Iterable[Edit]) -> dict[str, str]:
        start = len(self.prefix)
        return {each.old_path[start:]: each.path[start:] for each in edits}

    def renames(self, commits: Sequence[Commit], paths: Iterable[str]) -> dict[str, dict[str, str]]:
        """By commit, the new name of each test file that it renamed."""
        found = self._each(commits, *_RENAMES, "--", *self._beside(paths))
        return {name: self._sources(edits) for name, edits in found.items()}

    def renames_since(self, commit: str, paths: Iterable[str]) -> Mapping[str, str]:
        fields = listed(self.tree, "diff-index", *_RENAMES, commit, "--", *self._beside(paths))
        return self._sources(_edits(fields).get("", ()))

    def contents(self, blobs: Iterable[str]) -> Iterator[bytes | None]:
        """In the order asked for. None stands for no blob."""
        rest = iter(blobs)
        while batch := list(itertools.islice(rest, _BATCH)):
            asked = "".join(f"{blob}\n" for blob in batch if blob).encode()
            stream = io.BytesIO(git_bytes(self.tree, "cat-file", "--batch", given=asked))
            for blob in batch:
                if not blob:
                    yield None
                elif (size := stream.readline().split()[-1]).isdigit():
                    yield stream.read(int(size) + 1)[:-1]
                else:
                    raise GitError(f"this clone lacks the file {blob}. Run: git fetch --refetch")

    def is_shallow(self) -> bool:
        return git(self.tree, "rev-parse", "--is-shallow-repository").strip() == "true"

    def fork_point(self, commit: str) -> str | None:
        """The last commit that HEAD shares with `commit`."""
        try:
            return git(self.tree, "merge-base", commit, "HEAD").strip()
        except GitError:
            return None
