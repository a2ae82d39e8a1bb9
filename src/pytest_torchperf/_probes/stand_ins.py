"""Keeps patched functions picklable. pickle saves a name, which must lead to that very function."""

from __future__ import annotations

import contextlib
import itertools
import pkgutil
import weakref
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

_NUMBERS = itertools.count()
_DISPLACED: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def __getattr__(name: str) -> Any:
    """A function that its own name does not lead to; in another process, the one it does."""
    place, numbered, _ = name.partition("#")
    if not numbered:
        raise AttributeError(name)
    return _DISPLACED.get(name) or pkgutil.resolve_name(place.replace("/", "."))


def _displace(function: Any, module: str, path: str) -> None:
    name = f"{module}:{path}#{next(_NUMBERS)}".replace(".", "/")
    _DISPLACED[name] = function
    function.__module__, function.__qualname__ = __name__, name


@contextlib.contextmanager
def standing_in(wrapper: Any, owner: Any, name: str) -> Iterator[None]:
    """Enter before `wrapper` is put in that place. It still pickles when it has been taken out."""
    original = getattr(owner, name)
    if isinstance(owner, ModuleType):
        place = owner.__name__, name
    else:
        place = owner.__module__, f"{owner.__qualname__}.{name}"
    wrapper.__module__, wrapper.__qualname__ = place
    # `from module import function` took the original, whose name now leads to the wrapper.
    # Methods keep their names, which error messages show: they pickle through their object.
    hidden = (
        isinstance(owner, ModuleType)
        and isinstance(original, FunctionType)
        and (original.__module__, original.__qualname__) == place
    )
    if hidden:
        _displace(original, *place)
    try:
        yield
    finally:
        _displace(wrapper, *place)
        if hidden:
            original.__module__, original.__qualname__ = place
