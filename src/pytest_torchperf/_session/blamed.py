"""Finds the file of the user's that a failure blames, which its message gives only by name."""

from __future__ import annotations

import contextlib
import linecache
import os
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from .._model.results import Finding, MeasurementResult

#: A message holds at least this much of a line that it quotes.
_QUOTED = 40


def _loaded(test_file: Path) -> dict[str, set[str]]:
    """The paths of the modules in use, by file name."""
    paths: dict[str, set[str]] = defaultdict(set, {test_file.name: {str(test_file)}})
    for module in list(sys.modules.values()):
        with contextlib.suppress(AttributeError):  # a plain look-up would wake a lazy module
            if isinstance(path := object.__getattribute__(module, "__dict__").get("__file__"), str):
                paths[os.path.basename(path)].add(os.path.abspath(path))
    return paths


def _is_users(path: str) -> bool:
    is_installed = {"site-packages", "dist-packages"} & set(Path(path).parts)
    return not is_installed and not Path(path).is_relative_to(os.path.dirname(linecache.__file__))


def _blamed(found: Finding, loaded: dict[str, set[str]], root: Path) -> str:
    for name, _, line in (place.rpartition(":") for place in found.places):
        paths = loaded.get(name, set()) if line.isdecimal() else set()
        if len(paths) > 1:
            texts = {path: linecache.getline(path, int(line)).strip()[:_QUOTED] for path in paths}
            paths = {path for path, text in texts.items() if text and text in found.message}
        if len(paths) == 1 and _is_users(path := min(paths)):
            with contextlib.suppress(ValueError):  # it is on another drive
                return f"{Path(os.path.relpath(path, root)).as_posix()}:{line}"
    return ""


def located(
    results: list[MeasurementResult], root: Path, test_file: Path
) -> list[MeasurementResult]:
    """With `blamed` set in each failure that names a line of the user's."""
    if not any(f.verdict == "fail" and f.places for each in results for f in each.findings):
        return results
    loaded = _loaded(test_file)

    def placed(found: Finding) -> Finding:
        failed = found.verdict == "fail"
        return replace(found, blamed=_blamed(found, loaded, root)) if failed else found

    return [replace(each, findings=list(map(placed, each.findings))) for each in results]
