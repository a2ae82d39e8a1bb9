"""How the loaders of a loop are set up, so that a cure can fit them."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import numpy
from torch import Tensor
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
    default_collate,
)

from ..._model.mistakes import Loader


def _is_table(value: object) -> bool:
    return type(value) in (Tensor, numpy.ndarray) and value.ndim > 0  # type: ignore[attr-defined]


def _only_indexes(dataset: Any) -> bool:
    getter = getattr(type(dataset), "__getitem__", None)
    if getter is Subset.__getitem__:
        return _only_indexes(dataset.dataset)
    if getter in (ConcatDataset.__getitem__, StackDataset.__getitem__):
        parts = dataset.datasets
        return all(map(_only_indexes, parts.values() if isinstance(parts, dict) else parts))
    if type(dataset) in (list, tuple) and dataset:
        row = dataset[0]
        row = row.values() if type(row) is dict else row if type(row) in (list, tuple) else [row]
        return any(map(_is_table, row))
    return getter is TensorDataset.__getitem__ or _is_table(dataset)


def _holds_rows(dataset: Any) -> bool:
    """It runs none of the Dataset's own code."""
    if type(dataset) is Subset:
        return _holds_rows(dataset.dataset)
    return any(map(_is_table, getattr(dataset, "__dict__", {}).values()))


class Loaders:
    """The loaders that one loop has taken its passes from."""

    def __init__(self) -> None:
        self.latest: Loader | None = None
        self._known: Callable[[], object] = lambda: None

    def see(self, loader: object) -> None:
        with contextlib.suppress(Exception):  # a subclass or a wrapper may refuse in any way
            if self._known() is not loader and isinstance(loader, DataLoader):
                self._known, dataset = weakref.ref(loader), loader.dataset
                only_indexes = _only_indexes(dataset)
                stacks = loader.collate_fn is default_collate
                batch_size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", 0)
                self.latest = Loader(
                    workers=int(loader.num_workers),
                    persistent=bool(loader.persistent_workers),
                    rebuilt=self.latest is not None,
                    streams=isinstance(dataset, IterableDataset),
                    rows=int(batch_size) if stacks else 0,
                    in_memory=only_indexes or _holds_rows(dataset),
                    only_indexes=only_indexes and (stacks or loader.batch_sampler is None),
                )
