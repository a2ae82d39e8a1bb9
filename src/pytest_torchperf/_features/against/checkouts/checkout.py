"""A commit's files in a folder of their own, made through a private index."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .git import GitError, GitRef, git, listed
from .large_files import settle

_SUBMODULE, _SYMLINK = "160000", "120000"
_LEFT_OUT = "S"
_NEVER_SHARED = ("__pycache__", ".git", "torchperf-report")
#: Files that take effect through a build or an install, which both sides have in common.
_NATIVE = re.compile(r"\.(c|cc|cpp|cxx|h|hh|hpp|cu|cuh|hip|metal|mm|pyx|pxd|pxi|rs|f|f90)$", re.I)
_INSTALLING = re.compile(
    r"""(^|/)(
        [^/]+\.(cmake|lock)
        | (requirements|constraints)[^/]*\.(txt|in) | [^/]*requirements\.(txt|in)
        | requirements/[^/]+\.(txt|in) | (environment|conda)[^/]*\.ya?ml | pylock[^/]*\.toml
        | pyproject\.toml | setup\.py | setup\.cfg | Pipfile | pixi\.toml | Cargo\.toml
        | CMakeLists\.txt | meson\.build | \.python-version
    )$""",
    re.VERBOSE | re.IGNORECASE,
)

#: pytest reads whichever of these it finds first, and a file that has gone leaves no trace.
SETTING_FILES = {"pyproject.toml", "setup.cfg", "tox.ini", "conftest.py"}
SETTING_FILES |= {f"{dot}pytest.{kind}" for dot in ("", ".") for kind in ("ini", "toml")}


@dataclass
class Checkout:
    reference: GitRef
    root: Path
    #: Files and folders of the working tree that both sides use, such as ignored ones. Relative.
    shared: list[str] = field(default_factory=list)
    #: Files that differ between the sides, or that only one has.
    changed: list[str] = field(default_factory=list)
    #: Git LFS files whose content at the ref is not on this machine.
    pointers: list[str] = field(default_factory=list)

    def unseen(self, *, own_packages: bool = False) -> list[str]:
        """Changed files whose effect the comparison cannot show. A side may have `own_packages`."""
        kinds = (_NATIVE,) if own_packages else (_NATIVE, _INSTALLING)
        return sorted(path for path in self.changed if any(each.search(path) for each in kinds))

    def configuring(self) -> bool:
        """Whether a changed file may act on any test, though no test opens it."""
        settings = [path for path in self.changed if path.rpartition("/")[2] in SETTING_FILES]
        kept = all(p.endswith(".py") and (self.reference.tree / p).exists() for p in settings)
        return bool(self.unseen()) or not kept


def _lacking(checkout: Checkout, path: str) -> Iterator[str]:
    """What the commit lacks of it. Git calls a folder ignored if only bytecode is left in it."""
    source, target = checkout.reference.tree / path, checkout.root / path
    if not os.path.lexists(target):
        yield path
    elif source.is_dir() and target.is_dir() and not target.is_symlink():
        for inner in source.iterdir():
            yield from _lacking(checkout, f"{path}/{inner.name}")


def _link(source: Path, target: Path) -> None:
    if source.name in _NEVER_SHARED or source.suffix == ".pyc" or os.path.lexists(target):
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
            for inner in source.iterdir():
                _link(inner, target / inner.name)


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


def _sort_changes(checkout: Checkout, prefix: str, paths: list[str]) -> None:
    source = checkout.reference.tree / prefix
    store = source / git(source, "rev-parse", "--git-common-dir").rstrip("\r\n")
    store /= git(source, "config", "--default=lfs", "lfs.storage").rstrip("\r\n")
    for path in (prefix + path for path in paths):
        if path.endswith(".pyc") or not set(path.split("/")).isdisjoint(_NEVER_SHARED):
            continue  # earlier runs left it
        found = settle(checkout.root / path, checkout.reference.tree / path, store)
        (checkout.shared if found == "same" else checkout.changed).append(path)
        checkout.pointers += [path] * (found == "missing")


def _export(checkout: Checkout, prefix: str, commit: str, indexes: Path) -> None:
    """Write one repository's files, then those of its submodules."""
    source, target = checkout.reference.tree / prefix, checkout.root / prefix
    index = Path(tempfile.mkdtemp(dir=indexes)) / "index"
    target.mkdir(parents=True, exist_ok=True)
    # This keeps to a sparse checkout's patterns, and fetches a partial clone's blobs all at once.
    git(source, f"--work-tree={target}", "read-tree", "-mu", commit, index=index)
    git(source, "update-index", "-q", "--ignore-submodules", "--refresh", index=index)
    changed = listed(source, "diff-files", "--name-only", "--ignore-submodules", index=index)
    changed += listed(source, "ls-files", "--others", "--exclude-standard", index=index)
    # A file that was added despite an ignore rule is no "other" of the commit's index either.
    ignoring = "ls-files", "--ignored", "--exclude-standard"
    if forced := set(listed(source, *ignoring, "--cached")):
        forced -= set(listed(source, *ignoring, "--cached", index=index))
        changed += sorted(path for path in forced if os.path.lexists(source / path))
    ignored = listed(source, *ignoring, "--others", "--directory")
    _sort_changes(checkout, prefix, changed)
    checkout.shared += [prefix + path.rstrip("/") for path in ignored]
    differing = set(changed)
    for entry in listed(source, "ls-files", "--stage", "-t", index=index):
        about, _, path = entry.partition("\t")
        tag, mode, pinned, _ = about.split()
        if tag == _LEFT_OUT:
            continue
        if mode != _SUBMODULE and not (os.path.lexists(target / path) or path in differing):
            checkout.shared.append(prefix + path)  # the working tree has it despite the patterns
        elif mode == _SYMLINK:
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
    checkout.shared = sorted({own for path in checkout.shared for own in _lacking(checkout, path)})
    for path in checkout.shared:
        # A file can vanish meanwhile, or have a file of the commit where its folder would be.
        with contextlib.suppress(FileNotFoundError, FileExistsError, NotADirectoryError):
            _link(reference.tree / path, checkout.root / path)
    return checkout
