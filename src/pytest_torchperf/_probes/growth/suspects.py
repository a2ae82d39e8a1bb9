"""Finds who holds what has risen. What that means is for `_checks.growth.causes` to say."""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from torch import nn

from ..._checks.growth import excuses
from ..._checks.growth.rules import Growth
from ..._model.growth import Holder, Scene
from .. import models
from ..system import host
from . import handles
from .owners import Search, uncollected

Searcher = Callable[[str | None], Search]


def _hooks(scene: Scene, known: list[nn.Module]) -> Scene:
    parts = (part for model in known for part in model.modules())
    module, holder = max(parts, key=handles.hooks_on, default=None), Holder()
    if module is not None:
        name = models.paths([module], known)[id(module)]
        holder = Holder(name, handles.hooks_on(module), type(module).__name__)
    return replace(scene, holder=holder, shared=handles.global_hooks())


def _commonest(names: Counter[str]) -> Holder:
    return Holder(*names.most_common(1)[0]) if names else Holder()


def _descriptors(growth: Growth, scene: Scene, search: Searcher) -> Scene:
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
    graph = search.graph_owner(rise.least_nodes, grown=True)
    scene = replace(scene, owner=owner, graph=graph, weighed=bool(search.earlier))
    # A collection and a trim both change the process, so they are a last resort.
    if excuses.Rise(growth, scene).is_unexplained:
        name, instances, garbage = uncollected()
        scene = replace(scene, garbage=Holder(name, instances), garbage_bytes=garbage)
    rise = excuses.Rise(growth, scene)
    if growth.source == "resident" and rise.holder == "none" and not excuses.excuse(rise):
        scene = replace(scene, trimmed=host.trim())
    return scene


def find(
    metric: str, growth: Growth, scene: Scene, search: Searcher, known: list[nn.Module]
) -> Scene:
    if metric != "handle_growth":
        return _memory(growth, scene, search(growth.source if metric == "device_growth" else None))
    if growth.source == "hooks":
        return _hooks(scene, known)
    if growth.source == "descriptors":
        return _descriptors(growth, scene, search)
    return _threads(scene) if growth.source == "threads" else scene
