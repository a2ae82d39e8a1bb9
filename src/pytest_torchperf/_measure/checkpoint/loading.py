"""Reading a checkpoint, and putting it into a model."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..._checks.references.checkpoint_parts import largest, parts_of
from ..._model.record import Record
from ..._model.units import seconds, size
from ..._probes.operators.storages import storage_of
from ..account import note
from ..meter import Meter
from .files import CheckpointError, read_files
from .keys import best_prefixes, matched_nothing, names_of, with_ties

File = str | os.PathLike[str]
Source = File | Mapping[str, Any] | Callable[[], Mapping[str, Any]]

_NESTED = ("state_dict", "model_state_dict", "model")
#: Unused storage earns a note from this much, and this share of the checkpoint.
_NOTABLE_BYTES = 2**20
_NOTABLE_SHARE = 0.1
# From the module behind `os`, which a test that patches `os.stat` leaves alone.
_stat = importlib.import_module(os.name).stat


class Checkpoint(NamedTuple):
    content: Mapping[str, Any]
    files: Sequence[File]
    #: What a message calls it.
    label: str


def read(source: Source) -> Checkpoint:
    __tracebackhide__ = True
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


def unmatched(model: nn.Module, result: object) -> list[str]:
    """The note for a lenient load that copied nothing, from what `load_state_dict` returned."""
    if not matched_nothing(model, result):
        return []
    saved = next(iter(getattr(result, "unexpected_keys", ())), None)
    return [
        "the load matched none of the model's weights, so it copied nothing (strict=False)",
        f"The model has names such as `{min(names_of(model), default='')}`, and the checkpoint "
        + ("has none." if saved is None else f"such as `{saved}`."),
    ]


def _attempt(
    model: nn.Module, weights: Mapping[str, Any], label: str, options: Mapping[str, Any]
) -> list[str]:
    __tracebackhide__ = True
    try:
        return unmatched(model, model.load_state_dict(with_ties(model, weights), **options))
    except RuntimeError as error:
        if "loading state_dict" not in str(error):
            raise
        raise CheckpointError(f"{label} does not fit the model. {error}") from None


def copy(model: nn.Module, saved: Checkpoint, options: Mapping[str, Any]) -> list[str]:
    """Returns the lines of a note, if there is something to say."""
    __tracebackhide__ = True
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
    return _attempt(model, prefixes.apply(weights), f"{saved.label}, {prefixes},", options) or [
        f"no name in the checkpoint fitted the model, so it was loaded {prefixes}",
        "A plain load_state_dict would not do that: rename the keys wherever else it is loaded.",
    ]


def remark_on_copy(meter: Meter, record: Record, lines: Sequence[str]) -> None:
    if lines:
        note(meter, record, "copy_time", *lines)


def explain(record: Record) -> None:
    """Say which part of a load took the time."""
    if "read_time" in record.metrics and "copy_time" in record.metrics:
        read, copied = (seconds(record.metrics[part]) for part in ("read_time", "copy_time"))
        split = f"Reading took {read}, and copying into the model {copied}."
        record.causes["time"] = [split, *record.causes.get("time", ())]


def _tensors(content: object, path: str = "", depth: int = 4) -> list[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        return [(path, content)]
    if isinstance(content, Mapping) and depth:
        return [t for key, v in content.items() for t in _tensors(v, f"{path}.{key}", depth - 1)]
    return []


def weigh(meter: Meter, record: Record, content: object, files: Sequence[File]) -> None:
    """Set `checkpoint_size`, and note views that dragged their whole storage in."""
    stored: dict[int, tuple[int, int, str]] = {}
    # By the bytes that each tensor covers, since many may lie in one storage. Tied ones count once.
    parts: dict[tuple[int, int], tuple[str, int]] = {}
    for name, tensor in _tensors(content):
        if (storage := storage_of(tensor)) is not None:
            _, used, first = stored.get(storage._cdata, (0, 0, name[1:]))
            own = tensor.numel() * tensor.element_size()
            stored[storage._cdata] = (storage.nbytes(), used + own, first)
            place = storage._cdata, int(tensor.storage_offset())
            parts.setdefault(place, (name[1:], min(own, storage.nbytes())))
    total = sum(held for held, _, _ in stored.values())
    with contextlib.suppress(OSError):  # a file system that the test has faked
        total = sum(_stat(file).st_size for file in files) or total
    if total <= record.metrics.get("checkpoint_size", 0):  # of several, the largest stands
        return
    record.metrics["checkpoint_size"] = total
    record.checkpoint = parts_of(parts.values())
    record.causes["checkpoint_size"] = largest(record.checkpoint)
    views = sorted(
        ((held - used, n) for held, used, n in stored.values() if held > used), reverse=True
    )
    # A reader that maps the file gives every tensor one storage, which is no waste.
    unused = min(sum(waste for waste, _ in views), total - sum(u for _, u, _ in stored.values()))
    if unused > max(_NOTABLE_BYTES, _NOTABLE_SHARE * total):
        note(
            meter,
            record,
            "checkpoint_size",
            f"checkpoint_size {size(total)}, of which {size(unused)} is storage that nothing uses",
            *(f"`{name}` is a view that drags in {size(waste)}" for waste, name in views[:3]),
            "Fix: clone() such tensors before saving them.",
        )
