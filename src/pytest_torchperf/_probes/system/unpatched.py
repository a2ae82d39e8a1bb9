"""The system's calls as they are, whatever a test or one of its fixtures has mocked.

Binding a function at import is not enough, since a mock may be in place by then.
"""

from __future__ import annotations

import sys
from importlib.machinery import BuiltinImporter, PathFinder
from importlib.util import module_from_spec
from typing import Any

WINDOWS = "nt" in sys.builtin_module_names


def own_copy(name: str) -> Any:
    """A second instance of one of Python's C modules, which nobody else can reach."""
    spec = BuiltinImporter.find_spec(name) or PathFinder.find_spec(name)
    if spec is None or spec.loader is None:
        return __import__(name)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


#: The module behind `os`. A test that patches `os.listdir` or `open` leaves it alone.
system: Any = sys.modules["nt" if WINDOWS else "posix"]
time = own_copy("time")


def psutil() -> Any:
    """The module behind psutil's public names, for systems that have no procfs."""
    from psutil import _psplatform  # type: ignore[attr-defined]

    return _psplatform
