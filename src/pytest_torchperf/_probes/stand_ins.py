"""Keeps patched functions picklable. pickle saves a name, which must lead to that very function."""

from __future__ import annotations

import functools
import itertools
import pkgutil
import weakref
from types import FunctionType, ModuleType
from typing import Any

_NUMBERS = itertools.count()
_DISPLACED: dict[str, weakref.ref[Any]] = {}


def __getattr__(name: str) -> Any:
    """A function that its own name does not lead to; in another process, the one it does."""
    place, numbered, _ = name.partition("#")
    if not numbered:
        raise AttributeError(name)
    reference = _DISPLACED.get(name)
    return (reference and reference()) or pkgutil.resolve_name(place.replace("/", "."))


def _displace(function: Any, module: str, path: str) -> None:
    name = f"{module}:{path}#{next(_NUMBERS)}".replace(".", "/")
    _DISPLACED[name] = weakref.ref(function, functools.partial(_DISPLACED.pop, name))
    function.__module__, function.__qualname__ = __name__, name


class StandIn:
    """Enter before `wrapper` is put in that place. It still pickles when it has been taken out."""

    def __init__(self, wrapper: Any, original: Any, owner: Any, name: str) -> None:
        self._wrapper, self._hidden = wrapper, None
        if not isinstance(owner, ModuleType):
            # Methods keep their names, which error messages show: they pickle through their object.
            self._place = owner.__module__, f"{owner.__qualname__}.{name}"
            return
        self._place = place = owner.__name__, name
        # `from module import function` took the original, whose name will lead to the wrapper.
        if type(original) is FunctionType and (original.__module__, original.__qualname__) == place:
            self._hidden = original

    def __enter__(self) -> None:
        self._wrapper.__module__, self._wrapper.__qualname__ = self._place
        if self._hidden is not None:
            _displace(self._hidden, *self._place)

    def __exit__(self, *_: object) -> None:
        _displace(self._wrapper, *self._place)
        if self._hidden is not None:
            self._hidden.__module__, self._hidden.__qualname__ = self._place
