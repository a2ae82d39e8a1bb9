"""A commit's files in a folder of their own, made through a private index."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from .git import GitError, GitRef, git, listed

_SUBMODULE, _SYMLINK = "160000", "120000"
_NEVER_SHARED = ("__pycache__", ".git", "torchperf-report")
#: Files that take effect through a build or an install, which both sides have in common.
_BUILT = re.compile(
    r"""(^|/)(
        [^/]+\.(c|cc|cpp|cxx|h|hh|hpp|cu|cuh|hip|metal|mm|pyx|pxd|pxi|rs|f|f90|cmake|lock)
        | (requirements|constraints)[^/]*\.(txt|in) | [^/]*requirements\.(txt|in)
        | requirements/[^/]+\.(txt|in) | (environment|conda)[^/]*\.ya?ml | pylock[^/]*\.toml
        | pyproject\.toml | setup\.py | setup\.cfg | Pipfile | pixi\.toml | Cargo\.toml
        | CMakeLists\.txt | meson\.build | \.python-version
    )$""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass
class Checkout:
    reference: GitRef
    root: Path
    #: Ignored files and folders of the working tree, which both sides use. Relative paths.
    shared: list[str] = field(default_factory=list)
    #: Files that differ between the sides, or that only one has.
    changed: list[str] = field(default_factory=list)

    def unseen(self) -> list[str]:
        """Changed files whose effect a comparison in one environment cannot show."""
        return sorted(path for path in self.changed if _BUILT.search(path))


def _link(source: Path, target: Path) -> None:
    if source.name in _NEVER_SHARED or source.suffix == ".pyc":
        return
    if os.path.lexists(target):
        if source.is_dir() and target.is_dir() and not target.is_symlink():
            for inner in source.iterdir():
                _link(inner, target / inner.name)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.symlink_to(source, target_is_directory=source.is_dir())
    except OSError:  # Windows grants symbolic links to few accounts
        if not source.is_dir():
            try:
                os.link(source, target)
            except OSError:
                shutil.copy2(source, target)
        elif not (source / "pyvenv.cfg").exists():
            target.mkdir()
            _link(source, target)


def _keep_target(checkout: Checkout, path: str) -> None:
    """A tracked link that leads out of the repository, as `../data` does, has to end up there."""
    link = checkout.root / path
    if link.is_symlink():
        text = link.readlink()
        if not Path(os.path.normpath(Path(path).parent / text)).is_relative_to(os.pardir):
            return
        target = (checkout.reference.tree / path).parent / text
        link.unlink()
        link.symlink_to(target, target_is_directory=target.is_dir())


def _export(checkout: Checkout, prefix: str, commit: str, indexes: Path) -> None:
    """Write one repository's files, then those of its submodules."""
    source, target = checkout.reference.tree / prefix, checkout.root / prefix
    index = Path(tempfile.mkdtemp(dir=indexes)) / "index"
    target.mkdir(parents=True, exist_ok=True)
    git(source, "read-tree", commit, index=index)
    git(source, "checkout-index", "--all", f"--prefix={target.as_posix()}/", index=index)
    git(source, "update-index", "-q", "--ignore-submodules", "--refresh", index=index)
    changed = listed(source, "diff-files", "--name-only", "--ignore-submodules", index=index)
    changed += listed(source, "ls-files", "--others", "--exclude-standard", index=index)
    ignored = listed(
        source, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory"
    )
    checkout.changed += [prefix + path for path in changed]
    checkout.shared += [prefix + path.rstrip("/") for path in ignored]
    for entry in listed(source, "ls-files", "--stage", index=index):
        about, _, path = entry.partition("\t")
        mode, pinned, _ = about.split()
        if mode == _SYMLINK:
            _keep_target(checkout, prefix + path)
        elif mode == _SUBMODULE and (source / path / ".git").exists():
            try:
                _export(checkout, f"{prefix}{path}/", pinned, indexes)
            except GitError as error:
                raise GitError(
                    f"the submodule {prefix}{path} lacks commit {pinned[:12]} ({error}). "
                    f"Fetch it first: git -C {prefix}{path} fetch origin {pinned}"
                ) from None


def check_out(reference: GitRef, folder: Path) -> Checkout:
    """Put the commit under `folder`, with links to the working tree's ignored files."""
    # It keeps the tree's name, which is a package's name where the top folder is one.
    checkout = Checkout(reference, folder / "ref" / (reference.tree.name or "tree"))
    _export(checkout, "", reference.commit, folder)
    for path in sorted(checkout.shared):
        # A file can vanish meanwhile, or have a file of the commit where its folder would be.
        with contextlib.suppress(FileNotFoundError, FileExistsError, NotADirectoryError):
            _link(reference.tree / path, checkout.root / path)
    return checkout
