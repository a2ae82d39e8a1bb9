"""Things other than memory that a loop can leak: hooks, descriptors, threads and processes."""

from __future__ import annotations

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from threading import active_count

import psutil
from torch import nn
from torch.utils.hooks import RemovableHandle

from .. import torch_private as private
from ..system import procfs

_DESCRIPTORS = "/proc/self/fd"
#: Bound now, so that a test's mock of it sees none of these calls.
_waitid = getattr(os, "waitid", None)


def hooks_on(module: nn.Module) -> int:
    """Hooks on the module itself and on its own parameters."""
    state = vars(module)
    own = sum(len(state.get(name, ())) for name in private.module_hooks.require())
    weights = state.get(private.module.parameters, {})
    weights = weights.values() if isinstance(weights, dict) else ()
    names = private.tensor_hooks.require()
    return own + sum(len(getattr(w, name, None) or ()) for w in weights for name in names)


def global_hooks() -> int:
    return sum(map(len, private.global_hooks.require()))


class Hooks:
    """Counts again only after a hook has been registered somewhere."""

    def __init__(self, modules: Callable[[], Iterable[nn.Module]]) -> None:
        self._modules = modules
        self._registered = RemovableHandle.next_id
        self._count = 0
        self._first: int | None = None

    def __call__(self) -> dict[str, int]:
        if RemovableHandle.next_id != self._registered:
            self._registered = RemovableHandle.next_id
            count = global_hooks() + sum(map(hooks_on, self._modules()))
            self._first = count if self._first is None else self._first
            self._count = count - self._first
        return {"hooks": self._count}


def descriptors() -> dict[str, int]:
    if sys.platform == "win32":
        return {"descriptors": psutil.Process().num_handles()}
    else:
        names = procfs.names(_DESCRIPTORS)
        return {"descriptors": psutil.Process().num_fds() if names is None else len(names)}


def threads() -> dict[str, int]:
    return {"threads": active_count()}


def _has_children() -> bool:
    """Asks the kernel without reaping any, in a thousandth of the time that listing them takes."""
    if sys.platform == "linux" and _waitid is not None:
        try:
            _waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
    return True


def _descendants() -> int:
    """A fork server's workers are its children, not this process's."""
    own = procfs.target("/proc/self")
    if own is None:
        return len(psutil.Process().children(recursive=True))
    children: defaultdict[str, list[str]] = defaultdict(list)
    for pid in filter(str.isdigit, procfs.names("/proc") or ()):
        # The state and the parent follow the command's name, which is in brackets.
        for parent in (procfs.read(f"/proc/{pid}/stat") or "").rpartition(") ")[2].split()[1:2]:
            children[parent].append(pid)
    family = [own]
    for pid in family:
        family += children.pop(pid, ())
    return len(family) - 1


def processes() -> dict[str, int]:
    return {"processes": _descendants() if _has_children() else 0}


def descriptor_targets() -> Counter[str]:
    """What the open descriptors point at. Empty where the system does not tell."""
    names = procfs.names(_DESCRIPTORS)
    if names is None:
        return Counter(file.path for file in psutil.Process().open_files())
    return Counter(filter(None, (procfs.target(f"{_DESCRIPTORS}/{name}") for name in names)))
