"""Whose code a function is, and what that means for the count."""

from __future__ import annotations

import ast
import functools
import inspect
import os
import re
import sys
from importlib import metadata
from types import CodeType
from typing import Literal

from ..torch_private import COMPILER_FOLDER

#: The calls of the `user` and of a `library` count. One that `waits` is one call, whatever it does.
#: A `relay` is not counted, but what it calls is. What is `left out` takes all under it along.
Role = Literal["user", "library", "waits", "relay", "left out", "compiler"]

_PLUGIN = __file__.rsplit(os.sep, 3)[0] + os.sep
_STDLIB = ast.__file__.rpartition(os.sep)[0] + os.sep
_INSTALLED = re.compile(r".*(?:site|dist)-packages[\\/](\w+)")
_MODULE = re.compile(r"\w+")
#: How much these do hangs on other threads, the clock, the level of logging, or earlier tests.
_WAITING = frozenset(
    {"threading", "queue", "multiprocessing", "concurrent", "subprocess", "selectors", "socket"}
    | {"logging", "loguru", "warnings", "_py_warnings", "linecache"}
)
_PROGRESS_BARS = frozenset({"tqdm", "rich", "progressbar", "alive_progress"})
_TOOLS = re.compile(r"_?pytest|pluggy|coverage|bdb|pdb|debugpy|_?pydev|importlib")
_COMPILER = os.path.join("torch", COMPILER_FOLDER, "convert_frame.py")
#: torch asks it about each operator that it hands to a dispatch mode.
_RULES = os.path.join("torch", "_library", "simple_registry.py")


def _place(path: str) -> tuple[str, Role]:
    """The top-level module of a file that is not the user's."""
    torch = getattr(sys.modules.get("torch"), "__file__", None)
    if installed := _INSTALLED.match(path):
        return installed[1], "library"
    if torch and path.startswith(torch.removesuffix("__init__.py")):
        return "torch", "library"
    if path.startswith((_STDLIB, "<frozen ")):
        name = _MODULE.match(path.removeprefix(_STDLIB).removeprefix("<frozen "))
        return name[0] if name else "", "library"
    return "", "library" if path.startswith("<") else "user"


@functools.lru_cache(maxsize=2048)
def _of_file(path: str) -> tuple[Role, str]:
    if path.startswith(_PLUGIN):
        return "left out" if "importlib" in path.removeprefix(_PLUGIN) else "relay", ""
    name, role = _place(path)
    if path.endswith(_COMPILER):
        return "compiler", name
    if _TOOLS.match(name) or path.endswith(_RULES):
        return "left out", ""
    return "waits" if name in _WAITING else role, "" if name in sys.stdlib_module_names else name


def origin(code: CodeType) -> tuple[Role, str]:
    """Its role, and the installed package that it belongs to, if any."""
    role, package = _of_file(code.co_filename)
    if package in _PROGRESS_BARS:  # a bar's generator fetches the items
        return "relay" if code.co_flags & inspect.CO_GENERATOR else "left out", ""
    if role == "relay" and code.co_name == "__torch_dispatch__":
        return "left out", ""
    return role, package


def is_plugins(code: CodeType) -> bool:
    return code.co_filename.startswith(_PLUGIN)


def version(package: str) -> str:
    known = getattr(sys.modules.get(package), "__dict__", {}).get("__version__")
    try:
        return f"{known}" if isinstance(known, str) else metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""
