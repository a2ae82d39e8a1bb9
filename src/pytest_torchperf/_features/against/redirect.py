"""Makes a process import the ref's checkout wherever it would import the working tree."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

from ..._children.modules import module_files
from .copies import Copies

#: Both sides are measured by the same plugin, even in the plugin's own repository.
OWN = __name__.partition(".")[0]
OURS = (OWN, "__main__", "__mp_main__")


class Redirect:
    def __init__(self, tree: str, root: str, shared: Sequence[str], changed: Sequence[str]) -> None:
        """`shared` and `changed` are relative to both `tree` and `root`, its checkout."""
        self.tree, self.root = Path(tree), Path(root)
        installed = [*site.getsitepackages(), *map(sysconfig.get_path, ("stdlib", "scripts"))]
        self._common = {self.tree / path for path in shared} | {self.root}
        self._common |= {Path(path).resolve() for path in installed}
        self._common -= {self.tree, *self.tree.parents}
        self._copies = Copies(self.tree, self.root, changed)
        self._checked: set[str] = set()

    def trust_imported(self) -> None:
        """A warm parent's modules were checked there, once for all its children."""
        self._checked.update(file for _, file in module_files())

    def moved(self, path: str) -> str | None:
        """The checkout's counterpart of an absolute path, if that is the working tree's own."""
        if not os.path.isabs(path):
            return None
        resolved = os.path.realpath(path)
        # Every import comes here, and pathlib is slow.
        if not os.path.normcase(resolved).startswith(os.path.normcase(self.tree)):
            return None
        real = Path(resolved)
        if not real.is_relative_to(self.tree) or not self._common.isdisjoint((real, *real.parents)):
            return None
        return str(self.root / real.relative_to(self.tree))

    def install(self) -> None:
        sys.path[:] = [self.moved(entry) or entry for entry in sys.path]
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Catches what rewriting `sys.path` cannot: editable finders, and paths added later."""
        if name.partition(".")[0] == OWN or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                return self._move(spec)
        return None

    def _move(self, spec: ModuleSpec) -> ModuleSpec:
        origin = self.moved(spec.origin) if spec.origin and spec.has_location else None
        if origin is None:
            return spec
        folders = spec.submodule_search_locations
        if os.path.isfile(origin):
            folders = folders and [self.moved(folder) or folder for folder in folders]
            found = spec_from_file_location(spec.name, origin, submodule_search_locations=folders)
        else:  # a module may have become a package since, or the reverse
            found = PathFinder.find_spec(spec.name, [str(Path(origin).parents[bool(folders)])])
        if found is None:
            raise ModuleNotFoundError(f"No module named {spec.name!r}", name=spec.name)
        return found

    def stray(self) -> str | None:
        """Why this process does not run the ref's code, if an imported module shows that."""
        for name, file in module_files():
            if file in self._checked or name.partition(".")[0] in OURS:
                continue
            if self.moved(file) is not None:
                return (
                    f"it imported `{name}` from the working tree ({file}), in a way that cannot be "
                    "redirected. Import it by name, or by a path relative to the test's file"
                )
            path = self._copies.original(name, file)
            # The checkout links to ignored folders, and one such as build/ may hold a copy.
            if path and not Path(os.path.realpath(file)).is_relative_to(self.root):
                return (
                    f"both sides import `{name}` from an installed copy ({file}), so neither runs "
                    f"its own {path}. Install the project with `pip install -e .`"
                )
            self._checked.add(file)
        return None
