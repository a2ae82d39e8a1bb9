"""What a run collected, from which an update tells tests that are gone from tests left out."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import Literal

from ...._checks.references.saved_time import TimeRule
from ...._model.metrics import Tolerance
from ...._model.settings import family

#: Gone for every environment; gone for this one, though another may still collect it; or neither.
TestStatus = Literal["gone", "gone here", "kept"]


@dataclass(frozen=True)
class CollectedTest:
    """A selected test that is measured."""

    source: str
    test: str
    named: bool = False
    unmarked: bool = False
    #: The relative and absolute tolerance of its saved time, if it has one.
    saved_time: tuple[float, float] | None = None
    own_tolerance: bool = False
    #: Measurements whose time is switched off, or on against the rest; "" stands for the rest.
    timed: dict[str, bool] = field(default_factory=dict)

    def rule(self, name: str, *, watched: bool = False) -> TimeRule | None:
        """In a watched test, "forward" covers "forward2" too."""
        keys = (key for key in (name, family(name) if watched else name, "") if key in self.timed)
        if self.saved_time is None or not next(map(self.timed.get, keys), True):
            return None
        return TimeRule(Tolerance(*self.saved_time), self.own_tolerance)


@dataclass(frozen=True)
class Survey:
    #: By node id.
    subjects: dict[str, CollectedTest] = field(default_factory=dict)
    #: By test file, then by each collector that succeeded ("" is the file): its children's ids.
    children: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    #: By test file, the selected tests that have neither the marker nor the fixture.
    unmeasured: dict[str, list[str]] = field(default_factory=dict)
    #: The files and directories that were collected whole; "." is the root directory.
    scope: tuple[str, ...] = ()

    def covers(self, source: str) -> bool:
        path = PurePosixPath(source)
        return not self._scope.isdisjoint((path, *path.parents))

    @cached_property
    def _scope(self) -> set[PurePosixPath]:
        return set(map(PurePosixPath, self.scope))

    @cached_property
    def siblings(self) -> dict[tuple[str, str], tuple[set[str], set[str]]]:
        """By file and collector, for quick look-ups: the ids, with and without parameters."""
        return {
            (source, parent): (set(ids), {each.partition("[")[0] for each in ids})
            for source, tree in self.children.items()
            for parent, ids in tree.items()
        }

    @cached_property
    def defined(self) -> Callable[[Path], set[str] | None]:
        """Parses each test file once."""
        return cache(_defined)


def _definitions(node: ast.AST, prefix: str = "") -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)):
            yield prefix + child.name
            if isinstance(child, ast.ClassDef):
                yield from _definitions(child, f"{prefix}{child.name}::")
        elif isinstance(child, ast.alias):
            yield prefix + (child.asname or child.name)
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield prefix + child.id
        else:
            yield from _definitions(child, prefix)


def _defined(path: Path) -> set[str] | None:
    try:
        return set(_definitions(ast.parse(path.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return None


def fate(survey: Survey, root: Path, source: str, test: str) -> TestStatus:
    if not survey.covers(source):
        return "kept"
    if not (root / source).exists():
        return "gone"
    function = test.partition("[")[0]
    parts = function.split("::")
    for depth in range(len(parts)):
        ids, functions = survey.siblings.get((source, "::".join(parts[:depth])), (None, ()))
        path = "::".join(parts[: depth + 1])
        if ids is None or test in ids:
            return "kept"
        if path != function and path in ids:
            continue
        if f"{path}[NOTSET]" in ids:  # an empty list of parameters, which pytest skips
            return "kept"
        if path in functions:
            return "gone here"
        # The file may have the test under a condition that does not hold here. In doubt it has.
        defined = survey.defined(root / source)
        return "kept" if defined is None or path in defined else "gone"
    return "kept"
