"""The accelerators that a test uses. A test that uses none starts none."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import torch

from ..._model.evidence import CudaSetup, Disturbance
from ..._model.observation import NOTHING, Evidence
from ..clock import Clock
from ..system.unpatched import system
from . import binaries, nvml
from .backends import Backend, Cuda, built_in
from .starting import Starts

Device = tuple[Backend, int]

#: Allocator statistics are slow to read, so a long loop reads an unused device's only this often.
_FREE_SCANS, _SCAN_EVERY_S = 64, 0.05


def _busy(device: Device) -> bool:
    backend, index = device
    try:
        return not backend.capturing() and backend.busy(index)
    except RuntimeError:  # an earlier test broke the device, which is nothing to this one
        return False


class Devices:
    """One test's view of its accelerators. On a CPU test each method returns at once.

    A device is in use once the test starts it, allocates on it or leaves work queued on it.
    """

    def __init__(self, book_startup: Callable[[float, str], None]) -> None:
        """`book_startup(seconds, what)` takes the cost of creating a context, on any thread."""
        self._backends = {backend.kind: backend for backend in built_in()}
        self._process = system.getpid()
        #: Replaced, never changed, since another thread may add to it.
        self._used: tuple[Device, ...] = ()
        #: Started before this test, with their activity at the time.
        self._dormant = {(each, index): each.activity(index) for each, index in self._started()}
        #: Still working off what an earlier test queued.
        self._draining = {device for device in self._dormant if _busy(device)}
        self._scans, self._scanned = 0, 0.0
        self._starts = Starts(list(self._backends.values()), book_startup, self._add)
        self._events: dict[Device, tuple[Any, Any] | None] = {}
        self._timed: list[Device] = []
        #: When `stop` found all devices idle, if it had timed any.
        self.idle_at: float | None = None

    def watching(self) -> AbstractContextManager[object]:
        """While this is open, start-up is booked wherever it is triggered."""
        return self._starts.watching()

    def _absent(self) -> bool:
        """A forked loader worker must leave its parent's devices alone."""
        return not self._backends or system.getpid() != self._process

    def running(self) -> bool:
        """Whether any runtime has started. Any thread may ask."""
        return any(backend.running() for backend in self._backends.values())

    def in_use(self) -> list[str]:
        return [backend.label(index) for backend, index in self._in_use()]

    def _find(self, device: object) -> Device | None:
        kind, _, number = str(device).partition(":")
        backend = self._backends.get(kind)
        if backend is None or self._absent() or not backend.running():
            return None
        index = int(number) if number else backend.current()
        return (backend, index) if index in backend.indices() else None

    def touch(self, devices: Iterable[object]) -> None:
        """Learn of `torch.device`s that the work's tensors are on."""
        for found in filter(None, map(self._find, devices if self._backends else ())):
            if found[0].started(found[1]):  # a fake tensor names a device without using it
                self._add(*found)

    def _started(self) -> list[Device]:
        return [
            (backend, index)
            for backend in self._backends.values()
            for index in backend.indices()
            if (backend, index) not in self._used and backend.started(index)
        ]

    def _add(self, backend: Backend, index: int) -> None:
        if (backend, index) not in self._used:
            self._used = (*self._used, (backend, index))

    def _scan(self) -> None:
        """Look at the allocators."""
        self._scans += 1
        for backend, index in self._started():
            if self._dormant.get((backend, index)) != backend.activity(index):
                self._add(backend, index)
        self._scanned = Clock.now()

    def _waitable(self) -> list[Device]:
        """Cheap enough for every step."""
        self._starts.settle()
        for device in self._dormant:
            if device in self._used:
                continue
            if not _busy(device):
                self._draining.discard(device)
            elif device not in self._draining:
                self._add(*device)
        if self._scans < _FREE_SCANS or Clock.now() - self._scanned > _SCAN_EVERY_S:
            self._scan()
        # These have been used, but cannot say whether they are working.
        unsure = [each for each in self._draining if each[0].opaque and each not in self._used]
        devices = (*self._used, *unsure)
        return [device for device in devices if not device[0].capturing()]

    def synchronize(self) -> None:
        """Wait for every device that the work touches."""
        if not self._absent():
            for backend, index in self._waitable():
                backend.synchronize(index)

    def start(self) -> None:
        """Synchronize, and start the event timers for one call."""
        if self._absent():
            return
        devices = self._waitable()
        for backend, index in devices:
            backend.synchronize(index)
        self._timed = [device for device in devices if self._record(device, 0)]

    def _record(self, device: Device, edge: int) -> bool:
        backend, index = device
        try:
            if device not in self._events:
                # An event is created, and bound to its device, when it is first recorded.
                self._events[device] = None if backend.opaque else backend.events()
                for event in self._events[device] or ():
                    backend.record(event, index)
            if (pair := self._events[device]) is not None:
                backend.record(pair[edge], index)
        except RuntimeError:  # some XPUs cannot time events
            self._events[device] = None
        return self._events[device] is not None

    def stop(self) -> float | None:
        """Synchronize. Returns the longest device time since `start`, in seconds."""
        if self._absent():
            return None
        timed, self._timed = self._timed, []
        # Before any waiting, so that one device's time holds nothing of another's.
        timed = [each for each in timed if not each[0].capturing() and self._record(each, 1)]
        for backend, index in timed:
            backend.synchronize(index)
        self.idle_at = Clock.now() if timed else None
        # Looking for more devices takes longer than a small model's call.
        for backend, index in set(self._waitable()) - set(timed):
            backend.synchronize(index)
            self.idle_at = None
        times = [self._elapsed(device) for device in timed]
        return max((time for time in times if time is not None), default=None)

    def _elapsed(self, device: Device) -> float | None:
        began, ended = self._events[device] or (None, None)
        try:
            return None if began is None else float(began.elapsed_time(ended)) / 1000
        except RuntimeError:
            self._events[device] = None
            return None

    def allocated(self) -> dict[str, int]:
        """Bytes in use by device name, for `device_growth`."""
        if self._absent():
            return {}
        levels = {each.label(index): each.allocated(index) for each, index in self._used}
        return {label: level for label, level in levels.items() if level is not None}

    def free(self, device: str) -> int | None:
        """Bytes that work on this device could still take."""
        found = self._find(device)
        try:
            return None if found is None or found[0].capturing() else found[0].free(found[1])
        except RuntimeError:  # integrated XPUs do not report it
            return None

    def _in_use(self) -> list[Device]:
        if self._absent():
            return []
        self._scan()
        return sorted(self._used, key=lambda device: (device[0].kind, device[1]))

    def _cards(self) -> list[tuple[Cuda, int]]:
        return [(each, index) for each, index in self._in_use() if isinstance(each, Cuda)]

    def disturbances(self) -> tuple[Disturbance, ...]:
        """Throttling, and other processes on the devices in use."""
        return tuple(
            found
            for cuda, index in self._cards()
            for ask in (nvml.throttling, nvml.sharing)
            if (found := ask(cuda.label(index), cuda.uuid(index)))
        )

    def evidence(self) -> Evidence:
        if self._absent():
            return NOTHING
        used, cards, cudnn = self._in_use(), self._cards(), torch.backends.cudnn
        unreadable = tuple(each.label(i) for each, i in used if each.allocated(i) is None)
        if not cards:
            return Evidence(unreadable=unreadable)
        setup = CudaSetup(
            tuple(binaries.card(index) for _, index in cards),
            str(torch.__version__),
            tuple(torch.cuda.get_arch_list()),
            {key: os.environ[key] for key in binaries.SETTINGS if key in os.environ},
            str(binaries.cache_folder()),
            bool(cudnn.enabled),
            bool(cudnn.benchmark),
        )
        return Evidence(unreadable=unreadable, cuda=setup)

    def describe(self) -> dict[str, str]:
        """Names of the devices in use, and the driver settings that affect them."""
        described = {each.label(index): each.name(index) for each, index in self._in_use()}
        if self._cards():
            described["allocator"] = torch.cuda.get_allocator_backend()
            described |= {key: os.environ[key] for key in binaries.SETTINGS if key in os.environ}
        return described
