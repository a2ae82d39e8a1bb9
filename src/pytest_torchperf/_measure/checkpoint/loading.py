"""Reading a checkpoint, and putting it into a model."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..._checks.references.checkpoint_parts import parts_of
from ..._model.evidence import Loaded
from ..._model.observation import Evidence
from ..._probes.operators.storages import key_of, storage_of
from .files import CheckpointError, read_files
from .keys import best_prefixes, unmatched, with_ties

__tracebackhide__ = True
File = str | os.PathLike[str]
Source = File | Mapping[str, Any] | Callable[[], Mapping[str, Any]]

_NESTED = ("state_dict", "model_state_dict", "model")
# From the module behind `os`, which a test that patches `os.stat` leaves alone.
_stat = importlib.import_module(os.name).stat


class Checkpoint(NamedTuple):
    content: Mapping[str, Any]
    files: Sequence[File]
    #: What a message calls it.
    label: str


def read(source: Source) -> Checkpoint:
    files: Sequence[File] = ()
    label = "the checkpoint"
    if isinstance(source, (str, os.PathLike)):
        content, files = read_files(source)
        label += f" {os.fspath(source)}"
    elif isinstance(source, Mapping) or callable(source):
        content = source if isinstance(source, Mapping) else source()
    else:
        kind = type(source).__name__
        raise TypeError(f"load takes a path, a mapping or a callable that returns one, not {kind}")
    if not isinstance(content, Mapping):
        raise CheckpointError(f"{label} holds a {type(content).__name__}, not a state dict")
    return Checkpoint(content, files, label)


def _attempt(
    model: nn.Module, weights: Mapping[str, Any], label: str, options: Mapping[str, Any]
) -> Loaded | None:
    try:
        return unmatched(model, model.load_state_dict(with_ties(model, weights), **options))
    except RuntimeError as error:
        if "loading state_dict" not in str(error):
            raise
        raise CheckpointError(f"{label} does not fit the model. {error}") from None


def copy(model: nn.Module, saved: Checkpoint, options: Mapping[str, Any]) -> Loaded | None:
    """Returns None if the names were the model's own."""
    weights = saved.content
    while nested := [key for key in _NESTED if isinstance(weights.get(key), Mapping)]:
        weights = weights[nested[0]]
    # As it is first, because a model's own hooks may know what to do with other names.
    try:
        remark = _attempt(model, weights, saved.label, options)
        if not remark or (prefixes := best_prefixes(model, weights)) is None:
            return remark
    except CheckpointError:
        if (prefixes := best_prefixes(model, weights)) is None:
            raise
    remark = _attempt(model, prefixes.apply(weights), f"{saved.label}, {prefixes},", options)
    return remark or Loaded(renamed=str(prefixes))


def _tensors(content: object, path: str = "", depth: int = 4) -> list[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        return [(path, content)]
    if isinstance(content, Mapping) and depth:
        return [t for key, v in content.items() for t in _tensors(v, f"{path}.{key}", depth - 1)]
    return []


def size_of(files: Sequence[File]) -> int:
    with contextlib.suppress(OSError):  # a file system that the test has faked
        return sum(_stat(file).st_size for file in files)
    return 0


def weigh(content: object, files: Sequence[File]) -> Evidence:
    """`checkpoint_size`, and the views that dragged their whole storage in."""
    stored: dict[int | None, tuple[int, int, str]] = {}
    # By the bytes that each tensor covers, since many may lie in one storage. Tied ones count once.
    parts: dict[tuple[int | None, int], tuple[str, int]] = {}
    for name, tensor in _tensors(content):
        if (storage := storage_of(tensor)) is not None:
            _, used, first = stored.get(key_of(tensor), (0, 0, name[1:]))
            own = tensor.numel() * tensor.element_size()
            stored[key_of(tensor)] = (storage.nbytes(), used + own, first)
            place = key_of(tensor), int(tensor.storage_offset())
            parts.setdefault(place, (name[1:], min(own, storage.nbytes())))
    total = size_of(files) or sum(held for held, _, _ in stored.values())
    views = sorted(
        ((held - used, n) for held, used, n in stored.values() if held > used), reverse=True
    )
    # A reader that maps the file gives every tensor one storage, which is no waste.
    unused = min(sum(waste for waste, _ in views), total - sum(u for _, u, _ in stored.values()))
    size: dict[str, float] = {"checkpoint_size": total} if total else {}
    return Evidence(
        size, checkpoint=parts_of(parts.values()), unused_bytes=unused, views=tuple(views)
    )
