"""The accelerators that a test uses. A test that uses none starts none."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager


class Devices:
    """One test's view of its accelerators. On a CPU test each method returns at once."""

    def __init__(self, book_startup: Callable[[float, str], None]) -> None:
        """`book_startup(seconds, what)` takes the cost of creating a context."""
        self._book_startup = book_startup

    def watching(self) -> AbstractContextManager[object]:
        """While this is open, start-up is booked wherever it is triggered."""
        return contextlib.nullcontext()

    def touch(self, devices: Iterable[object]) -> None:
        """Learn of `torch.device`s that the work's tensors are on."""

    def synchronize(self) -> None:
        """Wait for every device that the work touches."""

    def start(self) -> None:
        """Synchronize, and start the event timers for one call."""

    def stop(self) -> float | None:
        """Synchronize. Returns the longest device time since `start`, in seconds."""
        return None

    def allocated(self) -> dict[str, int]:
        """Bytes in use by device name, for `device_growth`."""
        return {}

    def free(self, device: str) -> int | None:
        """Bytes that work on this device could still take."""
        return None

    def startup_causes(self) -> list[str]:
        """Lines that explain a slow start, such as a build with no binary for the card."""
        return []

    def disturbances(self) -> tuple[str, ...]:
        """Throttling, and other processes on the devices in use."""
        return ()

    def advice(self, *, shapes_change: bool) -> list[str]:
        """Notes on settings that cost time on the devices in use."""
        return []

    def describe(self) -> dict[str, str]:
        """Names of the devices in use, and the driver settings that affect them."""
        return {}
