"""Keeps a dry run's fake tensors from later tests, and leaves all else as the test left it."""

from __future__ import annotations

import gc
import sys
import types
from collections.abc import Iterable

from torch import Tensor

from ..._probes.system import collector
from .rollback import CACHED, Journal, is_foreign, training_objects
from .tensors import lacks_values

#: These lead to all of the process, and hold no state of their own that a test would set.
_ENDS = (type, types.ModuleType, types.FrameType, types.TracebackType, types.CodeType)
_LIBRARIES = ("site-packages", "dist-packages")


def _holds_fakes(start: list[object], passed: set[int]) -> bool:
    """Whether they lead to a fake tensor, other than through the objects in `passed`."""
    level, seen = start, set[int]()
    while level:
        following: list[object] = []
        for each in level:
            if id(each) in passed or id(each) in seen or issubclass(type(each), _ENDS):
                continue
            seen.add(id(each))
            if issubclass(type(each), Tensor) and lacks_values(each):  # type: ignore[arg-type]
                return True
            if type(each) is types.FunctionType:
                following += [each.__closure__, each.__defaults__]
            elif not str(type(each).__module__).startswith(("_pytest", "pytest_torchperf")):
                following += gc.get_referents(each)
        level = following
    return False


class Leftovers:
    @collector.paused()
    def __init__(self, older: Iterable[object]) -> None:
        self.journal = Journal([*older, *training_objects()])
        self._modules: set[str] = set()
        self._count = 0
        self.note_imports()

    def note_imports(self) -> None:
        """Notes the variables of each module as they are before a fake tensor can get in."""
        if len(sys.modules) == self._count:
            return
        self._count = len(sys.modules)
        for name in sys.modules.keys() - self._modules:
            self._modules.add(name)
            if is_foreign(name) or not issubclass(type(sys.modules[name]), types.ModuleType):
                continue
            scope = object.__getattribute__(sys.modules[name], "__dict__")
            path = scope.get("__file__")
            if isinstance(path, str):
                self.journal.add_scope(scope, deep=not any(each in path for each in _LIBRARIES))

    def remove(self) -> None:
        self.journal.restore_where(_holds_fakes)
        for cache in [each for each in gc.get_objects() if type(each) is CACHED]:
            is_used = cache.cache_info().currsize and not is_foreign(cache.__module__)
            if is_used and _holds_fakes(gc.get_referents(cache), set()):
                cache.cache_clear()  # single entries cannot be taken out
