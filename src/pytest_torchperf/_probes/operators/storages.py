"""Tensor memory, counted by storage so that the figure is the same on every machine."""

from __future__ import annotations

import weakref
from collections import defaultdict
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from .. import torch_private as private
from .footprint import NOBODY, Block, Ledger, Maker

_ORDINARY = (Tensor, torch.nn.Parameter)


def storage_of(tensor: Tensor) -> torch.UntypedStorage | None:
    try:
        return tensor.untyped_storage() if private.tensor.has_storage(tensor) else None
    except RuntimeError:
        return None


def key_of(tensor: Tensor) -> int | None:
    storage = storage_of(tensor)
    return None if storage is None else private.tensor.storage_key(storage)


def device_of(tensor: Tensor) -> str:
    return "cpu" if tensor.is_cpu else str(tensor.device)


def _is_wrapper(tensor: Tensor) -> bool:
    return type(tensor) not in _ORDINARY and hasattr(tensor, "__tensor_flatten__")


def pieces(tensor: Tensor) -> list[Tensor]:
    """What holds the data of a wrapper, such as a DTensor's own shard or a quantized weight."""
    if not _is_wrapper(tensor):
        return [tensor]
    names = tensor.__tensor_flatten__()[0]  # type: ignore[attr-defined]
    inner = (getattr(tensor, name) for name in names)
    return [piece for each in inner if isinstance(each, Tensor) for piece in pieces(each)]


def bytes_of(tensor: Tensor) -> int:
    """Of its own values, whatever their storage holds besides."""
    if tensor.layout is torch.sparse_coo:
        parts = [each(tensor) for each in private.sparse.require()]
    elif tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        parts = [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    elif tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        parts = [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    else:
        parts = [tensor]
    return sum(part.numel() * part.element_size() for part in parts)


class Storages:
    """Follows the storages made since it began, and apart from them the older ones in use."""

    def __init__(self) -> None:
        #: Of the storages made since it began.
        self.peaks: dict[str, int] = {}
        self.ledger = Ledger()
        self._levels: dict[str, int] = defaultdict(int)
        self._live: dict[int, Block] = {}
        self._references: dict[int, weakref.ref[torch.UntypedStorage]] = {}
        #: The storages that may be resized with no operator.
        self._elastic: set[int] = set()
        #: The highest peak of any device: when and where it was, and what has been freed since.
        self._top, self._top_clock, self._top_device = 0, 0, ""
        self._freed_since_top: list[Block] = []

    def __contains__(self, key: int | None) -> bool:
        return key in self._live and self._live[key].made

    def _follow(self, key: int, storage: torch.UntypedStorage, block: Block) -> Block:
        self._live[key] = block
        self._references[key] = weakref.ref(storage, partial(self._free, key))
        return block

    def whole(self, tensor: Tensor) -> Block | None:
        """The quick way to an ordinary tensor's block, if that is known and all of it is in use."""
        key = key_of(tensor) if type(tensor) in _ORDINARY else None
        block = None if key is None else self._live.get(key)
        return block if block is not None and block.size and block.spans is None else None

    def blocks(self, tensor: Tensor, *, new: bool = False, elastic: bool = False) -> list[Block]:
        """Where its data lies. What is not yet known was there from the start, unless `new`."""
        if _is_wrapper(tensor):
            return [
                b for each in pieces(tensor) for b in self.blocks(each, new=new, elastic=elastic)
            ]
        if (storage := storage_of(tensor)) is None:
            return []
        block = self._live.get(key := private.tensor.storage_key(storage))
        if block is None:
            if tensor.is_meta:
                return []
            born = self.ledger.tick() if new else 0
            block = self._follow(key, storage, Block(0, device_of(tensor), NOBODY, born, spans=[]))
            if elastic:
                self._elastic.add(key)
        elif not block.size and block.spans is None and storage.nbytes():
            block = self._resize(key, storage)
            self._elastic.add(key)
        if block.spans is not None and (gained := block.cover(tensor, storage.nbytes())):
            self.ledger.gain(block, gained)
        return [block]

    def add(self, tensor: Tensor, maker: Maker) -> int:
        """Returns the bytes that this result newly took. Its arguments must be known."""
        if _is_wrapper(tensor):
            return sum(self.add(each, maker) for each in pieces(tensor))
        if (storage := storage_of(tensor)) is None:
            return 0
        key, size = private.tensor.storage_key(storage), storage.nbytes()
        if (block := self._live.get(key)) is None:
            if tensor.is_meta:
                return 0
            self._raise(self._follow(key, storage, self._made(size, device_of(tensor), maker)))
            return size
        if not block.made or size == block.size:
            return 0
        self._resize(key, storage)
        return max(size - block.size, 0)

    def _made(self, size: int, device: str, maker: Maker) -> Block:
        born = self.ledger.tick()
        return Block(size, device, maker, born, made=True, kind="activations", used=True)

    def _resize(self, key: int, storage: torch.UntypedStorage) -> Block:
        """One block ends and another begins, so that each has one size all its life."""
        old = self._live[key]
        self._free(key)
        block = replace(old, size=storage.nbytes(), born=self.ledger.tick(), died=0, spans=None)
        self._raise(self._follow(key, storage, block))
        return block

    def notice_emptied(self) -> None:
        """FSDP frees gathered weights by resizing their storage to nothing."""
        for key in list(self._elastic):
            storage = self._references[key]() if key in self._references else None
            if storage is None or not storage.nbytes():
                self._elastic.discard(key)
                if storage is not None:
                    self._resize(key, storage)

    def hold_briefly(self, device: str, size: int, maker: Maker) -> None:
        """Memory that an operator held inside and gave back."""
        block = self._live[0] = self._made(size, device, maker)
        self._raise(block)
        self._free(0)

    def _raise(self, block: Block) -> None:
        self.ledger.gain(block, block.size)
        if not block.made:
            return
        device = block.device
        level = self._levels[device] = self._levels[device] + block.size
        if level > self.peaks.get(device, 0):
            self.peaks[device] = level
        if level > self._top:
            self._top, self._top_clock, self._top_device = level, block.born, device
            self._freed_since_top.clear()

    def _free(self, key: int, _: object = None) -> None:
        self._references.pop(key, None)
        if (block := self._live.pop(key, None)) is None:
            return
        self.ledger.lose(block)
        if block.made:
            self._levels[block.device] -= block.size
            if block.born <= self._top_clock:
                self._freed_since_top.append(block)

    def alive(self) -> list[Block]:
        return list(self._live.values())

    def at_peak(self) -> list[Block]:
        """The storages made since it began that were alive at their highest peak."""
        return [
            block
            for block in (*self.alive(), *self._freed_since_top)
            if block.made and block.born <= self._top_clock and block.device == self._top_device
        ]

    def close(self) -> None:
        self._references.clear()
