"""Says why a checkpoint's file was not read. It is called damaged only if its structure is."""

from __future__ import annotations

import json
import pickle
import pickletools
import re
import zipfile
from pathlib import Path
from typing import IO

import torch

_ZIP = b"PK\x03\x04"
#: torch's older format is this number, pickled, then four more pickles and the tensors' bytes.
_LEGACY = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")
_LEGACY_PICKLES = 5
_PROTOCOL = torch.serialization.DEFAULT_PROTOCOL
_DAMAGED = "is truncated or damaged"
_TRUSTING = "If you trust it, pass a callable: lambda: torch.load(path, weights_only=False)"


def is_safetensors(head: bytes) -> bool:
    """The length of a header, in eight bytes, and then the header as a JSON object."""
    return head[5:9] == b"\0\0\0{" and not head.startswith(_ZIP)


def _reason(error: Exception) -> str:
    text = str(error).rpartition("WeightsUnpickler error:")[2].strip()
    return text.partition("\n")[0][:160] or type(error).__name__


def _safetensors_fault(path: Path, error: Exception) -> str:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        left = path.stat().st_size - 8 - length
        try:
            tensors = json.loads(file.read(length) if left >= 0 else b"")
            tensors.pop("__metadata__", None)
            whole = left == max((each["data_offsets"][1] for each in tensors.values()), default=0)
        except (ValueError, LookupError, TypeError):
            whole = False
    return f"{'cannot be read by this safetensors' if whole else _DAMAGED}: {_reason(error)}"


def _pickle_fault(stream: IO[bytes], pickles: int, error: Exception) -> str:
    """Walks the pickles without running them."""
    try:
        protocol = max(
            argument if code.name == "PROTO" and isinstance(argument, int) else 0
            for _ in range(pickles)
            for code, argument, _ in pickletools.genops(stream)
        )
    except ValueError:
        return f"{_DAMAGED}: {_reason(error)}"
    if protocol != _PROTOCOL:
        return f"uses pickle protocol {protocol}, which torch's safe reader does not. {_TRUSTING}"
    if isinstance(error, pickle.UnpicklingError):
        return f"holds an object that torch's safe reader refuses ({_reason(error)}). {_TRUSTING}"
    return f"cannot be read by torch {torch.__version__}: {_reason(error)}"


def _archive_fault(path: Path, error: Exception) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2]: name for name in archive.namelist()}
            if "constants.pkl" in names:
                return (
                    "is a TorchScript archive, whose code torchperf does not run. If you trust "
                    "it, pass a callable: lambda: torch.jit.load(path).state_dict()"
                )
            if "data.pkl" not in names:
                return "is an archive that torch.save did not write. Pass a callable that reads it"
            with archive.open(names["data.pkl"]) as stream:
                return _pickle_fault(stream, 1, error)
    except zipfile.BadZipFile:
        return f"{_DAMAGED}: {_reason(error)}"


def fault(path: Path, head: bytes, error: Exception) -> str:
    """The end of a sentence that begins with the file. `error` is what its reader raised."""
    if isinstance(error, MemoryError):
        return "does not fit in memory"
    if name := re.search(r"GLOBAL (\S+)", str(error)):
        return f"holds pickled code ({name[1]}), which torchperf does not run. {_TRUSTING}"
    if is_safetensors(head):
        return _safetensors_fault(path, error)
    if head.startswith(_ZIP):
        return _archive_fault(path, error)
    if _LEGACY in head:
        with path.open("rb") as stream:
            cut = "unexpected EOF" in str(error)
            return f"{_DAMAGED}: {error}" if cut else _pickle_fault(stream, _LEGACY_PICKLES, error)
    return (
        "is not a checkpoint of torch.save or safetensors. For another format, pass a callable "
        "that reads it and returns a state dict"
    )
