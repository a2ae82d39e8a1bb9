"""Checkpoints in a dry run: shapes are read and written, and the weights' bytes are not."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from ..._probes.patching import Assigned, Patch, Replaced
from ..._probes.torch_private import UNTYPED_STORAGE, fake, saving
from . import safetensors_files
from .tensors import CPU, TRACERS, Layout, new_fake

#: How to read each storage that `torch.load` has passed over; then the storage, once it is read.
_UNREAD = weakref.WeakKeyDictionary[Any, Callable[[], Any]]()
_SAVING = threading.local()


class _Archive:
    """torch's reader of zip files, which leaves storages unread until their type is known."""

    def __init__(self, reader: Any) -> None:
        self._reader = reader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def get_storage_from_record(self, name: str, size: int, kind: Any) -> Tensor:
        read = functools.partial(self._reader.get_storage_from_record, name, size, kind)
        with fake.no_modes():
            blank = torch.empty(size, dtype=torch.uint8, device="meta")
        _UNREAD[blank.untyped_storage()] = functools.cache(read)
        return blank


def _rebuild(original: Any, storage: Any, offset: int, shape: Any, stride: Any) -> Any:
    untyped = getattr(storage, UNTYPED_STORAGE)
    if (read := _UNREAD.get(untyped)) is None:
        return original(storage, offset, shape, stride)
    if not TRACERS[-1].real.reads_stored(storage.dtype, not shape, untyped.nbytes()):
        return new_fake(Layout(shape, stride, offset, storage.dtype, CPU), untyped)
    with fake.no_modes():
        real = torch.empty(0, dtype=storage.dtype, device=CPU)
        return TRACERS[-1].real.own(real.set_(read().untyped_storage(), offset, shape, stride))


def _load(original: Any, file: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    # A mapping of the file would count against a limit on address space.
    place = "meta" if str(map_location) == "meta" else lambda storage, _: storage
    return original(file, place, *args, **{**kwargs, "mmap": False})


def _save(original: Any, content: Any, *args: Any, **kwargs: Any) -> Any:
    """At the first fake tensor, `reduced` has torch leave holes in place of all data."""
    with contextlib.ExitStack() as _SAVING.holes:
        try:
            return original(content, *args, **kwargs)
        finally:
            del _SAVING.holes


def reduced(tensor: Tensor) -> Any:
    """How `torch.save` stores a fake tensor. None if something else is pickling it."""
    if not hasattr(_SAVING, "holes"):
        return None
    if isinstance(tensor, nn.Parameter):
        return saving.parameter, (tensor.detach(), tensor.requires_grad, OrderedDict())
    _SAVING.holes.enter_context(torch.serialization.skip_data())
    storage, wrap = tensor.untyped_storage(), torch.storage.TypedStorage
    typed = wrap(wrap_storage=storage, dtype=tensor.dtype, _internal=True)  # type: ignore[no-untyped-call]
    setattr(storage, saving.device, CPU)
    place = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    return saving.tensor, (typed, *place, tensor.requires_grad, OrderedDict())


def _while_tracing(original: Any, replacement: Callable[..., Any]) -> Any:
    """Code that took a reference to it keeps it, so afterwards it is the original again."""

    @functools.wraps(original, updated=())
    def either(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return replacement(original, *args, **kwargs) if TRACERS else original(*args, **kwargs)

    return either


@contextlib.contextmanager
def _everywhere(patch: Patch, replacement: Callable[..., Any]) -> Iterator[None]:
    """Libraries and tests import these by name, and under other names."""
    original = patch.find()
    either = _while_tracing(original, replacement)
    with contextlib.ExitStack() as undo:
        for module in list(sys.modules.values()):
            for alias, value in list(getattr(module, "__dict__", {}).items()):
                if value is original:
                    undo.enter_context(Assigned(module, alias, either))
        yield


@contextlib.contextmanager
def shapes_only() -> Iterator[None]:
    saving.require()
    with contextlib.ExitStack() as undo:
        for patch, replacement in (
            (Patch.ARCHIVE, lambda original, opener: _Archive(original(opener))),
            (Patch.REBUILD, _rebuild),
        ):
            undo.enter_context(Replaced(patch, _while_tracing(patch.find(), replacement)))
        undo.enter_context(_everywhere(Patch.LOAD, _load))
        undo.enter_context(_everywhere(Patch.SAVE, _save))
        if find_spec("safetensors") is not None:
            __import__("safetensors.torch")
            undo.enter_context(_everywhere(Patch.SAFE_OPEN, safetensors_files.safe_open))
            undo.enter_context(_everywhere(Patch.SAFE_SAVE, safetensors_files.save_file))
            writer = _while_tracing(Patch.SAVE_FILE.find(), safetensors_files.serialize_file)
            undo.enter_context(Replaced(Patch.SAVE_FILE, writer))
        yield
