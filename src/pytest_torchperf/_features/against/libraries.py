"""Inside a side: the installed modules that it imports, which a warm parent could have ready."""

from __future__ import annotations

import os
import re
import site
import sys
import sysconfig

from ..._children.modules import module_files
from .redirect import OWN

#: pytest's own, and those that torch and scikit-learn set as they are imported.
_NOT_THE_PROJECTS = re.compile(r"_?PYTEST_|TORCHINDUCTOR_CACHE_DIR$|KMP_(DUPLICATE|INIT_AT_FORK)")


def _variables() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if not _NOT_THE_PROJECTS.match(key)}


class Libraries:
    def __init__(self) -> None:
        folders = [sysconfig.get_path("stdlib"), *site.getsitepackages()]
        folders += [entry for entry in sys.path if entry.endswith("site-packages")]
        self._installed = tuple(os.path.join(folder, "") for folder in folders)
        self._known, self._variables = set(sys.modules), _variables()
        self._packages: set[str] = set()
        self._new: list[str] = []

    def end_collection(self) -> dict[str, str | None]:
        """Returns the environment variables that collecting has changed."""
        before, now = self._variables, _variables()
        # A package that only a test imports may need what the test has set up by then.
        self._variables, self._packages = now, {name.partition(".")[0] for name in sys.modules}
        self._new = self.new()
        return {key: now.get(key) for key in {*before, *now} if before.get(key) != now.get(key)}

    def check_variables(self) -> None:
        """What a test imports under variables of its own is left to it."""
        if self._packages and _variables() != self._variables:
            self._packages.clear()

    def new(self) -> list[str]:
        found, self._new = self._new, []
        if not self._known.issuperset(sys.modules):
            for name, file in module_files():
                package = name.partition(".")[0]
                wanted = name not in self._known and package in self._packages
                if wanted and (package == OWN or file.startswith(self._installed)):
                    found.append(name)
            self._known.update(sys.modules)
        return found
