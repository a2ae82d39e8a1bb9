"""Where a test's baseline lies, and the command that records it."""

from __future__ import annotations

import functools
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import pytest

#: Pytest takes the folder of the nearest of these for its root directory.
_ROOT_FILES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg", "setup.py"),
)


@functools.lru_cache(maxsize=8)  # each test of a file asks, several times
def relative(path: Path, root: Path) -> str | None:
    for inner, outer in ((path, root), (path.resolve(), root.resolve())):
        if inner.is_relative_to(outer):
            return inner.relative_to(outer).as_posix()
    return None


def place_of(node: pytest.Item | pytest.Collector) -> tuple[str, str] | None:
    """The node's file, and its id within it. Unlike a node id, this is the same in every run."""
    chain = node.listchain()
    for depth, file in enumerate(chain):
        if isinstance(file, pytest.File):
            source = relative(file.path, node.config.rootpath)
            test = "::".join(each.name for each in chain[depth + 1 :])
            return None if source is None else (source, test)
    return None


@functools.lru_cache(maxsize=8)
def _typed(path: Path, config: pytest.Config) -> str:
    start = config.invocation_params.dir
    return Path(os.path.relpath(path, start) if path.drive == start.drive else path).as_posix()


@functools.lru_cache(maxsize=1)
def _same_root(config: pytest.Config, source: str) -> list[str]:
    """The options without which naming this file would lead to another `.torchperf/`."""
    root, ini = config.rootpath, config.inipath
    folders = list(Path(source).parents)[:-1]
    nearer = any((root / folder / name).is_file() for folder in folders for name in _ROOT_FILES)
    found = config.invocation_params.dir if ini is None else ini.parent
    options = []
    if ini is not None and (nearer or config.getoption("inifilename")):
        options += ["-c", _typed(ini, config)]
    if found != root or (ini is None and (nearer or config.getoption("rootdir"))):
        options.append(f"--rootdir={_typed(root, config)}")
    return options


def against(config: pytest.Config) -> str | None:
    ref: str | None = config.getoption("torchperf_against")
    return ref


def command(
    config: pytest.Config, places: Sequence[tuple[str, str]], *options: str, unmarked: bool
) -> str:
    """Runs pytest on these tests. A place with no test is its whole file."""
    paths = [(_typed(config.rootpath / source, config), test) for source, test in places]
    words = ["pytest", *dict.fromkeys(f"{path}::{test}" if test else path for path, test in paths)]
    root = max((_same_root(config, source) for source, _ in places), key=len)
    words += [*root, *options, *["--torchperf-all"] * unmarked]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
