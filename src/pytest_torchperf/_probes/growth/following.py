"""Follows memory and handles, and looks for the owner of a rise while it is still alive."""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from torch import nn

from ..._checks.growth import excuses
from ..._checks.growth.causes import explain
from ..._checks.growth.rules import LEAK_BYTES_PER_STEP, MIN_STEPS, Growth, assess, rising
from ..._model.growth import Followed, Holder, Levels, Scene, StepTraits
from ..._model.metrics import GROWING
from ..._model.observation import Evidence
from .. import models
from ..system import capacity, collector, host
from . import collectives, handles
from .levels import LevelSampler
from .owners import Search, Sizes, uncollected
from .roots import Root, global_roots, running_frames

if TYPE_CHECKING:
    from ..instruments import Instruments

#: While memory rises, objects are weighed from this step on, at ever longer gaps.
_FIRST_WEIGHING = 12
#: A weighing shows what has not grown once this share of the steps, or more, came after it.
_SINCE_WEIGHING = 0.2
#: Far less than any leak that a default rule can fail.
_SLIGHT_BYTES = MIN_STEPS * LEAK_BYTES_PER_STEP / 4


class Follower:
    """It asks the rules in mid-run only to know when to look, and keeps none of their verdicts."""

    def __init__(self, tools: Instruments, *, between_loops: bool = False) -> None:
        self._tools = tools
        self.sampler = LevelSampler(tools, between_loops=between_loops)
        self._recorded = collectives.recorder_bytes() if collectives.is_grouped() else None
        #: By metric and by the series that rose.
        self._scenes: dict[tuple[str, str], tuple[Scene, str]] = {}
        #: By device, the large objects at earlier steps.
        self._weighings: dict[str | None, list[tuple[int, Sizes]]] = {}
        self._limited = tools.settings.limits_any("ram_growth", "device_growth")
        self._weigh_at = 2 if self._limited else _FIRST_WEIGHING
        self._checked_at, self._graph_sought = 0, False
        self._any_limit = tools.settings.limits_any(*GROWING)

    def _name(self) -> str:
        """Of the measurement whose limits apply."""
        raise NotImplementedError

    def _levels(self, *, ended: bool) -> Levels:
        levels = self.sampler.levels(ended=ended)
        taken = 0 if self._recorded is None else collectives.recorder_bytes() - self._recorded
        return replace(levels, recorder_bytes=taken)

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
        earlier = {steps - n: old for n, old in weighings if n <= (1 - _SINCE_WEIGHING) * steps}
        search = Search([[*own, *self._roots()], global_roots(), libraries, known], device, earlier)
        weighings.append((steps, search.sizes()))
        return search

    @collector.paused()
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
            least_bytes = steps * LEAK_BYTES_PER_STEP / 2
            if self._any_limit or self.sampler.has_risen(least_bytes, handles=8):
                self._look(self._levels(ended=False))

    def _free(self, device: str) -> int | None:
        return self._tools.devices.free(device) if device else capacity.of_host().free

    def _find(self, metric: str, growth: Growth, scene: Scene) -> Scene:
        """Who holds what has risen. What that means is for `_checks.growth.causes` to say."""
        if metric != "handle_growth":
            device = growth.source if metric == "device_growth" else None
            return _memory(growth, scene, self._search(device))
        if growth.source == "hooks":
            return _hooks(scene, self._tools.models.roots())
        if growth.source == "descriptors":
            return _descriptors(growth, scene, self._search)
        return _threads(scene) if growth.source == "threads" else scene

    @collector.paused()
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
                doing, guard = "looking for the cause of growth", self._tools.errors.guard
                fresh = guard(doing, self._find, metric, growth, fresh) or fresh
                named = explain(metric, growth, fresh).culprit
                if scene is None or (named and culprit in ("", named)):
                    scene, _ = self._scenes[key] = fresh, named
            scenes[metric] = scene or Scene(levels)
        return scenes

    def _can_be_judged(self) -> bool:
        longest = max(self.sampler.steps, self.sampler.longest_streak)
        return longest >= MIN_STEPS or self._any_limit

    @collector.paused()
    def _evidence(self, *, ended: bool) -> Evidence:
        """Before the work has `ended`, no cause is looked for."""
        # The final levels tell what became of a rise.
        rose = self.sampler.has_risen(_SLIGHT_BYTES, handles=0)
        asked = rose or self.sampler.longest_streak or self._any_limit
        levels = self._levels(ended=bool(ended and asked) and self._can_be_judged())
        assessed = self._assess(levels)
        scenes = self._look(levels, assessed) if ended else {}
        scene = scenes.get("ram_growth")
        if scene and scene.trimmed and excuses.excuse(excuses.Rise(assessed["ram_growth"], scene)):
            # A tensor that is joined anew at each step fragments far more than it holds.
            in_use = replace(levels, host={n: s for n, s in levels.host.items() if n != "resident"})
            if (again := self._assess(in_use)).get("ram_growth", Growth("pass")).verdict == "fail":
                levels, assessed, scenes = in_use, again, self._look(in_use, again)
        free = {device: self._free(device) for device in ("", *levels.devices) if scenes}
        rates = {
            name: each.rate for name, each in assessed.items() if each.verdict != "inconclusive"
        }
        return Evidence(rates, followed=Followed(levels, scenes, free))


def _hooks(scene: Scene, known: list[nn.Module]) -> Scene:
    parts = (part for model in known for part in model.modules())
    module, holder = max(parts, key=handles.hooks_on, default=None), Holder()
    if module is not None:
        name = models.paths([module], known)[id(module)]
        holder = Holder(name, handles.hooks_on(module), type(module).__name__)
    return replace(scene, holder=holder, shared=handles.global_hooks())


def _commonest(names: Counter[str]) -> Holder:
    return Holder(*names.most_common(1)[0]) if names else Holder()


def _descriptors(growth: Growth, scene: Scene, search: Callable[[None], Search]) -> Scene:
    targets, kinds = handles.descriptor_targets(), Counter[str]()
    for target, times in targets.items():
        kinds[target if times > 1 else os.path.dirname(target) or target.partition(":")[0]] += times
    shared = sum(times for target, times in targets.items() if "/torch_" in target)
    many = shared >= excuses.least_handles(growth)
    owner = search(None).shared_owner(shared // 2) if many else None
    return replace(scene, holder=_commonest(kinds), shared=shared, owner=owner)


def _threads(scene: Scene) -> Scene:
    names = Counter(
        getattr(getattr(thread, "_target", None), "__name__", type(thread).__name__)
        for thread in threading.enumerate()
    )
    return replace(scene, holder=_commonest(names))


def _memory(growth: Growth, scene: Scene, search: Search) -> Scene:
    rise = excuses.Rise(growth, scene)
    if growth.source == "workers":
        return replace(scene, owner=search.longest_in_dataset())
    if growth.source == "graph":
        return replace(scene, graph=search.graph_owner(rise.least_nodes))
    owner = search.memory_owner([(max(rise.rate * steps, 1.0), steps) for steps in rise.spans])
    if owner is None or owner.guessed:
        owner = search.gaining_owner(rise.rate) or owner
    graph = search.graph_owner(rise.least_nodes, grown=True)
    scene = replace(scene, owner=owner, graph=graph, weighed=bool(search.earlier))
    # A collection and a trim both change the process, so they are a last resort.
    if excuses.Rise(growth, scene).is_unexplained:
        name, instances, garbage = uncollected(max(rise.rate * growth.steps, 1.0))
        scene = replace(scene, garbage=Holder(name, instances), garbage_bytes=garbage)
    rise = excuses.Rise(growth, scene)
    if growth.source == "resident" and rise.holder == "none" and not excuses.excuse(rise):
        scene = replace(scene, trimmed=host.trim())
    return scene
