"""Which one-offs are counted for a comparison. Nothing in the choice depends on a clock."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from types import FrameType

from .._checks.references.one_offs import has_time_limit
from .._model.metrics import METRICS
from .._probes.first_use import is_filling
from .._probes.instruments import Instruments
from .._probes.operators.probe import CountProbe
from .._probes.probe import Scope
from .recorder import Recorder

#: A step that holds a counted one-off gives no steady time, so only so many steps may.
_MOST_STEPS = 4
#: Each takes room in a baseline, and a loop can make a new phase at every turn.
_MOST_ONE_OFFS = 32
_COUNTS = tuple(name for name, row in METRICS.items() if row.inspected)


def _is_own_work(token: Callable[[], object] | None = None) -> bool:
    """Whether no cache is being filled; and the frame that has `token` has not returned."""
    wanted = token and token()
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_filling(frame):
            return False
        if wanted is not None and frame.f_trace is wanted:
            return True  # its callers were looked at when the stretch began
        frame = frame.f_back
    return token is None


def _runs_once(scope: Scope) -> bool:
    return scope.plan.steps == "stretches" and scope.plan.kind != "sweep"


class OnceCounts:
    """Limits come first: what one on a count covers is counted whole, and one on a time never."""

    def __init__(self, tools: Instruments, *, wanted: bool) -> None:
        self._tools, self._wanted = tools, wanted
        self._counted: set[Recorder] = set()
        self._given_up: set[Recorder] = set()
        #: Of the loops around them, the steps in which stretches were counted.
        self._steps: set[tuple[tuple[int, int], ...]] = set()
        #: Ends a counted stretch whose end went unnoticed.
        self.settle: Callable[[], object] | None = None
        if wanted:
            tools.before_open = self._make_way

    def _open(self) -> list[Recorder]:
        return [each for each in self._tools.held if isinstance(each, Recorder)]

    def _is_timed(self, scope: Scope) -> bool:
        return has_time_limit(scope.name, self._tools.settings)

    def _has_room(self, recorder: Recorder) -> bool:
        around = [each.scope for each in self._open() if each is not recorder]
        loops = [scope for scope in around if not _runs_once(scope)]
        if any(map(self._is_timed, [recorder.scope, *around])):
            return False
        # How often the plugin repeats a call depends on the clock.
        if any(scope.plan.steps != "loop" for scope in loops):
            return False
        if recorder not in self._counted and len(self._counted) >= _MOST_ONE_OFFS:
            return False
        step = tuple((id(scope), scope.steps) for scope in loops)
        if step and len(self._steps) < _MOST_STEPS:
            self._steps.add(step)
        return not step or step in self._steps

    def begin(
        self, recorder: Recorder, *, typical: bool = True, token: Callable[[], object] | None = None
    ) -> bool:
        """Begins a stretch, and says whether it is counted for a comparison.

        `token` gives the `f_trace` of the frame to which the stretch is confined.
        """
        recorder.open()
        scope = recorder.scope
        ours = self._wanted and (recorder in self._counted or not scope.plan.inspections)
        counts = ours and typical and recorder not in self._given_up and _is_own_work()
        counts = counts and self._has_room(recorder)
        if ours:
            scope.plan = replace(scope.plan, inspections=math.inf if counts else 0)
        recorder.begin()
        if counts:
            self._counted.add(recorder)
            if (probe := recorder.probe(CountProbe)) and probe.tally:
                probe.tally.admits = lambda: _is_own_work(token)
        return counts

    def began_first_call(self, recorder: Recorder) -> None:
        """A model's first call may be its only one, and then fills no cache in some orders."""
        probe, limited = recorder.probe(CountProbe), self._tools.settings.limits_any
        compared = self._wanted and not limited(*_COUNTS, kind=recorder.scope.name)
        if compared and probe and probe.tally and _is_own_work():
            probe.tally.admits = _is_own_work

    def give_up(self, recorder: Recorder) -> None:
        """It is left without counts, unless a limit needs them."""
        if recorder in self._counted:
            self._given_up.add(recorder)
            recorder.interrupt(foreign=True)
            recorder.scope.plan = replace(recorder.scope.plan, inspections=0)
            recorder.scope.counted.clear()

    def _make_way(self, scope: Scope) -> None:
        """A loop, repeated calls and a limit on a time need the work undisturbed."""
        if not _runs_once(scope) or self._is_timed(scope):
            if self.settle is not None:
                self.settle()
            for each in self._open():
                self.give_up(each)
