"""Recognizes an installed copy of the project, which would be the same on both sides."""

from __future__ import annotations

import contextlib
import filecmp
import json
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path


def _same_file(own: Path, installed: str) -> bool:
    try:
        return own.stat().st_size > 0 and filecmp.cmp(own, installed, shallow=False)
    except OSError:
        return False


def _same_package(own: Path, installed: Path) -> bool:
    """Any version of it has most of its modules. A namesake such as tests/torch/ does not."""
    names = {file.name for file in own.glob("*.py")}
    others = {file.name for file in installed.glob("*.py")}
    if names != others:  # every package has this one
        names.discard("__init__.py")
    return 2 * len(names & others) > len(names)


class Copies:
    def __init__(self, tree: Path, root: Path, changed: Sequence[str]) -> None:
        """`changed` is relative to both `tree` and `root`, its checkout."""
        self._tree, self._root = tree, root
        self._code = [path for path in changed if path.endswith(".py")]
        self._data = [path for path in changed if not path.endswith(".py")]

    def original(self, name: str, file: str) -> str | None:
        """The changed file of which this module is, or holds, an installed copy."""
        found = self._by_name(name, file) or self._by_record(file)
        if found is None and file.endswith("__init__.py"):
            return self._data_of(name, Path(file).parent)
        return found

    def _by_name(self, name: str, file: str) -> str | None:
        parts = Path(file).parts[-(name.count(".") + 1 + file.endswith("__init__.py")) :]
        ending = "/" + "/".join(parts)
        for path in self._code:
            if not f"/{path}".endswith(ending):
                continue
            if (self._tree / path[: 1 - len(ending)] / "__init__.py").exists():
                continue  # there it has a longer name, as vendored code does
            for version in (self._tree / path, self._root / path):
                if _same_file(version, file):
                    return path
                if len(parts) > 1 and _same_package(version.parent, Path(file).parent):
                    return path
        return None

    @cached_property
    def _recorded(self) -> set[str]:
        """The files that an installer says it copied from this tree (PEP 610)."""
        from importlib.metadata import distributions
        from urllib.parse import urlsplit
        from urllib.request import url2pathname

        files: set[str] = set()
        for each in distributions():
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                origin = json.loads(each.read_text("direct_url.json") or "")
                url = urlsplit(origin["url"])
                source = Path(url2pathname(url.path)).resolve()
                if url.scheme == "file" and source.is_relative_to(self._tree):
                    files |= {os.path.realpath(file.locate()) for file in each.files or ()}
        return files

    def _by_record(self, file: str) -> str | None:
        """For a build that renames folders, where only the file's own name is left to go by."""
        installed = Path(file)
        namesakes = [path for path in self._code if path.rpartition("/")[2] == installed.name]
        if not namesakes or os.path.realpath(file) not in self._recorded:
            return None
        for path in namesakes:
            if any(_same_file(side / path, file) for side in (self._tree, self._root)):
                return path
        return None

    def _data_of(self, package: str, folder: Path) -> str | None:
        """A changed file other than code, of which this top-level package holds a copy."""
        for path in self._data:
            above, found, inner = f"/{path}".partition(f"/{package}/")
            parent = self._tree / above.lstrip("/")
            if not found or not (parent / package / "__init__.py").exists():
                continue
            if (folder / inner).is_file() and not (parent / "__init__.py").exists():
                return path
        return None
