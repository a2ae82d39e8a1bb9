"""Checkpoints in a dry run: shapes are read and written, and the weights' bytes are not."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import struct
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from ..._probes.patching import Patch, assigned, replaced
from ..._probes.torch_private import UNTYPED_STORAGE, fake, saving
from .shapes import has_fractions
from .tensors import TRACERS, Layout, is_fake, new_fake, new_storage

_CPU = torch.device("cpu")
_DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U64": torch.uint64,
    "U32": torch.uint32,
    "U16": torch.uint16,
    "U8": torch.uint8,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "C64": torch.complex64,
    "F8_E8M0": torch.float8_e8m0fnu,
    "BOOL": torch.bool,
}
#: How to read each storage that `torch.load` has passed over; then the storage, once it is read.
_UNREAD = weakref.WeakKeyDictionary[Any, Callable[[], Any]]()
_SAVING = threading.local()


def _is_read(dtype: torch.dtype, scalar: bool, size: int) -> bool:
    """Token ids, positions and step counters are."""
    fractions = has_fractions(dtype)
    return (scalar or not fractions) and TRACERS[-1].has_room(
        size * fractions, size * (not fractions)
    )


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
    if not _is_read(storage.dtype, not shape, untyped.nbytes()):
        return new_fake(Layout(shape, stride, offset, storage.dtype, _CPU), untyped)
    with fake.no_modes():
        real = torch.empty(0, dtype=storage.dtype, device=_CPU)
        return TRACERS[-1].own(real.set_(read().untyped_storage(), offset, shape, stride))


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
    setattr(storage, saving.device, _CPU)
    place = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    return saving.tensor, (typed, *place, tensor.requires_grad, OrderedDict())


class _Stored:
    """One tensor of a safetensors file."""

    def __init__(self, path: Any, start: int, entry: Mapping[str, Any]) -> None:
        self._path, self._start, self._entry = path, start, entry

    def get_shape(self) -> list[int]:
        return list(self._entry["shape"])

    def get_dtype(self) -> str:
        return str(self._entry["dtype"])

    def whole(self) -> Tensor:
        shape, dtype = tuple(self.get_shape()), _DTYPES[self.get_dtype()]
        begin, end = self._entry["data_offsets"]
        if begin == end or not _is_read(dtype, not shape, end - begin):
            stride = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
            return new_fake(Layout(shape, stride, 0, dtype, _CPU), new_storage(end - begin))
        with open(self._path, "rb") as file:
            file.seek(self._start + begin)
            data = torch.frombuffer(bytearray(file.read(end - begin)), dtype=dtype)
        return TRACERS[-1].own(data.view(shape))  # type: ignore[no-any-return]

    def __getitem__(self, index: Any) -> Tensor:
        return self.whole()[index]


class _Header(contextlib.nullcontext[Any]):
    """In place of `safe_open`, which maps the whole file."""

    def __init__(self, path: Any) -> None:
        super().__init__(self)
        with open(path, "rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            size = os.fstat(file.fileno()).st_size
            entries = json.loads(file.read(min(length, size)))
        self._metadata = entries.pop("__metadata__", None)
        if 8 + length + max((e["data_offsets"][1] for e in entries.values()), default=0) != size:
            raise ValueError("the file is not as long as its header says")
        ordered = sorted(entries.items(), key=lambda item: item[1]["data_offsets"])
        self._stored = {name: _Stored(path, 8 + length, entry) for name, entry in ordered}

    def keys(self) -> list[str]:
        return sorted(self._stored)

    def offset_keys(self) -> list[str]:
        return list(self._stored)

    def metadata(self) -> Any:
        return self._metadata

    def get_slice(self, name: str) -> _Stored:
        return self._stored[name]

    def get_tensor(self, name: str) -> Tensor:
        return self._stored[name].whole()

    def get_tensors(self) -> dict[str, Tensor]:
        return {name: each.whole() for name, each in self._stored.items()}


def _safe_open(original: Any, filename: Any, framework: str, *args: Any, **kwargs: Any) -> Any:
    if framework in ("pt", "torch", "pytorch"):
        # The library's own reader says what is wrong with a file.
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, struct.error):
            return _Header(filename)
    return original(filename, framework, *args, **kwargs)


def _save_file(original: Any, tensors: Any, filename: Any, metadata: Any = None) -> Any:
    """The data of fake tensors are holes, which take no room on most file systems."""
    if not any(map(is_fake, tensors.values())):
        return original(tensors, filename, metadata)
    names, end = {dtype: name for name, dtype in _DTYPES.items()}, 0
    entries: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    ordered = sorted(tensors.items(), key=lambda item: -item[1].element_size())
    for name, tensor in ordered:
        span = [end, end := end + tensor.nbytes]
        entries[name] = {"dtype": names[tensor.dtype], "shape": tensor.shape, "data_offsets": span}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    with open(filename, "wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for _, tensor in ordered:
            if is_fake(tensor) or not tensor.nbytes:
                file.seek(tensor.nbytes, os.SEEK_CUR)
                continue
            with fake.no_modes():
                file.write(bytes(tensor.detach().cpu().reshape(-1).clone().untyped_storage()))
        file.truncate(8 + len(header) + end)
    return None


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
                    undo.enter_context(assigned(module, alias, either))
        yield


@contextlib.contextmanager
def shapes_only() -> Iterator[None]:
    saving.require()
    with contextlib.ExitStack() as undo:
        for patch, replacement in (
            (Patch.ARCHIVE, lambda original, opener: _Archive(original(opener))),
            (Patch.REBUILD, _rebuild),
        ):
            undo.enter_context(replaced(patch, _while_tracing(patch.find(), replacement)))
        undo.enter_context(_everywhere(Patch.LOAD, _load))
        undo.enter_context(_everywhere(Patch.SAVE, _save))
        if find_spec("safetensors") is not None:
            __import__("safetensors.torch")
            undo.enter_context(_everywhere(Patch.SAFE_OPEN, _safe_open))
            undo.enter_context(_everywhere(Patch.SAFE_SAVE, _save_file))
        yield
