"""Looks for the sizes nearest to a bad one that work, and for the largest that fits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ..._model.sweeps import Found, Size, SizeOutcome
from ..._probes.clock import Clock
from ..._probes.system import capacity
from .nearest import Neighbours, approach, neighbours
from .trials import Trials

#: All searches of one sweep share this.
_PATIENCE_S = 60.0
#: A real trial is taken to need memory as the cube of its extent, from the largest size that ran.
_STEEPEST = 3


class _GaveUp(Exception):
    """A size could not be tried, so nothing may be claimed."""


class SizeSearch:
    def __init__(self, trials: Trials, good: Sequence[SizeOutcome], *, traced: bool) -> None:
        """`traced` says that tracing is trusted. Otherwise sizes are really run, and undone."""
        self._trials, self._good, self._traced = trials, good, traced
        self._known = {each.size: True for each in good}
        self._deadline = Clock.now() + _PATIENCE_S

    def _trace(self, size: Size) -> SizeOutcome:
        if Clock.now() > self._deadline:
            raise _GaveUp(f"it took over {_PATIENCE_S:.0f} s")
        outcome = self._trials.trace(size)
        if outcome.doubt:
            raise _GaveUp(f"size {size} cannot be traced: {outcome.doubt}")
        return outcome

    def _run(self, size: Size) -> bool:
        if Clock.now() > self._deadline:
            raise _GaveUp(f"it took over {_PATIENCE_S:.0f} s")
        largest = max(self._good, key=lambda each: each.size.extent, default=None)
        if largest is None or not self._trials.can_run():
            raise _GaveUp("sizes could be neither traced nor safely run")
        growth = max(1.0, size.extent / largest.size.extent) ** _STEEPEST
        if largest.needs("cpu") * growth > capacity.of_host().free / 2:
            raise _GaveUp(f"size {size} cannot be traced, and may be too large to run")
        return self._trials.runs(size)

    def _works(self, size: Size) -> bool:
        if size not in self._known:
            self._known[size] = self._trace(size).works if self._traced else self._run(size)
        return self._known[size]

    def _along(self, base: Size, axis: int) -> Neighbours:
        def works(value: int) -> bool:
            return self._works(base.at(axis, value))

        # If no size ran, those that an earlier search found are all there is to start from.
        sizes = [each.size for each in self._good] or [s for s, ok in self._known.items() if ok]
        good = [n for n in sorted({each.dims[axis] for each in sizes}) if works(n)]
        return neighbours(base.dims[axis], good, works)

    def _by_axis(self, bad: Size) -> dict[int, Neighbours]:
        """Each number of a size is tried with the others as in a size that works."""
        found = {}
        for axis, value in enumerate(bad.dims):
            base = self._good[-1].size.at(axis, value) if self._good else bad
            if not self._works(base):
                found[axis] = self._along(base, axis)
        # Numbers that work one by one may still not go together.
        for axis in range(len(bad.dims)) if not found else ():
            near = self._along(bad, axis)
            if near.below or near.above:
                return {axis: near}
        return found

    def _priced(self, sizes: Iterable[Size]) -> tuple[SizeOutcome, ...]:
        return tuple(map(self._trials.trace if self._traced else SizeOutcome, sizes))

    def nearest(self, bad: Size) -> Found:
        """The nearest sizes that work, and the rule if there is one."""
        self._known[bad] = False
        try:
            found = self._by_axis(bad)
            lower = upper = bad
            for axis, near in found.items():
                lower = lower.at(axis, near.below or near.above or bad.dims[axis])
                upper = upper.at(axis, near.above or near.below or bad.dims[axis])
            working = [each for each in dict.fromkeys((lower, upper)) if self._works(each)]
        except _GaveUp as why:
            return Found(gave_up=str(why))
        rules = {axis: near.rule for axis, near in found.items() if near.rule}
        return Found(self._priced(working), rules)

    def _largest_along(
        self, over: Size, axis: int, fits: Callable[[SizeOutcome], bool]
    ) -> Size | None:
        def holds(value: int) -> bool:
            outcome = self._trace(over.at(axis, value))
            return outcome.works and fits(outcome)

        good = sorted({each.size.dims[axis] for each in self._good}, reverse=True)
        bad = over.dims[axis]
        halves = [good[-1] >> shift for shift in range(1, good[-1].bit_length())]
        anchor = next((n for n in (*good, *halves) if n < bad and holds(n)), None)
        return None if anchor is None else over.at(axis, approach(anchor, bad, good, holds))

    def largest(self, over: Size, fits: Callable[[SizeOutcome], bool]) -> Found:
        """The largest size that works and fits, shrinking one number of `over`."""
        if not self._traced or not self._good or not self._trials.trace(over).works:
            return Found()
        try:
            if fits(self._trace(over)):  # it ran out for a reason that tracing does not see
                return Found()
            found = [self._largest_along(over, axis, fits) for axis in range(len(over.dims))]
        except _GaveUp as why:
            return Found(gave_up=str(why))
        return Found(self._priced(filter(None, found)))
