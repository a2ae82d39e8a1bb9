"""Memory and handles that rise from each of a test's loops to the next.

The loops count as passes of one long loop. Levels are read between them, when a loader's workers
are not running and the last loop's model may have gone.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ..._checks.growth.rules import Growth
from ..._model.growth import Levels
from ..._model.observation import NOTHING, Evidence
from ..system import host
from .following import Follower
from .levels import LevelSampler

if TYPE_CHECKING:
    from ..instruments import Instruments
    from ..probe import Scope

_LEAST_LOOPS = 3
_LATEST_LOOPS = 4


class Succession(Follower):
    def __init__(self, tools: Instruments) -> None:
        super().__init__(tools, between_loops=True)
        #: Steps of all loops and repeated calls together.
        self.steps = 0
        #: The loops, in the order in which they first stepped.
        self.members: dict[Scope, None] = {}
        #: Metrics for which a loop has failed by itself, or has found the growth harmless.
        self.explained: set[str] = set()
        self._latest: list[LevelSampler] = []

    def join(self, sampler: LevelSampler) -> None:
        self._latest = [*self._latest[1 - _LATEST_LOOPS :], sampler]

    def read_lows(self) -> None:
        """Call before new work allocates, so that it is not taken for what a loop left behind."""
        # Only the default rule for a single pass asks what was given back.
        if samplers := [each for each in self._latest if each.has_one_long_pass]:
            guard, doing = self._tools.errors.guard, "reading memory and handles"
            heap = guard(doing, host.heap) or {}
            for sampler in samplers:
                guard(doing, sampler.read_low, heap)

    def step(self, scope: Scope | None = None) -> None:
        """`scope` is the measurement that the step belongs to, if it has one."""
        self.sampler.count_step()
        if scope is not None:
            self.members[scope] = None

    def begin_loop(self) -> None:
        sampler = self.sampler
        if sampler.passes[-1:] == [sampler.steps] or (sampler.steps and not self.members):
            return
        if sampler.steps:
            sampler.read_between()
            self._follow()
            self._checkpoint(1.3)
        sampler.begin_pass()

    def _name(self) -> str:
        return next(reversed(self.members)).name

    def _levels(self, *, ended: bool) -> Levels:
        return replace(super()._levels(ended=ended), across=True)

    def _assess(self, levels: Levels) -> dict[str, Growth]:
        """Only the failures that no loop has by itself, of metrics that all of them judge."""
        found = super()._assess(levels) if len(levels.passes) >= _LEAST_LOOPS else {}
        return {
            metric: growth
            for metric, growth in found.items()
            if growth.verdict == "fail"
            and metric not in self.explained
            and not any(self._tools.settings.is_off(metric, each.name) for each in self.members)
        }

    def finish(self, last: Scope) -> Evidence:
        """For the last loop's measurement. Call it when the loops themselves have finished."""
        if len(self.sampler.passes) < _LEAST_LOOPS or not self._can_be_judged():
            return NOTHING
        self.members[last] = self.members.pop(last)
        # By now the test may have dropped what it kept, so this reading is a second resort.
        if not self._assess(self._levels(ended=False)):
            self.sampler.read_between(all_levels=True)
        found = self._evidence(ended=True)
        return Evidence(found.metrics, across_loops=found.followed)
