"""Whether this build of torch has machine code for a card, or the driver must compile it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

import torch

from ..._model.evidence import Card, Support
from ..system.unpatched import WINDOWS, system

_ARCHITECTURE = re.compile(r"(sm|compute)_(\d+)(\d)([af]?)")
#: Embedded chips run only binaries made for them, and no other card runs theirs.
_EMBEDDED = {(5, 3), (6, 2), (7, 2), (8, 7), (10, 1)}

#: The driver's variables that change what starting costs.
SETTINGS = (
    "CUDA_MODULE_LOADING",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_FORCE_PTX_JIT",
    "CUDA_CACHE_DISABLE",
    "CUDA_CACHE_MAXSIZE",
)


def support(card: tuple[int, int], architectures: Iterable[str]) -> Support:
    """How a card of this compute capability gets its kernels."""
    found: Support = "none"
    matches = [match for each in architectures if (match := _ARCHITECTURE.fullmatch(each))]
    for form, major, minor, suffix in (match.groups() for match in matches):
        code = int(major), int(minor)
        family = code[0] == card[0]
        if code > card or (suffix == "a" and code != card) or (suffix == "f" and not family):
            continue
        if form == "compute":
            found = "compiled"
        elif code == card or (family and not {code, card} & _EMBEDDED):
            return "binary"
    return found if matches else "binary"  # ROCm names its targets otherwise, and has no PTX


def _support_of(index: int) -> Support:
    return support(torch.cuda.get_device_capability(index), torch.cuda.get_arch_list())


def compiles(index: int) -> bool:
    return os.environ.get("CUDA_FORCE_PTX_JIT") == "1" or _support_of(index) == "compiled"


def cache_folder() -> Path:
    if os.environ.get("CUDA_CACHE_PATH"):
        return Path(os.environ["CUDA_CACHE_PATH"])
    if WINDOWS:
        return Path(os.environ.get("APPDATA", ""), "NVIDIA", "ComputeCache")
    return Path(os.environ.get("HOME") or os.path.expanduser("~"), ".nv", "ComputeCache")


def cache_stamp() -> tuple[int, int] | None:
    """Changes when the driver stores a kernel that it has compiled."""
    try:
        status = system.stat(cache_folder() / "index")
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def card(index: int) -> Card:
    major, minor = torch.cuda.get_device_capability(index)
    return Card(torch.cuda.get_device_name(index), f"sm_{major}{minor}", _support_of(index))
