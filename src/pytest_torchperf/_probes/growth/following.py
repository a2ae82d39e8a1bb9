"""Follows memory and handles, and looks for the owner of a rise while it is still alive."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ..._checks.growth.causes import explain
from ..._checks.growth.rules import LEAK_BYTES_PER_STEP, MIN_STEPS, Growth, assess, rising
from ..._model.growth import Followed, Levels, Scene, StepTraits
from ..._model.metrics import GROWING
from ..._model.observation import Evidence
from .. import models
from ..system import capacity, host
from . import suspects
from .collectives import FlightRecorder
from .levels import LevelSampler
from .owners import Search, Sizes
from .roots import Root, global_roots, running_frames

if TYPE_CHECKING:
    from ..instruments import Instruments

#: While memory rises, objects are weighed from this step on, at ever longer gaps.
_FIRST_WEIGHING = 12
#: A weighing shows what has not grown once this share of the steps, or more, came after it.
_SINCE_WEIGHING = 0.2


class Follower:
    """It asks the rules in mid-run only to know when to look, and keeps none of their verdicts."""

    def __init__(self, tools: Instruments) -> None:
        self._tools = tools
        self.sampler = LevelSampler(tools)
        self._flight_recorder = FlightRecorder()
        #: By metric and by the series that rose.
        self._scenes: dict[tuple[str, str], tuple[Scene, str]] = {}
        #: By device, the large objects at earlier steps.
        self._weighings: dict[str | None, list[tuple[int, Sizes]]] = {}
        self._limited = tools.settings.limits_any("ram_growth", "device_growth")
        self._weigh_at = 2 if self._limited else _FIRST_WEIGHING
        self._checked_at, self._graph_sought = 0, False

    def _name(self) -> str:
        """Of the measurement whose limits apply."""
        raise NotImplementedError

    def _levels(self, *, ended: bool) -> Levels:
        levels = self.sampler.levels(ended=ended)
        return replace(levels, recorder_bytes=self._flight_recorder.taken())

    def _traits(self) -> StepTraits:
        return StepTraits()

    def _roots(self) -> list[Root]:
        return []

    def _may_look(self, metric: str) -> bool:
        return not self._tools.settings.is_off(metric, self._name())

    def _assess(self, levels: Levels) -> dict[str, Growth]:
        found = {}
        for metric in GROWING:
            limit = self._tools.settings.limit(metric, self._name())
            found[metric] = self._tools.errors.guard(
                f"judging {metric}", assess, metric, levels, limit
            )
        return {metric: growth for metric, growth in found.items() if growth is not None}

    def _search(self, device: str | None) -> Search:
        own, libraries = running_frames(self._tools.frame.held)
        known = [Root(models.label(model), "", model) for model in self._tools.models.roots()]
        steps, weighings = self.sampler.steps, self._weighings.setdefault(device, [])
        earlier = [sizes for step, sizes in weighings if step <= (1 - _SINCE_WEIGHING) * steps]
        search = Search([[*own, *self._roots()], global_roots(), libraries, known], device, earlier)
        weighings.append((steps, search.sizes()))
        return search

    @host.collector_paused()
    def _weigh(self) -> None:
        """Note the size of large objects, so that one which stays as it is takes no blame."""
        steps = self.sampler.steps
        self._weigh_at = max(steps * 3 // 2, steps + 1)
        if not self._limited and not self.sampler.has_risen(steps * LEAK_BYTES_PER_STEP / 4):
            return
        levels = self._levels(ended=False)
        for device in (None, *levels.devices) if self._limited else rising(levels):
            metric = "device_growth" if device else "ram_growth"
            if device not in self._weighings and self._may_look(metric):
                self._search(device)

    def _follow(self) -> None:
        """Call after a step's readings."""
        if self.sampler.steps >= self._weigh_at:
            self._tools.errors.guard("weighing objects", self._weigh)
        if self.sampler.longest_streak >= MIN_STEPS and not self._graph_sought:
            self._graph_sought = True
            self._look(self._levels(ended=False))

    def _checkpoint(self, spacing: float) -> None:
        """Look for owners now, if the loop is `spacing` times as long as at the last look."""
        if self.sampler.steps >= max(MIN_STEPS, spacing * self._checked_at):
            self._checked_at = steps = self.sampler.steps
            limited = self._tools.settings.limits_any(*GROWING)
            if limited or self.sampler.has_risen(steps * LEAK_BYTES_PER_STEP / 2, handles=8):
                self._look(self._levels(ended=False))

    def _free(self, device: str) -> int | None:
        return self._tools.devices.free(device) if device else capacity.of_host().free

    @host.collector_paused()
    def _look(self, levels: Levels, assessed: dict[str, Growth] | None = None) -> dict[str, Scene]:
        """The best scene so far for each metric that has risen too far."""
        scenes = {}
        for metric, growth in (self._assess(levels) if assessed is None else assessed).items():
            if growth.verdict != "fail":
                continue
            key, device = (metric, growth.source), growth.source * (metric == "device_growth")
            scene, culprit = self._scenes.get(key, (None, ""))
            # Handles that are still open at the end can be counted and named afresh.
            again = levels.final and (not culprit or metric == "handle_growth")
            if (scene is None or again) and self._may_look(metric):
                fresh = Scene(levels, self._traits(), self._free(device))
                doing, parts = "looking for the cause of growth", self._tools.models.roots()
                guard, search = self._tools.errors.guard, self._search
                fresh = guard(doing, suspects.find, metric, growth, fresh, search, parts) or fresh
                named = explain(metric, growth, fresh).culprit
                if scene is None or (named and culprit in ("", named)):
                    scene, _ = self._scenes[key] = fresh, named
            scenes[metric] = scene or Scene(levels)
        return scenes

    @host.collector_paused()
    def _evidence(self, *, ended: bool) -> Evidence:
        """Before the work has `ended`, no cause is looked for."""
        levels = self._levels(ended=ended)
        assessed = self._assess(levels)
        scenes = self._look(levels, assessed) if ended else {}
        free = {device: self._free(device) for device in ("", *levels.devices) if scenes}
        rates = {
            name: each.rate for name, each in assessed.items() if each.verdict != "inconclusive"
        }
        return Evidence(rates, followed=Followed(levels, scenes, free))
