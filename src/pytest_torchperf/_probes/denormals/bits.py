"""Counts denormal values by their bit patterns: with flushing on, comparing floats finds none."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy
import torch

from .. import torch_private as private
from ..devices.reading import on_host

#: Bytes and mantissa bits. float16 is exempt: it is widened before any arithmetic.
_FORMATS = {torch.float32: (4, 23), torch.float64: (8, 52), torch.bfloat16: (2, 7)}
_CHUNK = 2**16
_SMALL_BYTES = 2**14
#: Larger tensors are sampled in evenly spaced chunks.
_MOST_CHUNKS = 64
#: How many chunks a rough count takes, and how long they are.
_ROUGH = (4, 2**13)


class Count(NamedTuple):
    found: int
    total: int
    #: They look like the small integers and pointers of memory that was never written.
    leftovers: bool = False


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether the tensor is dense and keeps its own data, unlike fake or distributed ones."""
    return (
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not torch.nn.parameter.is_lazy(tensor)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_meta)
        and private.tensor.has_storage(tensor)
    )


def _bits(tensor: torch.Tensor, width: int) -> Any:
    """A view for numpy. `Tensor.numpy` would stop the storage from ever being resized."""
    if tensor.is_contiguous():
        dims = [(1, tensor.numel())]
    else:
        dims = sorted(zip(tensor.stride(), tensor.shape, strict=True), reverse=True)
    last = tensor.storage_offset() + sum(stride * (length - 1) for stride, length in dims)
    if not tensor.data_ptr() or tensor.untyped_storage().nbytes() < (last + 1) * width:
        return None
    interface = {
        "version": 3,
        "typestr": f"=u{width}",
        "shape": tuple(length for _, length in dims),
        "strides": tuple(stride * width for stride, _ in dims),
        "data": (tensor.data_ptr(), True),
    }
    return numpy.asarray(SimpleNamespace(__array_interface__=interface))


def _chunks(bits: Any, most: int, length: int) -> Iterator[Any]:
    flat = bits.reshape(-1) if bits.flags.c_contiguous else bits.flat
    for start in range(0, bits.size, max(length, bits.size // most)):
        yield flat[start : start + length]


def _stale(chunk: Any, denormal: Any) -> int:
    """How many denormals look like 64-bit integers or pointers that were here before."""
    if chunk.itemsize == 8:
        return int(numpy.count_nonzero(chunk[denormal] < 2**48))
    positive = denormal & (chunk < 2 ** (8 * chunk.itemsize - 1))
    small_integer = numpy.roll(chunk, -1) == 0
    # The upper half of an address on Linux.
    pointer = (chunk >= 0x5500) & (chunk < 0x8000)
    return int(numpy.count_nonzero(positive & (small_integer | pointer)))


@functools.cache
def _constants(kind: Any, mantissa: int) -> tuple[Any, Any]:
    return numpy.array(1, kind), numpy.array(2 ** (mantissa + 1) - 1, kind)


def _count_on_host(bits: Any, mantissa: int, rough: bool) -> Count:
    one, least_normal = _constants(bits.dtype.type, mantissa)
    found = stale = seen = 0
    for chunk in _chunks(bits, *(_ROUGH if rough else (_MOST_CHUNKS, _CHUNK))):
        # Doubling drops the sign, and taking one wraps zero round to the largest value.
        denormal = chunk + chunk - one < least_normal
        seen += chunk.size
        if hits := int(numpy.count_nonzero(denormal)):
            found += hits
            stale += _stale(chunk, denormal)
    leftovers = 0.9 * found <= stale and 0 < found < 0.9 * seen
    return Count(round(found * bits.size / seen), bits.size, leftovers)


def _is_small_and_clean(tensor: torch.Tensor, width: int) -> bool:
    """A denormal's top byte is 0 but for the sign. For few values this search beats numpy."""
    size, address = tensor.nbytes, tensor.data_ptr()
    if size > _SMALL_BYTES or not address or not tensor.is_contiguous():
        return False
    if tensor.untyped_storage().nbytes() < tensor.storage_offset() * width + size:
        return False
    top = ctypes.string_at(address, size)[width - 1 if sys.byteorder == "little" else 0 :: width]
    return 0 not in top and 0x80 not in top


def count(tensor: torch.Tensor, *, rough: bool = False) -> Count | None:
    """None for a tensor that cannot hold costly denormals, or cannot be read."""
    with private.tensor.no_overrides():
        if tensor.dtype not in _FORMATS or not is_plain(tensor) or not tensor.numel():
            return None
        width, mantissa = _FORMATS[tensor.dtype]
        if tensor.is_cpu:
            if _is_small_and_clean(tensor, width):
                return Count(0, tensor.numel())
            bits = _bits(tensor, width)
            return None if bits is None else _count_on_host(bits, mantissa, rough)
        if not tensor.untyped_storage().nbytes():
            return None
        # Only a sample is copied, so that the device's memory statistics hardly move.
        sample = tensor.detach()
        while sample.numel() > 16 * _CHUNK:
            longest = max(range(sample.dim()), key=sample.shape.__getitem__)
            sample = sample[(slice(None),) * longest + (slice(None, None, 2),)]
        copy = on_host(sample)
        counted = None if copy is None else count(copy)
        if counted is None:
            return None
        found = round(counted.found * tensor.numel() / counted.total)
        return Count(found, tensor.numel(), counted.leftovers)


def this_thread_flushes() -> bool:
    smallest = sys.float_info.min
    return smallest / 2 == 0


def every_thread_flushes() -> bool:
    """Threads that were running before `set_flush_denormal` keep their old setting."""
    if not this_thread_flushes():
        return False
    # torch gives each thread at least 32,768 elements.
    values = torch.full(
        (2**16 * torch.get_num_threads(),), 1e-30, dtype=torch.float32, device="cpu"
    )
    left = count(values * 1e-10)
    return left is not None and left.found == 0
