"""What NVIDIA's management library knows of a card. Without a driver it knows nothing."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeVar

from ..._model import units

_T = TypeVar("_T")

#: The bits left out mean an idle card, or clocks that its owner set.
_THROTTLES = {
    0x04: "its power cap",
    0x08: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "its power brake",
}


def _ask(uuid: str, question: Callable[[Any, Any], _T]) -> _T | None:
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()  # counted, so shutting down leaves other users of NVML running
        try:
            return question(pynvml, _handle(pynvml, uuid))
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return None


def _handle(pynvml: Any, uuid: str) -> Any:
    """By UUID, since NVML's indices ignore CUDA_VISIBLE_DEVICES and CUDA's own order."""
    try:
        return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    except pynvml.NVMLError:
        return pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")


def free(uuid: str) -> int | None:
    return _ask(uuid, lambda pynvml, card: int(pynvml.nvmlDeviceGetMemoryInfo(card).free))


def _reasons(pynvml: Any, card: Any) -> int:
    try:
        return int(pynvml.nvmlDeviceGetCurrentClocksEventReasons(card))
    except (AttributeError, pynvml.NVMLError):  # older drivers have the older name only
        return int(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(card))


def throttling(uuid: str) -> str | None:
    bits = _ask(uuid, _reasons) or 0
    causes = dict.fromkeys(cause for bit, cause in _THROTTLES.items() if bits & bit)
    return f"throttled by {' and '.join(causes)}" if causes else None


def sharing(uuid: str) -> str | None:
    """Other processes that compute on a card on which this one has a context."""
    listed = _ask(uuid, lambda pynvml, card: pynvml.nvmlDeviceGetComputeRunningProcesses(card))
    listed = listed or []
    # The pytest that started an isolated test keeps its context, but only waits.
    own = {os.getpid(), os.getppid()}
    others = [each for each in listed if each.pid not in own]
    # In a container the list has the host's ids, and one of them is this process.
    told_apart = len(others) < len(listed)
    number = len(others) if told_apart else len(others) - 1
    if number < 1:
        return None
    held = sum(each.usedGpuMemory or 0 for each in others) if told_apart else 0
    holding = f" holding {units.size(held)}" if held else ""
    return f"shared with {units.plural(number, 'other process')}{holding}"
