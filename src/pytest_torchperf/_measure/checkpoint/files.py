"""Finds and reads a checkpoint's files."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from .read_errors import fault, is_safetensors

__tracebackhide__ = True
#: What a folder is searched for. The first pattern with a match wins, as in `from_pretrained`.
_IN_FOLDER = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "*.safetensors.index*.json",
    "*.bin.index*.json",
    "*_model.safetensors",
    "*_model.bin",
)
_HEAD_BYTES = 48
#: The index of a model with a million tensors is smaller.
_MOST_INDEX_BYTES = 2**27


class CheckpointError(RuntimeError):
    """A checkpoint that cannot be read, or does not fit the model."""


def _start(path: Path, most: int) -> bytes:
    try:
        with path.open("rb") as file:
            head = file.read(most)
    except FileNotFoundError:
        where = "" if path.is_absolute() else f" (in {Path.cwd()})"
        raise FileNotFoundError(f"the checkpoint {path} does not exist{where}") from None
    except OSError as error:
        raise CheckpointError(f"the checkpoint {path} cannot be opened: {error.strerror}") from None
    if not head:
        raise CheckpointError(f"the checkpoint {path} is empty")
    if head.startswith(b"version https://git-lfs"):
        raise CheckpointError(f"the checkpoint {path} is a Git LFS pointer: run `git lfs pull`")
    return head


def _read_file(path: Path) -> Any:
    reader: Callable[[], Any] = lambda: torch.load(path, map_location="cpu", weights_only=True)  # noqa: E731
    head = _start(path, _HEAD_BYTES)
    if is_safetensors(head):
        try:
            from safetensors.torch import load_file
        except ImportError:
            raise CheckpointError(f"reading {path} needs `pip install safetensors`") from None
        reader = lambda: load_file(path)  # noqa: E731
    try:
        return reader()
    except Exception as error:
        raise CheckpointError(f"the checkpoint {path} {fault(path, head, error)}") from error


def _in_folder(folder: Path) -> Path:
    for pattern in _IN_FOLDER:
        found = sorted(folder.glob(pattern))
        if len(found) > 1:
            names = ", ".join(each.name for each in found)
            raise CheckpointError(
                f"the directory {folder} has several checkpoints; name one: {names}"
            )
        if found:
            return found[0]
    raise CheckpointError(
        f"the checkpoint {folder} is a directory in which no model.safetensors, "
        "pytorch_model.bin or index of shards was found: name a file in it"
    )


def _shards(index: Path) -> list[Path]:
    try:
        names = json.loads(_start(index, _MOST_INDEX_BYTES))["weight_map"].values()
        shards = [index.parent / name for name in sorted(set(names))]
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"the index {index} is not valid JSON: {error}") from None
    except (LookupError, TypeError, AttributeError):
        raise CheckpointError(f"{index} is not an index of shards: it has no weight_map") from None
    if missing := [shard for shard in shards if not os.path.exists(shard)]:
        raise FileNotFoundError(
            f"the checkpoint {index} lacks {len(missing)} of its {len(shards)} shards, "
            f"such as {missing[0].name}"
        )
    return shards


def read_files(source: str | os.PathLike[str]) -> tuple[Any, list[Path]]:
    """What a file, an index of shards or a Hugging Face folder holds, and the files it was in."""
    path = Path(os.path.expanduser(source))
    if os.path.isdir(path):
        path = _in_folder(path)
    if path.suffix != ".json":
        return _read_file(path), [path]
    shards, weights = _shards(path), dict[str, Any]()
    for shard in shards:
        part = _read_file(shard)
        if not isinstance(part, Mapping):
            raise CheckpointError(f"the shard {shard} holds a {type(part).__name__}, not weights")
        weights.update(part)
    return weights, shards
