"""An asynchronous stand-in for the CUDA driver and for NVML.

It replaces torch's C bindings, so torch's own Python code for lazy starts, device guards and
statistics runs on top of it. A launch returns at once and keeps a stream busy on the real clock.
It refuses what the real libraries refuse.
"""

import contextlib
import os
import sys
import time
from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml
import torch

from pytest_torchperf._probes.devices import Devices

GIB = 2**30


@dataclass
class Card:
    capability: tuple = (8, 9)
    context_s: float = 0.0
    has_context: bool = False
    #: When each stream's queued work ends.
    ends: dict = field(default_factory=lambda: {"default": 0.0})
    current: int = 0
    total_allocated: int = 0
    reserved: int = 0
    waits: int = 0
    throttle: int = 0
    #: Its clock in MHz, out of 2000.
    clock: int | None = None
    processes: list | None = None
    #: Percent of the card's time, by process id.
    use: dict | None = None
    prefix: str = "GPU-"


@dataclass
class Stream:
    driver: "Driver"
    index: int

    def query(self):
        self.driver.refuse_while_capturing()
        return self.driver.enter(self.index).ends["default"] <= time.perf_counter()


class Event:
    def __init__(self, enable_timing=False):
        self.timing, self.index, self.at = enable_timing, None, None

    def record(self, stream):
        stream.driver.refuse_while_capturing()
        if self.index not in (None, stream.index):
            raise RuntimeError("Event device does not match recording stream's device")
        self.index = stream.index
        self.at = max(time.perf_counter(), stream.driver.enter(stream.index).ends["default"])

    def elapsed_time(self, end):
        if not (self.timing and end.timing) or None in (self.at, end.at):
            raise ValueError("Both events must be recorded, with enable_timing=True")
        if max(self.at, end.at) > time.perf_counter():
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return (end.at - self.at) * 1000


class Driver:
    def __init__(self, patch, *cards, init_s=0.0, built_for="sm_80 sm_86 compute_86"):
        self.cards, self.init_s = list(cards) or [Card()], init_s
        self.capturing = self.broken = False
        self.device, self.fraction, self.statistics_read = 0, 1.0, 0
        self.nvml_users, self.process = 0, os.getpid()
        self.allocator = "native"
        bindings = {
            "_has_cuda": True,
            "_cuda_init": lambda: time.sleep(self.init_s),
            "_cuda_getDeviceCount": lambda: len(self.cards),
            "_cuda_getDevice": lambda: self.device,
            "_cuda_setDevice": self._set_device,
            "_cuda_getArchFlags": lambda: built_for,
            "_cuda_hasPrimaryContext": lambda index: self.cards[index].has_context,
            "_cuda_synchronize": self._synchronize,
            "_cuda_memoryStats": self._statistics,
            "_cuda_getMemoryFraction": lambda index: self._unless_pluggable(self.fraction),
            "_cuda_memorySnapshot": lambda *_: {"segments": []},
            "_cuda_get_sync_debug_mode": lambda: 0,
            "_cuda_getAllocatorBackend": lambda: self.allocator,
        }
        for name, value in bindings.items():
            patch.setattr(torch._C, name, value, raising=False)
        module = {
            "_initialized": False,
            "_queued_calls": [],
            "_lazy_seed_tracker": type(torch.cuda._lazy_seed_tracker)(),
            "_lazy_call": lambda *_, **__: None,
            "_cached_device_count": None,
            "_cudart": SimpleNamespace(cudaMemGetInfo=self._memory_info),
            "_is_in_bad_fork": lambda: os.getpid() != self.process,
            "_exchange_device": self._set_device,
            "_maybe_exchange_device": lambda index: setattr(self, "device", index),
            "_get_device_properties": self._properties,
            "is_current_stream_capturing": lambda: self.capturing,
            "current_stream": lambda index: Stream(self, index),
            "get_rng_state": lambda device="cuda": torch.zeros(16, dtype=torch.uint8),
            "set_rng_state": lambda state, device="cuda": None,
            "Event": Event,
        }
        for name, value in module.items():
            patch.setattr(torch.cuda, name, value, raising=False)
        patch.setattr(torch.cuda.random, "_lazy_call", module["_lazy_call"])
        patch.setitem(sys.modules, "pynvml", self._nvml())

    def launch(self, seconds, index=0, stream="default"):
        """An operator: starts whatever it needs, queues its work and returns."""
        torch.cuda._lazy_init()
        ends = self.enter(index).ends
        if not self.capturing:
            ends[stream] = max(ends.get(stream, 0.0), time.perf_counter()) + seconds

    def allocate(self, size, index=0):
        torch.cuda._lazy_init()
        card = self.enter(index)
        card.current += size
        card.total_allocated += max(size, 0)
        card.reserved = max(card.reserved, card.current)

    def load_kernel(self, seconds):
        """As an operator does at its first use: one native call, of which Python sees nothing."""
        native = time.sleep
        native(seconds)

    def compile_kernel(self, seconds, cache):
        time.sleep(seconds)
        with (cache / "index").open("a") as index:
            index.write("kernel\n")

    def enter(self, index):
        if os.getpid() != self.process:
            raise RuntimeError("CUDA error: initialization error")
        if self.broken:
            raise RuntimeError("CUDA error: device-side assert triggered")
        card = self.cards[index]
        if not card.has_context:
            time.sleep(card.context_s)
            card.has_context = True
        return card

    def refuse_while_capturing(self):
        if self.capturing:
            self.broken = True
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")

    def _set_device(self, index):
        self.enter(index)
        before, self.device = self.device, index
        return before

    def _synchronize(self):
        self.refuse_while_capturing()
        card = self.enter(self.device)
        card.waits += 1
        while (left := max(card.ends.values()) - time.perf_counter()) > 0:
            time.sleep(left)

    def _unless_pluggable(self, answer):
        if self.allocator == "pluggable":
            raise RuntimeError("CUDAPluggableAllocator does not yet support this")
        return answer

    def _statistics(self, index):
        self.statistics_read += 1
        card = self.cards[index]
        used = {"all": {"current": card.current, "allocated": card.total_allocated}}
        reserved = {"all": {"current": card.reserved, "allocated": card.reserved}}
        found = {"allocated_bytes": used, "requested_bytes": used, "reserved_bytes": reserved}
        if self.allocator == "cudaMallocAsync":
            for level in (used, reserved):
                level["all"].update(allocated=0, peak=card.reserved)
            found["requested_bytes"] = {"all": {"current": 0, "allocated": 0}}
        return self._unless_pluggable(found)

    def _memory_info(self, index):
        return 8 * GIB - self.enter(index).reserved, 8 * GIB

    def _properties(self, index):
        major, minor = self.cards[index].capability
        return SimpleNamespace(
            name=f"Stand-in {index}",
            major=major,
            minor=minor,
            uuid=f"u{index}",
            total_memory=8 * GIB,
        )

    def _nvml(self):
        def count(change):
            self.nvml_users += change

        def by_uuid(uuid):
            if not self.nvml_users:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_UNINITIALIZED)
            for index, card in enumerate(self.cards):
                if uuid == f"{card.prefix}u{index}":
                    return card
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)

        def too_new(card):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)

        def processes(card):
            if card.prefix == "MIG-":
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
            listed = card.processes or [(self.process, GIB)]
            return [SimpleNamespace(pid=pid, usedGpuMemory=held) for pid, held in listed]

        def clock(card, which):
            if card.clock is None or which != pynvml.NVML_CLOCK_SM:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return card.clock

        def use(card, since):
            if card.use is None:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            if not card.use:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
            return [SimpleNamespace(pid=pid, smUtil=share) for pid, share in card.use.items()]

        return SimpleNamespace(
            NVMLError=pynvml.NVMLError,
            NVML_ERROR_NOT_FOUND=pynvml.NVML_ERROR_NOT_FOUND,
            nvmlDeviceGetClockInfo=clock,
            nvmlDeviceGetMaxClockInfo=lambda card, which: 2000,
            nvmlDeviceGetProcessUtilization=use,
            nvmlInit=lambda: count(1),
            nvmlShutdown=lambda: count(-1),
            nvmlDeviceGetHandleByUUID=by_uuid,
            nvmlDeviceGetMemoryInfo=lambda card: SimpleNamespace(free=7 * GIB),
            nvmlDeviceGetCurrentClocksEventReasons=too_new,
            nvmlDeviceGetCurrentClocksThrottleReasons=lambda card: card.throttle,
            nvmlDeviceGetComputeRunningProcesses=processes,
        )


@contextlib.contextmanager
def one_test():
    booked = []
    devices = Devices(lambda seconds, what: booked.append((what, seconds)))
    with devices.watching():
        yield devices, booked


def timed(devices, work):
    began = time.perf_counter()
    devices.start()
    work()
    on_device = devices.stop()
    return time.perf_counter() - began, on_device
