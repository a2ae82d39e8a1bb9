"""Where the ref can run a test that it has under another file name, or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path, PurePosixPath

from .checkout import SETTING_FILES, Checkout
from .git import git

_TEST_FOLDERS = {"test", "tests"}


def renames(checkout: Checkout, folder: Path) -> dict[str, str]:
    """The ref's name for each Python file that git takes for renamed, staged or not."""
    tree, root = checkout.reference.tree, checkout.root
    for name, own, other in (("old", root, tree), ("new", tree, root)):
        (folder / name).mkdir()
        for path in checkout.changed:
            if path.endswith(".py") and (own / path).is_file() and not (other / path).exists():
                (folder / name / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(own / path, folder / name / path)
    options = ("--no-index", "--find-renames", "--diff-filter=R", "--name-status", "-z")
    fields = git(folder, "diff", *options, "old", "new", differing=True).split("\0")
    names = zip(fields[1::3], fields[2::3], strict=True)
    return {new.partition("/")[2]: old.partition("/")[2] for old, new in names}


def changed_tests(checkout: Checkout, given: Collection[str], patterns: list[str]) -> list[str]:
    """The changed files that are tests, their helpers or pytest's configuration."""

    def is_test(path: PurePosixPath) -> bool:
        named = path.name in SETTING_FILES or any(map(path.match, patterns))
        return named or not _TEST_FOLDERS.isdisjoint(path.parts[:-1])

    return [path for path in checkout.changed if path in given or is_test(PurePosixPath(path))]


def with_tests(checkout: Checkout, tests: Collection[str]) -> Checkout:
    """Changes a checkout, so that these files are as in the working tree."""
    for path in sorted(tests, key=lambda path: os.path.lexists(checkout.reference.tree / path)):
        source, target = checkout.reference.tree / path, checkout.root / path
        if not target.parent.resolve().is_relative_to(checkout.root):
            continue  # a link leads there, to files that are not ours to write
        if target.is_symlink() or target.is_file():
            target.unlink()
        if source.is_file() and not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
    return replace(checkout, changed=[path for path in checkout.changed if path not in tests])
