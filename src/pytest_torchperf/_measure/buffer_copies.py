"""Copies of tensors that count neither as device memory nor, on Linux, as resident memory."""

from __future__ import annotations

import mmap
import sys
from collections.abc import Iterator

import torch
from torch import Tensor

from .._probes.denormals.bits import is_plain
from .fake.tensors import lacks_values

#: Smaller tensors are not worth a mapping of their own.
_LEAST_BYTES = 2**16
#: The most of a copy that is resident at a time.
_PIECE_BYTES = 2**22


def _bytes(tensor: Tensor) -> Tensor | None:
    """Its memory, if that is one block which holds the values as they are."""
    if tensor.is_quantized or tensor.is_conj() or tensor.is_neg():
        return None
    block = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    return block.view(-1).view(torch.uint8) if block.is_contiguous() else None


def _same_with_nans(one: Tensor, other: Tensor) -> bool:
    return bool(((one == other) | ((one != one) & (other != other))).all())


class Copy:
    def __init__(self, tensor: Tensor) -> None:
        tensor = tensor.data
        self._pages: mmap.mmap | None = None
        large = sys.platform == "linux" and is_plain(tensor) and tensor.nbytes >= _LEAST_BYTES
        if not large or (source := _bytes(tensor)) is None:
            self._saved = tensor.to("cpu", copy=True)
            return
        # Linux keeps the contents of shared pages that a process lets go of.
        self._pages = mmap.mmap(-1, tensor.nbytes, mmap.MAP_SHARED)
        self._raw = torch.frombuffer(self._pages, dtype=torch.uint8)
        self._saved = self._raw.view(tensor.dtype).as_strided(tensor.shape, tensor.stride())
        for saved, given in self._pieces(source):
            saved.copy_(given)

    def _pieces(self, other: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for start in range(0, len(other), _PIECE_BYTES):
            yield self._raw[start : start + _PIECE_BYTES], other[start : start + _PIECE_BYTES]
            if self._pages is not None:
                self._pages.madvise(mmap.MADV_DONTNEED, start, _PIECE_BYTES)

    def put_back(self, tensor: Tensor) -> None:
        """Writes only what differs, since the tensor's memory may be read-only."""
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            saved, data = self._saved, tensor.data
            if data.shape != saved.shape or data.dtype != saved.dtype:
                tensor.data = saved.to(data.device, copy=True)
                return
            if lacks_values(data) or lacks_values(saved):
                return
            alike = self._pages is not None and data.stride() == saved.stride()
            target = _bytes(data) if alike else None
            for was, now in [(saved, data)] if target is None else self._pieces(target):
                # NaN equals nothing, and an expanded tensor cannot be written to.
                if not torch.equal(here := now.cpu(), was) and not _same_with_nans(here, was):
                    now.copy_(was)
