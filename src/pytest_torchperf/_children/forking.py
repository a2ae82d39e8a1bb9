"""Inside a warm parent: it imports libraries once, and forks children that need not."""

from __future__ import annotations

import contextlib
import gc
import importlib
import mmap
import os
import random
import sys
import warnings
from collections.abc import Iterator, Mapping

from .link import Link
from .messages import Fork, Forked, Preload, Preloaded, Reap, Reaped
from .modules import module_files

#: Otherwise a library that asks whether there is a GPU starts the driver, which no fork survives.
_LEAVE_CUDA_ALONE = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
#: What `_shift_memory` took. It is held for the life of the child.
_PADDING: list[object] = []


def _set(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def _with_variables(variables: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    _set(variables)
    yield
    _set(before)


def _alone() -> bool:
    """Whether no other thread runs. BLAS ends its own before a fork, so one is tried first."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if (pid := os.fork()) == 0:
            os._exit(0)
    os.waitpid(pid, 0)
    return len(os.listdir("/proc/self/task")) == 1


def _preload(order: Preload) -> Preloaded:
    with _with_variables({**_LEAVE_CUDA_ALONE, **order.variables}):
        for name in order.modules:
            if name not in sys.modules:
                with contextlib.suppress(Exception):  # a child that needs it will say why
                    importlib.import_module(name)
    # Or each child would scan it all, and copy every page that it touched in doing so.
    gc.collect()
    packages = {name: file for name, file in module_files() if "." not in name}
    return Preloaded(_alone(), packages)


def _shift_memory() -> None:
    """Forks share a layout, whose luck would be in every reading. So each draws its own."""
    chance = random.Random()
    blocks = [bytes(int(2 ** chance.uniform(4, 14))) for _ in range(chance.randrange(500, 1500))]
    _PADDING.extend(block for block in blocks if chance.random() < 0.5)
    _PADDING.append(mmap.mmap(-1, mmap.PAGESIZE * chance.randrange(1, 4096), mmap.MAP_PRIVATE))


def _fork(order: Fork, link: Link) -> int:
    """Returns 0 in the child, which is then as if `order` had been run as a command."""
    modes = (os.O_RDONLY, os.O_WRONLY, os.O_WRONLY)
    streams = [os.open(path, mode) for path, mode in zip(order.streams, modes, strict=True)]
    pid = os.fork()
    with contextlib.suppress(OSError):  # both do it, so that it holds whichever runs first
        os.setpgid(pid, 0)
    if pid == 0:
        link.close()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        os.chdir(order.folder)
        _set(order.variables)
        sys.argv[1:] = order.arguments
        importlib.invalidate_caches()
        _shift_memory()
    for stream in streams:
        os.close(stream)
    return pid


def serve() -> None:
    """Takes orders until its own parent is gone. It returns only in a child."""
    gc.disable()
    link = Link()
    order = link.hear()
    while True:
        if isinstance(order, Preload):
            order = link.ask(_preload(order))
        elif isinstance(order, Reap):
            ended, status = os.waitpid(order.pid, os.WNOHANG)
            order = link.ask(Reaped(os.waitstatus_to_exitcode(status) if ended else None))
        elif pid := _fork(order, link):
            order = link.ask(Forked(pid))
        else:
            return
