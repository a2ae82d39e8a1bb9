"""Finds the devices that a test's work is on, without seeing its operators."""

from __future__ import annotations

from collections.abc import Sequence

from ..clock import Clock
from .backends import Backend

Device = tuple[Backend, int]

#: Allocator statistics are slow to read, so a long loop reads an unused device's only this often.
_FREE_SCANS, _SCAN_EVERY_S = 64, 0.05


class DeviceUse:
    """A device is in use once the test starts it, allocates on it or leaves work queued on it."""

    def __init__(self, backends: Sequence[Backend]) -> None:
        self._backends = backends
        #: Replaced, never changed, since another thread may add to it.
        self.used: tuple[Device, ...] = ()
        #: Started before this test, with their activity at the time.
        self._dormant = {(each, index): each.activity(index) for each, index in self._started()}
        #: Still working off what an earlier test queued.
        self._draining = {device for device in self._dormant if self._busy(device)}
        self._scans, self._scanned = 0, 0.0

    def _started(self) -> list[Device]:
        return [
            (backend, index)
            for backend in self._backends
            for index in backend.indices()
            if (backend, index) not in self.used and backend.started(index)
        ]

    @staticmethod
    def _busy(device: Device) -> bool:
        backend, index = device
        try:
            return not backend.capturing() and backend.busy(index)
        except RuntimeError:  # an earlier test broke the device, which is nothing to this one
            return False

    def add(self, backend: Backend, index: int) -> None:
        if (backend, index) not in self.used:
            self.used = (*self.used, (backend, index))

    def scan(self) -> None:
        """Look at the allocators."""
        self._scans += 1
        for backend, index in self._started():
            if self._dormant.get((backend, index)) != backend.activity(index):
                self.add(backend, index)
        self._scanned = Clock.now()

    def refresh(self) -> None:
        """Cheap enough for every step."""
        for device in self._dormant:
            if device in self.used:
                continue
            if not self._busy(device):
                self._draining.discard(device)
            elif device not in self._draining:
                self.add(*device)
        if self._scans < _FREE_SCANS or Clock.now() - self._scanned > _SCAN_EVERY_S:
            self.scan()

    def unsure(self) -> list[Device]:
        """Devices that have been used but cannot say whether they are working."""
        return [each for each in self._draining if each[0].opaque and each not in self.used]
