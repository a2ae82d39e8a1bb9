"""What an object refers to, with each reference spelt as the user would write it."""

from __future__ import annotations

import collections
import functools
import gc
import itertools
import os
import sys
import sysconfig
import traceback
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy
from torch import Tensor, nn

from .. import torch_private as private
from ..timing.stacks import is_ours

Children = list[tuple[str, Any]]

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_CACHE = type(functools.cache(abs))
_LEAVES = (str, bytes, int, float, Tensor, types.ModuleType, types.CodeType, types.FrameType)
#: These lead to everything, the plugin's own records included.
_FOREIGN = ("_pytest", "pluggy", "pytest_torchperf", "logging", "hypothesis", "execnet")


class Root(NamedTuple):
    name: str
    place: str
    value: Any


class TestFrame:
    """A frame that is held keeps its variables after it returns, so they can be searched."""

    def __init__(self, code: types.CodeType | None) -> None:
        self.held: types.FrameType | None = None
        # Work that runs outside the test's body, as in a fixture, never finds it.
        self._code, self._searches = code, 200

    def find(self) -> None:
        if self.held is None and self._code is not None and self._searches:
            self._searches -= 1
            callers = traceback.walk_stack(sys._getframe(1))
            self.held = next((frame for frame, _ in callers if frame.f_code is self._code), None)


def is_cache(value: object) -> bool:
    return type(value) is _CACHE


@functools.lru_cache(maxsize=2**14)  # each search asks about every module
def _is_installed(path: str) -> bool:
    # An environment may also see the packages of the user, the system or another environment.
    return path.startswith((*_INSTALLED, "<")) or f"-packages{os.sep}" in path


def _of_module(module: nn.Module) -> Children:
    state = vars(module)
    tables = private.module.children, private.module.buffers, private.module.parameters
    named = [item for table in tables for item in state.get(table, {}).items()]
    named += [item for item in state.items() if item[0] not in tables]
    return [(f"[{name}]" if name.isdigit() else f".{name}", value) for name, value in named]


def _of_function(function: types.FunctionType) -> Children:
    children: Children = [(f".{name}", value) for name, value in vars(function).items()]
    children.append((".__defaults__", function.__defaults__))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        children += [(f"'s {name}", value) for value in gc.get_referents(cell)]
    return children


def _sample(items: Any, length: int, most: int) -> Iterator[Any]:
    if length <= most:
        return itertools.chain(items)
    chosen = {index * length // most for index in range(most)}
    return itertools.compress(items, (index in chosen for index in range(length)))


def _key(key: object) -> str:
    return f"[{key!r:.40}]" if type(key) in (str, int) else "[...]"


def references(value: Any, most: int) -> tuple[int, Children]:
    """The length of a container (else 0), and up to `most` of its items or all its attributes."""
    kind = type(value)
    if issubclass(kind, _LEAVES) or str(kind.__module__).startswith(_FOREIGN):
        return 0, []
    if issubclass(kind, dict):
        pairs = _sample(dict.items(value), len(value), most)
        return len(value), [(_key(key), item) for key, item in pairs]
    if issubclass(kind, (list, tuple, set, frozenset, collections.deque)):
        return len(value), [(f"[{i}]", v) for i, v in _sample(enumerate(value), len(value), most)]
    if kind is _CACHE:
        held = [each for each in gc.get_referents(value) if not callable(each)]
        length = value.cache_info().currsize
        chosen = held if length <= most else _sample(held, len(held), most)
        return length, [("", each) for each in chosen]
    if issubclass(kind, numpy.ndarray):
        return 0, [("", value.base)]
    if issubclass(kind, nn.Module):
        return 0, [*_of_module(value), ("", kind)]
    if kind is types.FunctionType:
        return 0, _of_function(value)
    if issubclass(kind, type):
        path = getattr(sys.modules.get(value.__module__), "__file__", None) or "<"
        return 0, [] if _is_installed(path) else [(f".{n}", v) for n, v in vars(value).items()]
    if kind.__dictoffset__:
        state = object.__getattribute__(value, "__dict__")
        return 0, [*((f".{name}", item) for name, item in state.items()), ("", kind)]
    slots = [name for name in getattr(kind, "__slots__", ()) if hasattr(value, name)]
    if slots:
        return 0, [(f".{name}", getattr(value, name)) for name in slots]
    return 0, [("", each) for each in gc.get_referents(value)[:most]]


def local_roots(frame: types.FrameType) -> list[Root]:
    variables = frame.f_locals
    code = frame.f_code
    place = f"{os.path.basename(code.co_filename)}, in {code.co_name}"
    roots = [Root(name, place, value) for name, value in variables.items() if name.isidentifier()]
    # Before Python 3.13 this is a snapshot that the frame keeps, and with it every deleted local.
    # A tracer would write the emptied snapshot back.
    is_function = code.co_flags & 1
    if sys.version_info < (3, 13) and is_function and sys.gettrace() is None:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            variables.pop(name, None)
    return roots


def running_frames(outermost: types.FrameType | None) -> tuple[list[Root], list[Root]]:
    """Variables of the running code: the user's own, then those of libraries."""
    frames = []
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if str(frame.f_globals.get("__name__")).startswith(_FOREIGN[:2]):
            break
        if not is_ours(frame.f_code) and frame is not outermost:
            frames.append(frame)
    own: list[Root] = local_roots(outermost) if outermost else []
    libraries: list[Root] = []
    for each in reversed(frames):
        (libraries if _is_installed(each.f_code.co_filename) else own).extend(local_roots(each))
    return own, libraries


def global_roots() -> Iterator[Root]:
    """Globals of the modules that are not installed packages."""
    for module in list(sys.modules.values()):
        state = getattr(module, "__dict__", None) if type(module) is types.ModuleType else None
        path = state.get("__file__") if state else None
        if not state or not isinstance(path, str) or _is_installed(path):
            continue
        if not str(state.get("__name__")).startswith(_FOREIGN):
            names = [name for name in state if name.isidentifier() and name[:2] != "__"]
            yield from (Root(name, os.path.basename(path), state[name]) for name in names)
