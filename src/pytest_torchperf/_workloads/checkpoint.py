"""Reading a checkpoint, and putting it into a model."""

from __future__ import annotations

import os
import pickle
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .._model.record import Record
from .._model.units import seconds, size
from .._probes.operators.storages import storage_of
from .account import note
from .meter import Meter

Source = str | os.PathLike[str] | Mapping[str, Any] | Callable[[], Mapping[str, Any]]

_NESTED = ("state_dict", "model_state_dict", "model")
#: Unused storage earns a note from this much, and this share of the checkpoint.
_NOTABLE_BYTES = 2**20
_NOTABLE_SHARE = 0.1


class CheckpointError(RuntimeError):
    """A checkpoint that cannot be read, or does not fit the model."""


def label(source: Source) -> str:
    return f"the checkpoint {os.fspath(source)}" if is_path(source) else "the checkpoint"  # type: ignore[arg-type]


def is_path(source: object) -> bool:
    return isinstance(source, (str, os.PathLike))


def _read_file(path: Path) -> Any:
    __tracebackhide__ = True
    with path.open("rb") as file:
        head = file.read(48)
    if not head:
        raise CheckpointError(f"the checkpoint {path} is empty")
    if head.startswith(b"version https://git-lfs"):
        raise CheckpointError(f"the checkpoint {path} is a Git LFS pointer: run `git lfs pull`")
    reader: Callable[[], Any] = lambda: torch.load(path, map_location="cpu", weights_only=True)  # noqa: E731
    if path.suffix == ".safetensors" or (head[8:9] == b"{" and head[5:8] == b"\0\0\0"):
        try:
            from safetensors.torch import load_file
        except ImportError:
            raise CheckpointError(f"reading {path} needs `pip install safetensors`") from None
        reader = lambda: load_file(path)  # noqa: E731
    try:
        return reader()
    except Exception as error:
        holds_code = isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error)
        if holds_code:
            raise CheckpointError(
                f"the checkpoint {path} holds pickled code, which torchperf does not run. If you "
                "trust it, pass a callable: lambda: torch.load(path, weights_only=False)"
            ) from error
        reason = str(error).strip().partition("\n")[0][:160] or type(error).__name__
        raise CheckpointError(
            f"the checkpoint {path} is truncated, damaged or not a checkpoint: {reason}"
        ) from error


def read(source: Source) -> Mapping[str, Any]:
    __tracebackhide__ = True
    if isinstance(source, (str, os.PathLike)):
        path = Path(source)
        if not path.exists():
            raise FileNotFoundError(f"the checkpoint {path} does not exist (in {Path.cwd()})")
        if path.is_dir():
            raise CheckpointError(f"the checkpoint {path} is a directory: name a file in it")
        content = _read_file(path)
    elif isinstance(source, Mapping) or callable(source):
        content = source if isinstance(source, Mapping) else source()
    else:
        kind = type(source).__name__
        raise TypeError(f"load takes a path, a mapping or a callable that returns one, not {kind}")
    if not isinstance(content, Mapping):
        raise CheckpointError(f"{label(source)} holds a {type(content).__name__}, not a state dict")
    return content


def _with_ties(model: nn.Module, weights: Mapping[str, Any]) -> Mapping[str, Any]:
    """Gives a weight that was stored once its other names too."""
    names: dict[int, list[str]] = {}
    for name, weight in model.named_parameters(remove_duplicate=False):
        names.setdefault(id(weight), []).append(name)
    added = {}
    for tied in names.values():
        stored = next((name for name in tied if name in weights), None)
        if stored is not None:
            added.update({name: weights[stored] for name in tied if name not in weights})
    if not added:
        return weights
    whole = OrderedDict({**weights, **added})
    whole._metadata = getattr(weights, "_metadata", None)  # type: ignore[attr-defined]
    return whole


def copy(model: nn.Module, content: Mapping[str, Any], source: Source, **options: Any) -> None:
    __tracebackhide__ = True
    while nested := [key for key in _NESTED if isinstance(content.get(key), Mapping)]:
        content = content[nested[0]]
    try:
        model.load_state_dict(_with_ties(model, content), **options)
    except RuntimeError as error:
        if "loading state_dict" not in str(error):
            raise
        raise CheckpointError(f"{label(source)} does not fit the model. {error}") from None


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


def weigh(meter: Meter, record: Record, content: object, source: object) -> None:
    """Set `checkpoint_size`, and note views that dragged their whole storage in."""
    stored: dict[int, tuple[int, int, str]] = {}
    for name, tensor in _tensors(content):
        if (storage := storage_of(tensor)) is not None:
            _, used, first = stored.get(storage._cdata, (0, 0, name[1:]))
            used += tensor.numel() * tensor.element_size()
            stored[storage._cdata] = (storage.nbytes(), used, first)
    total = sum(held for held, _, _ in stored.values())
    if isinstance(source, (str, os.PathLike)):
        total = os.path.getsize(source)
    if total <= record.metrics.get("checkpoint_size", 0):  # of several, the largest stands
        return
    record.metrics["checkpoint_size"] = total
    largest = sorted(stored.values(), reverse=True)[:3]
    record.causes["checkpoint_size"] = [f"`{name}` takes {size(held)}" for held, _, name in largest]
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
