"""The commits between a good one and HEAD."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from ..against.checkouts.git import GitError, git, resolve

#: The dot keeps a line for an empty subject.
_LOG = ("rev-list", "--format=%P%n.%s", "--encoding=UTF-8")


@dataclass(frozen=True)
class Commit:
    hash: str
    subject: str = field(default="", compare=False)
    parents: tuple[str, ...] = field(default=(), compare=False)

    @property
    def short(self) -> str:
        return self.hash[:10]

    def __str__(self) -> str:
        return f"{self.short} {self.subject}"


class History:
    def __init__(self, folder: Path, good: str) -> None:
        """Raises GitError unless `good` is an earlier commit of the branch in `folder`."""
        start = resolve(folder, good)
        self.tree = start.tree
        self.good, self.head = self.commit(start.commit), self.commit("HEAD")
        if self.good == self.head:
            raise GitError(
                f"{good} is HEAD itself. Give an earlier commit; for changes that are not "
                "committed, run pytest --torchperf-against=HEAD"
            )
        if (base := self.base(self.good, self.head)) != self.good:
            raise GitError(f"{good} is not an ancestor of HEAD. {self._instead(base)}")

    def _instead(self, base: Commit | None) -> str:
        if base == self.head:
            return "It is a later commit: check it out, and give the older one as GOOD"
        if base is not None:
            return f"Their last common commit is: {base}"
        if git(self.tree, "rev-parse", "--is-shallow-repository").strip() == "true":
            return "This clone is shallow, so fetch its history first: git fetch --unshallow"
        return "They have no commit in common"

    def _listed(self, *arguments: str) -> list[Commit]:
        lines = git(self.tree, *_LOG, *arguments, "--").split("\n")
        commits, waiting = [], iter(lines)
        for header in filter(None, waiting):
            parents, subject = next(waiting), next(waiting)
            commits.append(Commit(header.split()[1], subject[1:], tuple(parents.split())))
        return commits

    def commit(self, name: str) -> Commit:
        return self._listed("--max-count=1", name)[0]

    def base(self, one: Commit, other: Commit) -> Commit | None:
        found = git(self.tree, "merge-base", one.hash, other.hash, differing=True).strip()
        return self.commit(found) if found else None

    def line(self, good: Commit, bad: Commit) -> list[Commit]:
        """From `good` to `bad`, each a parent of the next: the first one that leads there."""
        between = self._listed("--ancestry-path", f"{good.hash}..{bad.hash}")
        known, line = {each.hash: each for each in (good, *between)}, [bad]
        while line[-1] != good:
            line.append(next(known[each] for each in line[-1].parents if each in known))
        return line[::-1]

    def branches(self, before: Commit, merge: Commit) -> list[tuple[Commit, Commit]]:
        """Where each branch that `merge` joins to `before` left it, and that branch's tip."""
        tips = [self.commit(each) for each in merge.parents if each != before.hash]
        ends = [(self.base(before, tip), tip) for tip in tips]
        return [(base, tip) for base, tip in ends if base is not None and base != tip]
