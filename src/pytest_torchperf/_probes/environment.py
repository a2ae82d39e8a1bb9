"""Describes the machine and the libraries, for deciding what may be compared."""

from __future__ import annotations

import functools
import sys

import torch

from .._model.dry_runs import BACKENDS, Kernels
from .._model.evidence import Environment, architecture
from .system import procfs
from .system.machine_load import usable_cores
from .system.unpatched import WINDOWS, system
from .torch_private import build

_PACKAGES = (
    *("accelerate", "diffusers", "lightning", "peft", "pytorch_lightning", "timm"),
    *("torchaudio", "torchmetrics", "torchvision", "transformers", "triton"),
)
#: What `platform.processor` says on macOS, which saved times are keyed by.
_APPLE = {"arm64": "arm", "x86_64": "i386"}


@functools.cache
def _machine() -> tuple[str, str, str]:
    """The system, architecture and processor. Tests mock `platform`, and it may start a process."""
    if WINDOWS:
        variables = {name.upper(): value for name, value in system.environ.items()}
        kind = variables.get("PROCESSOR_ARCHITEW6432") or variables.get(
            "PROCESSOR_ARCHITECTURE", ""
        )
        return "Windows", kind, variables.get("PROCESSOR_IDENTIFIER", kind)
    name, *_, kind = system.uname()
    first = (procfs.read("/proc/cpuinfo") or "").partition("\n\n")[0]
    rows = [line.partition(":") for line in first.splitlines()]
    facts = {key.strip(): value.strip() for key, _, value in rows}
    # Virtual machines give one name to several generations.
    parts = [facts.get(key) for key in ("model name", "cpu family", "model", "CPU part")]
    otherwise = _APPLE.get(kind, kind) if name == "Darwin" else kind
    return name, kind, " ".join(filter(None, parts)) or otherwise


def _backends(on_accelerator: bool) -> tuple[str, ...]:
    names = ("mkldnn", "cudnn") if on_accelerator else ("mkldnn",)
    enabled = [n for n in names if build.now(n, False) and build.now(f"{n}_is_on", bool)()]
    # ROCm builds say "cuda" and "cudnn" too, but choose other kernels.
    if on_accelerator and torch.version.hip:
        enabled.append("rocm")
    return tuple(enabled)


def environment(accelerators: dict[str, str], dry_run: Kernels | None = None) -> Environment:
    system_name, machine, processor = _machine()
    loaded = {name: vars(sys.modules[name]) for name in _PACKAGES if sys.modules.get(name)}
    return Environment(
        torch=f"{torch.__version__}",
        python=sys.version.partition(" ")[0],
        system=system_name,
        architecture=architecture(machine),
        processor=processor,
        cores=usable_cores(),
        backends=_backends(bool(accelerators)) + ((BACKENDS[dry_run],) if dry_run else ()),
        accelerators=accelerators,
        packages={
            name: str(own["__version__"]) for name, own in loaded.items() if "__version__" in own
        },
    )
