"""All that the plugin patches or hooks, and listening to calls without changing what they do."""

from __future__ import annotations

import enum
import functools
import inspect
import os
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from threading import get_ident
from types import FunctionType
from typing import Any

from torch.compiler import is_compiling

from .._model.errors import ProbeErrors
from . import dynamo
from . import torch_private as private
from .clock import NetClock
from .stand_ins import StandIn

_ABSENT = object()
#: What `after` gets in place of a result.
RAISED = object()
_THREADS: weakref.WeakSet[Thread] = weakref.WeakSet()

_TEST, _WATCHED, _COUNTING = "while a test measures", "in a watched test", "while counting"
_SAVING = "in a watched test or a phase"
_TRACING, _DRY, _AS_GPU = "on fake tensors", "in a dry run", 'with `dry_run="cuda"`'
_COUNTED = "from a test's first count to its end"


class Patch(enum.Enum):
    """Where, when and why. The manual sends its readers here."""

    IMPORT = "importlib._bootstrap:_find_and_load", _TEST, "books lazy imports as `startup`"
    RUNTIME = private.RUNTIME_START, "until its first call", "books a GPU's start as `startup`"
    DRIVER = private.DRIVER_START, "until its first call", "books its driver's start likewise"
    BACKWARD = private.BACKWARD, _TEST, "counts backward passes, and tags their graphs"
    COLLECT = "gc:collect", _TEST, "times forced collections"
    THREADS = "torch:set_num_threads", _TEST, "finds the line that set too many"
    ANOMALY = "torch:set_anomaly_enabled", _TEST, "finds the line that switched it on"
    COMPILE = "torch:compile", _TEST, "notices a result that is never called"
    MODULE_CALL = private.MODULE_CALL, "while watching or counting", "tells which module runs"
    COMPILED_CALL = (
        private.COMPILED_CALL,
        "in `generate`, or after `torch.compile`",
        "sees the calls of compiled code",
    )
    CONSTRUCT = "torch.nn:Module.__init__", _WATCHED, "finds `construct`"
    LOAD = "torch:load", _WATCHED, "finds `load`"
    LOAD_FILE = "safetensors.torch:load_file", _WATCHED, "finds `load`, if it is imported"
    SAVE = "torch:save", _SAVING, "weighs a checkpoint"
    SAVE_FILE = "safetensors.torch:serialize_file", _SAVING, "likewise, if it is imported"
    SAVE_BYTES = "safetensors.torch:serialize", _SAVING, "likewise, for one in memory"
    LOAD_STATE = "torch.nn:Module.load_state_dict", _TEST, "finds `load`, and a kept checkpoint"
    PASS = "torch.utils.data:DataLoader.__iter__", _WATCHED, "finds loops over a loader"
    BATCH = private.NEXT_BATCH, _WATCHED, "finds steps, and times `data_wait`"
    TOLIST = "torch:Tensor.tolist", _COUNTING, "counts a read that calls no operator"
    NUMPY = "torch:Tensor.numpy", _COUNTING, "counts a read that calls no operator"
    INFERENCE = "torch:inference_mode.__exit__", _COUNTED, "keeps torch's dispatch state right"
    AUTOCAST = "torch:autocast.__enter__", _COUNTED, "notices autocast"
    SET_AUTOCAST = "torch:set_autocast_enabled", _COUNTED, "notices autocast"
    PROFILER = private.PROFILER_START, _COUNTED, "stops counting, so that a profile stays true"
    ITEM = "torch:Tensor.item", _TRACING, "with `tolist` and `numpy`, gives stand-ins"
    SWAP = "torch.utils:swap_tensors", _TRACING, "with `Tensor.data`, lets fake weights be cast"
    ARCHIVE = private.OPEN_ARCHIVE, _DRY, "with `load` and `save`, passes over weights' bytes"
    REBUILD = private.REBUILD_TENSOR, _DRY, "makes fake tensors of them"
    SAFE_OPEN = "safetensors.torch:safe_open", _DRY, "reads only shapes"
    SAFE_SAVE = "safetensors.torch:save_file", _DRY, "writes only shapes"
    AUTOCAST_DEVICE = "torch:autocast.__init__", _AS_GPU, "takes `cuda` for the CPU"
    FOREACH = private.FOREACH_DEVICES, _AS_GPU, "optimizers choose `foreach`"
    DEFAULT_DEVICE = "torch:set_default_device", _AS_GPU, "takes `cuda` for the CPU"
    SYNCHRONIZE = "torch.cuda:synchronize", _AS_GPU, "has nothing to wait for"
    # These are not replaced: something is registered with them, or set on one object.
    STEP_HOOK = private.STEP_HOOKS, _TEST, "a hook finds optimizer steps"
    MODE = private.modes.paths["Mode"], _COUNTING, "a dispatch mode sees each operator"
    KERNELS = (
        private.dispatcher.paths["scoped_library"],
        "while counting under autocast",
        "kernels keep composite operators from being cast twice",
    )
    FORK = "os:register_at_fork", "always", "hooks keep measuring out of a forked child"
    TRACER = "sys:settrace", "in `forward`'s repeats", "coverage and debuggers are paused"
    CALL_PROFILER = "sys:setprofile", "in `forward`'s repeats", "profilers are paused"
    SWITCHING = (
        "sys:setswitchinterval",
        "in steps that are well over a limit on time",
        "the sampler gets to see short stretches of Python",
    )
    FINDER = "sys:meta_path", "in a child process", "it finds the right copy of the code"
    BENCHMARK = (
        "pytest_benchmark.fixture:BenchmarkFixture",
        "in a marked test that uses `benchmark`",
        "that one fixture's calls are measured too",
    )

    def __init__(self, path: str, when: str, why: str) -> None:
        self.path, self.when, self.why = path, when, why
        self.doing = f"watching {path.replace(':', '.').rpartition('.')[2]}"

    def find(self, kind: str = "") -> Any:
        """What stands in its place now. `kind` is that of a device."""
        return private.resolve(self.path.format(kind))


class Thread:
    """The measuring thread. Taps ignore every other, and all of a forked child."""

    def __init__(self) -> None:
        self.ident: int | None = get_ident()
        self.importing = False
        self.after_import: list[Callable[[], None]] = []
        _THREADS.add(self)


def _after_fork() -> None:
    for thread in _THREADS:
        thread.ident = None


if hasattr(os, "register_at_fork"):
    Patch.FORK.find()(after_in_child=_after_fork)


class Assigned:
    """If the user patches over it meanwhile, their patch is left in place."""

    def __init__(self, owner: object, name: str, replacement: object) -> None:
        self._place, self._replacement = (owner, name), replacement

    def __enter__(self) -> None:
        owner, name = self._place
        self._original = vars(owner).get(name, _ABSENT)
        setattr(owner, name, self._replacement)

    def __exit__(self, *_: object) -> None:
        owner, name = self._place
        if vars(owner).get(name) is self._replacement:
            if self._original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, self._original)


class Replaced:
    """The only way to patch. `importers` are submodules that may have taken the function too."""

    def __init__(
        self, patch: Patch, replacement: Any, kind: str = "", importers: tuple[str, ...] = ()
    ) -> None:
        self._path, self._replacement = patch.path.format(kind), replacement
        self._importers = importers
        self._changes: list[Assigned | StandIn] = []

    def __enter__(self) -> None:
        original, replacement = private.resolve(self._path), self._replacement
        is_function = type(original) is FunctionType or inspect.isroutine(original)
        if hasattr(original, "assert_called") or not (is_function or original is None):
            return  # the test has put a mock there, and may ask it questions
        holder, name = _parted(self._path)
        owner = private.resolve(holder)
        changes: list[Assigned | StandIn] = [Assigned(owner, name, replacement)]
        if original is not None:
            functools.update_wrapper(replacement, original)
            changes.insert(0, StandIn(replacement, original, owner, name))
        for importer in self._importers:
            if getattr(other := getattr(owner, importer, None), name, None) is original:
                changes.append(Assigned(other, name, replacement))
        try:
            for change in changes:
                change.__enter__()
                self._changes.append(change)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        while self._changes:
            self._changes.pop().__exit__()


@functools.cache
def _parted(path: str) -> tuple[str, str]:
    """The path of what holds it, and its name there."""
    module, _, chain = path.partition(":")
    holder, _, name = chain.rpartition(".")
    return f"{module}:{holder}", name


def _tapped(original: Any, listeners: list[Any]) -> Callable[..., Any]:
    def tapped(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if is_compiling() or not listeners:
            return original(*args, **kwargs)
        tell, doing, first, last = listeners
        token = tell(doing, first, args, kwargs)
        if token is None or last is None:
            return original(*args, **kwargs)
        result = RAISED
        try:
            result = original(*args, **kwargs)
            return result
        finally:
            tell(doing, last, token, result)

    return tapped


dynamo.see_through(_tapped(None, []))  # it marks the code, which all taps share


class _Tap:
    """Its replacement is made on entry, around whatever stands there then."""

    def __init__(self, patch: Patch, errors: ProbeErrors, listeners: list[Any]) -> None:
        self._patch, self._errors, self._listeners = patch, errors, listeners
        self._replaced: Replaced | None = None

    def __enter__(self) -> None:
        if (original := self._errors.guard(self._patch.doing, self._patch.find)) is not None:
            self._replaced = Replaced(self._patch, _tapped(original, self._listeners))
            self._replaced.__enter__()

    def __exit__(self, *_: object) -> None:
        if self._replaced is not None:
            self._replaced.__exit__()
        # Code that took a reference to the wrapper keeps it, so it has to go quiet.
        self._listeners.clear()


class Listening:
    """Runs listeners on the measuring thread only, off the clock, and never lets them raise."""

    def __init__(self, clock: NetClock, errors: ProbeErrors, thread: Thread) -> None:
        self.clock, self.errors, self.thread = clock, errors, thread

    @dynamo.hidden
    def tell(self, doing: str, listener: Callable[..., Any], *args: Any) -> Any:
        clock, thread = self.clock, self.thread
        if thread.ident != get_ident() or clock.busy or thread.importing:
            return None
        with clock:
            try:
                return listener(*args)
            except Exception as error:
                self.errors.note(doing, error)
                return None

    def tap(
        self,
        patch: Patch,
        before: Callable[[tuple[Any, ...], dict[str, Any]], Any],
        after: Callable[[Any, Any], object] | None = None,
    ) -> AbstractContextManager[None]:
        """`before(args, kwargs)`; then `after(token, result)` if that returned a token."""
        return _Tap(patch, self.errors, [self.tell, patch.doing, before, after])
