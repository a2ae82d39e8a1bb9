"""safetensors files in a dry run, where the library would map or write all of their bytes."""

from __future__ import annotations

import contextlib
import json
import math
import os
import struct
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..._probes.patching import Patch
from ..._probes.torch_private import fake
from .tensors import CPU, TRACERS, Layout, is_fake, new_fake, new_storage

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
        if begin == end or not TRACERS[-1].real.reads_stored(dtype, not shape, end - begin):
            stride = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
            return new_fake(Layout(shape, stride, 0, dtype, CPU), new_storage(end - begin))
        with open(self._path, "rb") as file:
            file.seek(self._start + begin)
            data = torch.frombuffer(bytearray(file.read(end - begin)), dtype=dtype)
        return TRACERS[-1].real.own(data.view(shape))  # type: ignore[no-any-return]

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


def safe_open(original: Any, filename: Any, framework: str, *args: Any, **kwargs: Any) -> Any:
    if framework in ("pt", "torch", "pytorch"):
        # The library's own reader says what is wrong with a file.
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, struct.error):
            return _Header(filename)
    return original(filename, framework, *args, **kwargs)


class _WithFakes(dict[str, Tensor]):
    """Tensors, where the library would pass on the addresses of their bytes."""


def save_file(original: Any, tensors: Any, filename: Any, metadata: Any = None) -> Any:
    if not any(map(is_fake, tensors.values())):
        return original(tensors, filename, metadata)
    return Patch.SAVE_FILE.find()(_WithFakes(tensors), filename, metadata=metadata)


def serialize_file(original: Any, tensors: Any, filename: Any, metadata: Any = None) -> Any:
    """The data of fake tensors are holes, which take no room on most file systems."""
    if not isinstance(tensors, _WithFakes):
        return original(tensors, filename, metadata=metadata)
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
