"""One protocol over torch's accelerator modules. Nothing here starts a runtime or a context."""

from __future__ import annotations

from typing import Any

import torch

from ..torch_private import build
from . import nvml


class Backend:
    """`torch.xpu`, and what `torch.cuda` has in common with it."""

    #: Neither its start nor its queue can be seen, so it is waited for whenever it may be in use.
    opaque = False

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.module: Any = getattr(torch, kind)

    def running(self) -> bool:
        """False until torch has initialized the runtime, and again in a forked child."""
        return bool(self.module.is_initialized())

    def indices(self) -> range:
        return range(self.module.device_count() if self.running() else 0)

    def current(self) -> int:
        return int(self.module.current_device())

    def label(self, index: int) -> str:
        return f"{self.kind}:{index}"

    def name(self, index: int) -> str:
        return str(self.module.get_device_name(index))

    def started(self, index: int) -> bool:
        """Whether this process has used the device, so that waiting for it starts nothing."""
        return any(self._statistics(index, "reserved_bytes").values())

    def _statistics(self, index: int, name: str) -> dict[str, int]:
        """Empty if the allocator keeps none."""
        try:
            return self._ask_allocator(index, name)
        except RuntimeError:  # a pluggable allocator
            return {}

    def _ask_allocator(self, index: int, name: str) -> dict[str, int]:
        # The flat `memory_stats` sorts over a hundred keys at each call.
        return dict(self.module.memory_stats_as_nested_dict(index).get(name, {}).get("all", {}))

    def activity(self, index: int) -> object:
        """Changes when work allocates on the device."""
        # cudaMallocAsync keeps no running total, only the level and its peak.
        statistics = self._statistics(index, "allocated_bytes")
        return statistics.get("allocated") or (statistics.get("current"), statistics.get("peak"))

    def allocated(self, index: int) -> int | None:
        # Requested bytes do not move with the allocator's rounding; cudaMallocAsync has none.
        requested = self._statistics(index, "requested_bytes").get("current")
        return requested or self._statistics(index, "allocated_bytes").get("current")

    def busy(self, index: int) -> bool:
        """One that cannot be asked may be, whenever it has been used."""
        return self.started(index) if self.opaque else not self.module.current_stream(index).query()

    def capturing(self) -> bool:
        """A graph is being recorded, which a wait or a query would invalidate."""
        ask = getattr(self.module, "is_current_stream_capturing", None)
        return ask is not None and bool(ask())

    def synchronize(self, index: int) -> None:
        self.module.synchronize(index)

    def events(self) -> tuple[Any, Any]:
        return self.module.Event(enable_timing=True), self.module.Event(enable_timing=True)

    def record(self, event: Any, index: int) -> None:
        event.record(self.module.current_stream(index))

    def unclaimed(self, index: int) -> int | None:
        """Bytes of the device that no process holds."""
        return int(self.module.mem_get_info(index)[0]) if self.started(index) else None

    def free(self, index: int) -> int | None:
        """Unclaimed bytes, and those that torch has cached and can use again."""
        unclaimed = self.unclaimed(index)
        if unclaimed is None:
            return None
        reserved = self._statistics(index, "reserved_bytes").get("current", 0)
        return unclaimed + reserved - self._held(index)

    def _held(self, index: int) -> int:
        return self._statistics(index, "allocated_bytes").get("current", 0)


class Cuda(Backend):
    def __init__(self, kind: str = "cuda") -> None:
        super().__init__(kind)
        self.has_context = build.now("has_context", None)

    def started(self, index: int) -> bool:
        return bool(self.has_context(index)) if self.has_context else super().started(index)

    def uuid(self, index: int) -> str:
        return str(getattr(self.module.get_device_properties(index), "uuid", ""))

    def unclaimed(self, index: int) -> int | None:
        # Asking CUDA would create a context, so a device without one needs NVML.
        return super().unclaimed(index) if self.started(index) else nvml.free(self.uuid(index))

    def free(self, index: int) -> int | None:
        free = super().free(index)
        if free is None or not self.started(index):
            return free
        total = self.module.get_device_properties(index).total_memory
        try:
            allowed = int(self.module.get_per_process_memory_fraction(index) * total)
        except RuntimeError:  # a pluggable allocator has no cap
            return free
        return max(0, min(free, allowed - self._held(index)))


class Mps(Backend):
    """Apple's one device. It has no lazy start, no stream to query and no running totals."""

    opaque = True

    def running(self) -> bool:
        return bool(torch.backends.mps.is_available())

    def indices(self) -> range:
        return range(self.running())

    def current(self) -> int:
        return 0

    def name(self, index: int) -> str:
        return str(getattr(torch.backends.mps, "get_name", lambda: "Apple GPU")())

    def started(self, index: int) -> bool:
        return self.allocated(index) > 0

    def activity(self, index: int) -> int:
        return self.allocated(index)

    def allocated(self, index: int) -> int:
        return int(self.module.current_allocated_memory())

    def synchronize(self, index: int) -> None:
        self.module.synchronize()

    def free(self, index: int) -> int | None:
        return max(0, int(self.module.recommended_max_memory()) - self.allocated(index))


class Other(Backend):
    """Any other device, as far as `torch.accelerator` knows it."""

    opaque = True

    def running(self) -> bool:
        ask = getattr(self.module, "is_initialized", None) or self.module.is_available
        return bool(ask())

    def current(self) -> int:
        return torch.accelerator.current_device_index()

    def name(self, index: int) -> str:
        return super().name(index) if hasattr(self.module, "get_device_name") else self.kind

    def _ask_allocator(self, index: int, name: str) -> dict[str, int]:
        flat, prefix = torch.accelerator.memory_stats(index), f"{name}.all."
        return {key.removeprefix(prefix): flat[key] for key in flat if key.startswith(prefix)}

    def started(self, index: int) -> bool:
        reserved = self._statistics(index, "reserved_bytes")
        return any(reserved.values()) if reserved else index == self.current()

    def synchronize(self, index: int) -> None:
        torch.accelerator.synchronize(index)

    def unclaimed(self, index: int) -> int | None:
        return torch.accelerator.get_memory_info(index)[0] if self.started(index) else None


def built_in() -> list[Backend]:
    """The backends that this build of torch has. Asking does not start a driver."""
    known: dict[str, type[Backend]] = {"cuda": Cuda, "xpu": Backend, "mps": Mps}
    backends = [backend(kind) for kind, backend in known.items() if build.now(kind, False)]
    other = build.now("accelerator", lambda: None)()
    if other and other.type not in known and hasattr(torch, other.type):
        backends.append(Other(other.type))
    return backends
