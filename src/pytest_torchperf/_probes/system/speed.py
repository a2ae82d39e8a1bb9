"""How fast the machine itself is, by small fixed tasks that are timed between steps.

They are in C, since the speed of one in Python varies from process to process. Baselines hold
their times, so a task can never be changed.
"""

from __future__ import annotations

import statistics
import zlib
from collections import deque

from ..clock import Clock

_GAP_S = 0.03
_MOST_READINGS = 256
_BYTES, _CHECKSUMS = bytes(4096), 24
_NUMBERS = list(range(200)) * 5


class Yardsticks:
    """Sorting slows down as Python and torch do when the core's other thread is busy.

    A checksum follows little but the clock rate. Older baselines have only that.
    """

    def __init__(self) -> None:
        #: The least time that the checksums took.
        self.checksum_s: float | None = None
        #: When each sort began, and how long it took.
        self._sorts: deque[tuple[float, float]] = deque(maxlen=_MOST_READINGS)

    def read(self) -> None:
        """Does nothing if it has run a moment ago."""
        if self._sorts and Clock.now() < self._sorts[-1][0] + _GAP_S:
            return
        zlib.adler32(_BYTES)  # into the cache
        started = Clock.now()
        for _ in range(_CHECKSUMS):
            zlib.adler32(_BYTES)
        took = Clock.now() - started
        self.checksum_s = min(took, self.checksum_s or took)
        for _ in range(3):  # the processor learns its branches
            started = Clock.now()
            sorted(_NUMBERS)
        self._sorts.append((started, Clock.now() - started))

    def sorting_s(self, start_s: float, end_s: float) -> float | None:
        """The usual time between two moments, or of all readings if none lies there."""
        within = [each for each in self._sorts if start_s <= each[0] <= end_s] or self._sorts
        return statistics.median(took for _, took in within) if within else None
