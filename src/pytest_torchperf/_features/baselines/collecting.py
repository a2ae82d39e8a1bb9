"""Where a test's baseline lies, and what this run collected."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from ..._checks.references.saved_time import time_rule
from ..._model.settings import Layer, Settings
from ..._session.configuration import is_marked, uses_fixture
from ..._session.gate import GATE
from .collected import CollectedTest, Survey

#: Pytest takes the folder of the nearest of these for its root directory.
_ROOT_FILES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg", "setup.py"),
)


def _relative(path: Path, root: Path) -> str | None:
    for inner, outer in ((path, root), (path.resolve(), root.resolve())):
        if inner.is_relative_to(outer):
            return inner.relative_to(outer).as_posix()
    return None


def place_of(node: pytest.Item | pytest.Collector) -> tuple[str, str] | None:
    """The node's file, and its id within it. Unlike a node id, this is the same in every run."""
    chain = node.listchain()
    for depth, file in enumerate(chain):
        if isinstance(file, pytest.File):
            source = _relative(file.path, node.config.rootpath)
            test = "::".join(each.name for each in chain[depth + 1 :])
            return None if source is None else (source, test)
    return None


def _is_unmarked(item: pytest.Item) -> bool:
    return not (item.get_closest_marker("torchperf") or uses_fixture(item))


def _typed(path: Path, config: pytest.Config) -> str:
    start = config.invocation_params.dir
    return Path(os.path.relpath(path, start) if path.drive == start.drive else path).as_posix()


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


def accept_command(item: pytest.Item) -> str:
    place, config, target = place_of(item), item.config, [item.nodeid]
    if place is not None:
        target = [f"{_typed(config.rootpath / place[0], config)}::{place[1]}"]
        target += _same_root(config, place[0])
    words = ["pytest", *target, "--torchperf-update"]
    words += ["--torchperf-all"] if _is_unmarked(item) else []
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def _arguments(config: pytest.Config) -> Iterator[tuple[str, str]]:
    """What was asked for under the root directory: a path, and the id that follows it."""
    for argument in config.args:
        name, _, test = argument.partition("::")
        path = Path(os.path.abspath(config.invocation_params.dir / name))
        if config.rootpath.is_relative_to(path):
            yield ".", test
        elif os.path.exists(path) and (source := _relative(path, config.rootpath)):
            yield source, test


def _subject(
    item: pytest.Item, place: tuple[str, str], settings: Settings, named: bool
) -> CollectedTest:
    names = {
        name or "" for layer in settings.layers for metric, name in layer.limits if metric == "time"
    }
    tolerances = (Layer(tolerances=layer.tolerances, own=layer.own) for layer in settings.layers)
    rule = time_rule("", Settings(tuple(tolerances)))
    watched = Settings(settings.layers, watched=True)
    return CollectedTest(
        *place,
        named=named,
        unmarked=_is_unmarked(item),
        saved_time=None if rule is None else (rule.tolerance.relative, rule.tolerance.absolute),
        own_tolerance=rule is not None and rule.own,
        timed={name: not settings.is_off("time", name) for name in names},
        timed_watched={name: not watched.is_off("time", name) for name in names},
    )


class Surveyor:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._children: dict[str, dict[str, list[str]]] = {}

    # Innermost, to see each collector's children before another plugin filters them.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        place = place_of(collector)
        if place is not None and report.passed:
            source, parent = place
            ids = [f"{parent}::{child.name}" if parent else child.name for child in report.result]
            self._children.setdefault(source, {}).setdefault(parent, []).extend(ids)
        return report

    def survey(self, items: list[pytest.Item]) -> Survey:
        gate, arguments = self._config.stash[GATE], set(_arguments(self._config))
        subjects: dict[str, CollectedTest] = {}
        unmeasured: dict[str, list[str]] = {}
        for item in items:
            place = place_of(item)
            if place is not None and gate.measures(item):
                named = place in arguments or (place[0], place[1].partition("[")[0]) in arguments
                subjects[item.nodeid] = _subject(item, place, gate.settings(item), named)
            elif place is not None and not is_marked(item):
                unmeasured.setdefault(place[0], []).append(place[1])
        # --last-failed reports the files that it passes over as empty.
        partial = self._config.getoption("lf", False)
        scope = () if partial else tuple(sorted(path for path, test in arguments if not test))
        whole = Survey(scope=scope)
        unmeasured = {source: tests for source, tests in unmeasured.items() if whole.covers(source)}
        return Survey(subjects, self._children, unmeasured, scope)
