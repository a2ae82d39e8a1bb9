"""Describes the machine and the libraries, for deciding what may be compared."""

from __future__ import annotations

import contextlib
import functools
import platform
import sys

import torch

from .._model.evidence import Environment
from .scheduler import usable_cores

_PACKAGES = (
    *("accelerate", "diffusers", "lightning", "peft", "pytorch_lightning", "timm"),
    *("torchaudio", "torchmetrics", "torchvision", "transformers", "triton"),
)
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}


@functools.cache
def _processor() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo", encoding="utf-8") as file:
        rows = [line.partition(":") for line in file.read().partition("\n\n")[0].splitlines()]
        facts = {key.strip(): value.strip() for key, _, value in rows}
        # Virtual machines give one name to several generations.
        parts = [facts.get(key) for key in ("model name", "cpu family", "model", "CPU part")]
        if any(parts):
            return " ".join(part for part in parts if part)
    return platform.processor() or platform.machine()


def _backends(on_accelerator: bool) -> tuple[str, ...]:
    enabled = []
    if torch._C._has_mkldnn and torch._C._get_mkldnn_enabled():
        enabled.append("mkldnn")
    if on_accelerator and torch._C._has_cudnn and torch._C._get_cudnn_enabled():
        enabled.append("cudnn")
    return tuple(enabled)


def environment(accelerators: dict[str, str]) -> Environment:
    machine = platform.machine().lower()
    loaded = {name: vars(sys.modules[name]) for name in _PACKAGES if sys.modules.get(name)}
    return Environment(
        torch=f"{torch.__version__}",
        python=platform.python_version(),
        system=platform.system(),
        architecture=_ARCHITECTURES.get(machine, machine),
        processor=_processor(),
        cores=usable_cores(),
        backends=_backends(bool(accelerators)),
        accelerators=accelerators,
        packages={
            name: str(own["__version__"]) for name, own in loaded.items() if "__version__" in own
        },
    )
