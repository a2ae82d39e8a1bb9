"""Times of repeated calls or steps: the steady ones, and what the early ones cost above them."""

from __future__ import annotations

import heapq
import math
import statistics
from array import array
from dataclasses import dataclass, field

from ..._model.observation import plotted
from ..clock import INSPECTION_S_PER_OP, Lap

_MOST_SAMPLES = 4096
#: A plot has an even selection of the calls, and the slowest of those this far above the median.
_PLOTTED, _SPIKES, SPIKE = 200, 100, 1.5
#: An early call counts as warming up only if it stands this far above a steady one.
_STANDS_OUT = 1.25
#: Past the early calls, warming up goes on only while each call is this slow, and not for ever.
_STILL_COLD = 2
_LONGEST_WARMUP = 64
#: On a busy machine inspection costs this many times its usual, and that is not the work's warm-up.
_WORST_INSPECTION = 8


class Steady:
    """Holds an even selection of the samples, however many there are."""

    def __init__(self) -> None:
        self.count = 0
        self.total_s = 0.0
        self.fastest_s = math.inf
        self.numbers, self.seconds = array("q"), array("d")
        #: How long each waited for a processor, where that was read.
        self.stalls = array("d")
        self._slowest: list[tuple[float, int]] = []
        self._stride = 1

    def add(self, number: int, seconds: float, stalled_s: float = 0.0) -> None:
        keep = heapq.heappush if len(self._slowest) < _SPIKES else heapq.heappushpop
        keep(self._slowest, (seconds, number))
        if self.count % self._stride == 0:
            self.numbers.append(number)
            self.seconds.append(seconds)
            self.stalls.append(stalled_s)
            if len(self.seconds) > _MOST_SAMPLES:
                self.numbers, self.seconds = self.numbers[::2], self.seconds[::2]
                self.stalls = self.stalls[::2]
                # An odd stride does not fall in step with a cycle of two or four.
                self._stride = 2 * self._stride + 1
        self.count += 1
        self.total_s += seconds
        self.fastest_s = min(self.fastest_s, seconds)

    @property
    def median_s(self) -> float:
        return statistics.median(self.seconds)

    def plotted(self) -> dict[int, float]:
        usual_s = self.median_s if self.count else 0.0
        spikes = {number: time for time, number in self._slowest if time > usual_s * SPIKE}
        return dict(plotted(self.numbers, self.seconds, _PLOTTED)) | spikes

    def uncertainty(self) -> float:
        """Half the median's 95% interval, as a share of it."""
        ordered = sorted(self.seconds)
        middle, reach = len(ordered) // 2, math.ceil(math.sqrt(len(ordered)))
        low, high = ordered[max(0, middle - reach)], ordered[min(len(ordered) - 1, middle + reach)]
        return (high - low) / 2 / max(ordered[middle], 1e-12)


@dataclass
class Times:
    #: Calls up to this number may count as warm-up; the first `cold` are never steady.
    early_calls: int
    cold: int = 1
    count: int = 0
    steady: Steady = field(default_factory=Steady)
    _early: list[tuple[int, Lap]] = field(default_factory=list)
    _unsteady: Steady = field(default_factory=Steady)
    _work_s: dict[int, float] = field(default_factory=dict)
    _later_slowest_s: float = 0.0
    _inspected_ops: int = 0

    def add(
        self,
        number: int,
        spent: Lap,
        *,
        whole: bool = True,
        work_s: float | None = None,
        stalled_s: float = 0.0,
    ) -> None:
        """One that is not `whole` had other work in it.

        `work_s` is the part of it that can be warming up, if not all of it can.
        """
        self.count += 1
        if number > _LONGEST_WARMUP or (number > self.early_calls and not whole):
            self._later_slowest_s = max(self._later_slowest_s, work_s or spent.net_s)
        elif whole:
            self._early.append((number, spent))
            self._work_s[number] = spent.net_s if work_s is None else min(work_s, spent.net_s)
        # Compiling has after-effects that its own log does not cover.
        is_steady = whole and number > self.cold and not (spent.inspected_ops or spent.compile_s)
        if is_steady:
            self.steady.add(number, spent.net_s, stalled_s)
        elif number > 1:
            self._unsteady.add(number, spent.net_s)
            self._inspected_ops = max(self._inspected_ops, spent.inspected_ops)

    def add_untimed(self, seconds: float, steps: int) -> None:
        """Steps that were timed only together. One of them may have been slow."""
        others_s = max(0, steps - 1) * self.steady.total_s / max(1, self.steady.count)
        self._later_slowest_s = max(self._later_slowest_s, seconds - others_s)

    def best(self) -> tuple[Steady, int]:
        """The best samples that there are, and the operators inspected in each."""
        if self.steady.count:
            return self.steady, 0
        plain = Steady()
        for number, spent in self._early:
            if number > 1 and not spent.inspected_ops:
                plain.add(number, spent.net_s)
        if plain.count:
            return plain, 0
        if self._unsteady.count or not self._early:
            return self._unsteady, self._inspected_ops
        plain.add(1, self._early[0][1].net_s)
        return plain, self._early[0][1].inspected_ops

    def warmup(self, steady_s: float) -> tuple[float, int, int] | None:
        """Seconds above steady, the last call that had a part in them, and operators inspected."""
        has_first = self._early and self._early[0][0] == 1
        if not has_first or not (self.steady.count or self._unsteady.count):
            return None
        length = sum(number <= self.early_calls for number, _ in self._early)
        for _, spent in self._early[length:]:
            if spent.net_s <= _STILL_COLD * steady_s and not spent.inspected_ops:
                break
            length += 1
        early, later = self._early[:length], self._early[length:]
        # What comes again later, such as logging every hundredth step, is no warm-up.
        again_s = max([self._later_slowest_s, *(self._work_s[number] for number, _ in later)])
        inspected = [spent for _, spent in early if spent.inspected_ops]
        total_s, last, ops = 0.0, 1, 0
        for number, spent in early:
            usual_s, work_s = steady_s, self._work_s[number]
            if spent.inspected_ops:
                inspection_s = spent.inspected_ops * INSPECTION_S_PER_OP
                if work_s <= steady_s + _WORST_INSPECTION * inspection_s:
                    continue
                bound_s = steady_s + inspection_s
                usual_s = max(steady_s, min(bound_s, *(each.net_s for each in inspected)))
            if again_s > max(work_s / 2, 3 * usual_s):
                usual_s = again_s
            if work_s > usual_s * (_STANDS_OUT if number > 1 else 1):
                total_s, last, ops = total_s + work_s - usual_s, number, ops + spent.inspected_ops
        return total_s, last, ops

    def early_s(self) -> float:
        """All of the early calls, whatever it went on."""
        early = (spent for number, spent in self._early if number <= self.early_calls)
        return sum(spent.net_s + spent.compile_s + spent.startup_s for spent in early)

    def plotted(self) -> list[tuple[int, float]]:
        early = {n: spent.net_s for n, spent in self._early if n == 1 or not spent.inspected_ops}
        return sorted((self.steady.plotted() | early).items())
