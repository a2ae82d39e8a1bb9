"""What NVIDIA's management library knows of a card. Without a driver it knows nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ..._model import units
from ..._model.evidence import Disturbance
from ..system.unpatched import system

_T = TypeVar("_T")

_POWER_CAP, _SM_CLOCK = 0x04, 1
#: A power cap is normal under load, and takes less than half of the clock. A card that has gone
#: idle since shows a far lower one. Also assumed where the clocks cannot be read.
_CAPPED = 2.0
#: More processes than this are not assumed to have all been computing throughout.
_MOST_RIVALS = 3
#: The bits left out mean an idle card, or clocks that its owner set.
_THROTTLES = {
    _POWER_CAP: "its power cap",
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


def _clock_ratio(pynvml: Any, card: Any) -> float:
    fastest = pynvml.nvmlDeviceGetMaxClockInfo(card, _SM_CLOCK)
    return float(fastest / (pynvml.nvmlDeviceGetClockInfo(card, _SM_CLOCK) or fastest or 1))


def throttling(label: str, uuid: str) -> Disturbance | None:
    bits = (_ask(uuid, _reasons) or 0) & sum(_THROTTLES)
    if not bits:
        return None
    slowdown = _ask(uuid, _clock_ratio) or _CAPPED
    if bits == _POWER_CAP:
        slowdown = min(slowdown, _CAPPED)
    causes = " and ".join(dict.fromkeys(cause for bit, cause in _THROTTLES.items() if bits & bit))
    return Disturbance(f"{label} is throttled by {causes}", slowdown) if slowdown > 1 else None


def _recent_use(pynvml: Any, card: Any) -> dict[int, float]:
    """By process id, the largest share of the card's time in the driver's latest samples."""
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(card, 0)
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_NOT_FOUND:
            raise
        return {}
    return {each.pid: each.smUtil / 100 for each in sorted(samples, key=lambda s: s.smUtil)}


def sharing(label: str, uuid: str) -> Disturbance | None:
    """Other processes that compute on a card on which this one has a context."""
    listed = _ask(uuid, lambda pynvml, card: pynvml.nvmlDeviceGetComputeRunningProcesses(card))
    listed = listed or []
    # The pytest that started an isolated test keeps its context, but only waits.
    own = {system.getpid(), system.getppid()}
    others = [each.pid for each in listed if each.pid not in own]
    # In a container the list has the host's ids, and one of them is this process.
    number = len(others) if len(others) < len(listed) else len(others) - 1
    if number < 1:
        return None
    # The list also holds idle contexts. Where their use is not known, each may be at work.
    use = _ask(uuid, _recent_use)
    shares = sorted((1.0 if use is None else use.get(pid, 0.0) for pid in others), reverse=True)
    shares = [share for share in shares[:number] if share]
    if not shares:
        return None
    # The card takes turns between processes, so none is left with less than an even part.
    left = max(1 - sum(shares), 1 / (1 + min(len(shares), _MOST_RIVALS)))
    what = f"{label} is shared with {units.plural(len(shares), 'other process')}"
    return Disturbance(what, 1 / left, shared=True)
