"""Explains hooks, descriptors, threads and processes that keep rising."""

from __future__ import annotations

import os
import threading
from collections import Counter

from ..._model.units import count, plural
from .. import models
from . import handles
from .causes import FEW, Explanation, Scene, named

_SHARED = "Each tensor from a loader's worker keeps a file descriptor open."
_CLONE = "Fix: clone() what you keep of a batch."


def _least(scene: Scene) -> float:
    """Fewer handles than this on one holder are not the growth."""
    return max(2.0, scene.growth.rate * scene.growth.steps / 4)


def _hooks(scene: Scene) -> Explanation:
    parts = [part for model in scene.models for part in model.modules()]
    module = max(parts, key=handles.hooks_on, default=None)
    cure = "Fix: register each hook once, or call remove() on its handle."
    most = handles.hooks_on(module) if module is not None else 0
    if handles.global_hooks() > max(most, 1):
        text = f"{plural(handles.global_hooks(), 'global module hook')} are registered."
        return Explanation([text, cure], culprit="global hooks")
    if scene.levels.across and most <= FEW:
        return Explanation([], "each loop's model has hooks of its own")
    if module is None or most < 2:
        return Explanation([cure])
    name = models.paths([module], scene.models)[id(module)]
    text = f"`{name}` ({type(module).__name__}) has {most} hooks, and each runs at every call."
    return Explanation([text, cure], culprit=name)


def _descriptors(scene: Scene) -> Explanation:
    targets = handles.descriptor_targets()
    shared = sum(times for target, times in targets.items() if "/torch_" in target)
    if shared >= _least(scene):
        owner = scene.search(None).shared_owner(shared // 2)
        kept = [f"{named(owner)} keeps {count(owner.items)} of them."] if owner else []
        return Explanation([_SHARED, *kept, _CLONE], culprit="batches")
    kinds: Counter[str] = Counter()
    for target, times in targets.items():
        kinds[target if times > 1 else os.path.dirname(target) or target.partition(":")[0]] += times
    for target, times in kinds.most_common(1):
        if times >= _least(scene):
            lines = [f"{count(times)} descriptors are open on `{target}`.", "Fix: close them."]
            return Explanation(lines, culprit=target)
    if "workers" in scene.levels.host:
        return Explanation([_SHARED, _CLONE])
    return Explanation(["Fix: close each file or socket that a step opens."])


def _threads(scene: Scene) -> Explanation:
    names = Counter(
        getattr(getattr(thread, "_target", None), "__name__", type(thread).__name__)
        for thread in threading.enumerate()
    )
    name, times = names.most_common(1)[0]
    cure = "Fix: join each thread, or start one pool before the loop."
    if times < _least(scene):
        return Explanation([cure])
    return Explanation([f"{count(times)} threads are running `{name}`.", cure], culprit=name)


def _processes(_: Scene) -> Explanation:
    cure = "Fix: join each child process, and do not keep unfinished loader iterators."
    return Explanation([cure], culprit="processes")


def explain(scene: Scene) -> Explanation:
    by_kind = {"hooks": _hooks, "descriptors": _descriptors, "threads": _threads}
    return by_kind.get(scene.growth.source, _processes)(scene)
