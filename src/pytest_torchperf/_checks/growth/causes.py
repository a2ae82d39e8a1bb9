"""Explains a rise: its owner, what that holds, the cure, and when memory would run out."""

from __future__ import annotations

from dataclasses import replace

from ..._model.growth import Levels, Owner, Scene
from ..._model.units import count, plural, size
from ..case import Explanation
from .excuses import FEW, Rise, excuse, least_handles, lookalike, named
from .rules import Growth
from .trend import points_of, within

_GRAPH_CURES = {
    "sum": "Fix: keep loss.item() or loss.detach(), not the tensor with its graph.",
    "state": "Fix: detach() what you store there, or update it under torch.no_grad().",
    "no backward": "Fix: run this under torch.no_grad(), or keep .item() or .detach() of it.",
}
_FRAGMENTED_BYTES = 8 * 2**20
_SHARED = "Each tensor from a loader's worker keeps a file descriptor open."
_KEEPS_STATE = "If the call is meant to keep state, reset it with torchperf.using(setup=...)."
_CLONE = "Fix: clone() what you keep of a batch."


def _graph(rise: Rise) -> Explanation:
    levels, owner = rise.scene.levels, rise.scene.graph
    gain = f"gains {plural(levels.graph_nodes, 'node')} a {levels.noun}"
    graph = f"an autograd graph that {gain if levels.graph_nodes else 'keeps growing'}"
    if owner is None:
        return Explanation([f"Something holds {graph}."], _GRAPH_CURES["sum"])
    state = owner.in_module and not owner.items
    cure = _GRAPH_CURES["no backward" if not levels.graph_steps else "state" if state else "sum"]
    return Explanation([f"{named(owner)} holds {graph}."], cure, culprit=owner.name)


def _kept(rise: Rise, owner: Owner) -> Explanation:
    items = f" in {plural(owner.items, 'item')}" if owner.items else ""
    causes = [f"{named(owner)} keeps {owner.holds}: {size(owner.size)}{items}."]
    if rise.growth.source == "resident" and owner.holds == "arrays":
        causes.insert(0, "Resident memory rises while the heap is flat.")
    cure = "Fix: keep only what you need (a sum, an argmax), clear it, or bound it with a deque."
    if owner.memoized:
        cure = "Fix: give it a small maxsize, and do not key it by tensors: none ever match."
    elif owner.in_dataset:
        cure = "Fix: bound the Dataset's cache, or load it whole before the loop."
    return Explanation(causes, cure, culprit=owner.name)


def _workers(rise: Rise) -> Explanation:
    cause = "The Dataset or collate_fn keeps something there, or reads a large list."
    cure = "Fix: run with num_workers=0 to have the owner named."
    if (owner := rise.scene.owner) is not None:
        cause = (
            f"{named(owner)} has {plural(owner.items, 'Python object')}. Reading one changes its "
            "reference count, so each worker ends up copying the pages that it reads."
        )
        cure = "Fix: store them in one numpy array, tensor or Arrow table."
    where = "The growth is in the loader's workers, not in the main process."
    return Explanation([where, cause], cure, culprit="workers")


def _cycle(rise: Rise) -> Explanation:
    name, held = rise.scene.garbage.name, size(rise.scene.garbage_bytes)
    cause = f"A reference cycle of `{name}` objects holds {held} until the garbage collector runs"
    cure = "Fix: break the cycle (a weakref, or del), or call gc.collect() now and then."
    why = "the collector counts objects, not bytes"
    return Explanation([f"{cause}, and {why}."], cure, culprit=name)


def _unowned(rise: Rise) -> Explanation:
    if rise.growth.source != "resident":
        return Explanation(["No Python variable was found to hold it: it may be a native cache."])
    if excuse(rise):
        cause = "Resident memory rises while the heap in use is flat: the heap is fragmenting."
        cure = "Fix: allocate long-lived results up front, or set MALLOC_MMAP_THRESHOLD_=65536."
        return Explanation([cause], cure)
    cause = "Resident memory rises while the heap is flat: a native cache, or fragmentation."
    return Explanation([cause])


def _memory(rise: Rise, *, on_device: bool) -> Explanation:
    levels, holder = rise.scene.levels, rise.holder
    if lookalike(rise):
        found = Explanation()
    elif holder == "owner" and rise.scene.owner is not None:
        found = _kept(rise, rise.scene.owner)
    else:
        found = {"workers": _workers, "graph": _graph, "cycle": _cycle}.get(holder, _unowned)(rise)
    remarks = []
    if on_device:
        remarks.append(f"The growth is on {rise.growth.source}.")
    elif holder != "workers":
        cleared = "; the Dataset and its workers are not the cause" * ("workers" in levels.host)
        remarks.append(f"The growth is in the main process{cleared}.")
    if levels.calls:
        remarks.append(_KEEPS_STATE)
    return replace(found, remarks=remarks, harmless=excuse(rise))


def _hooks(scene: Scene) -> Explanation:
    holder, cure = scene.holder, "Fix: register each hook once, or call remove() on its handle."
    if scene.shared > max(holder.count, 1):
        cause = f"{plural(scene.shared, 'global module hook')} are registered."
        return Explanation([cause], cure, culprit="global hooks")
    if scene.levels.across and holder.count <= FEW:
        return Explanation(harmless="each loop's model has hooks of its own")
    if holder.count < 2:
        return Explanation(cure=cure)
    cause = f"`{holder.name}` ({holder.kind}) has {holder.count} hooks"
    return Explanation([f"{cause}, and each runs at every call."], cure, culprit=holder.name)


def _descriptors(growth: Growth, scene: Scene) -> Explanation:
    holder, owner = scene.holder, scene.owner
    if scene.shared >= least_handles(growth):
        kept = [f"{named(owner)} keeps {count(owner.items)} of them."] if owner else []
        return Explanation([_SHARED, *kept], _CLONE, culprit="batches")
    if holder.count >= least_handles(growth):
        cause = f"{count(holder.count)} descriptors are open on `{holder.name}`."
        return Explanation([cause], "Fix: close them.", culprit=holder.name)
    if "workers" in scene.levels.host:
        return Explanation([_SHARED], _CLONE)
    return Explanation(cure="Fix: close each file or socket that a step opens.")


def explain(metric: str, growth: Growth, scene: Scene) -> Explanation:
    """`growth` is what the rule made of the scene's own levels."""
    if metric != "handle_growth":
        return _memory(Rise(growth, scene), on_device=metric == "device_growth")
    if growth.source == "processes":
        cure = "Fix: join each child process, and do not keep unfinished loader iterators."
        return Explanation(cure=cure, culprit="processes")
    if growth.source in ("hooks", "descriptors"):
        return _hooks(scene) if growth.source == "hooks" else _descriptors(growth, scene)
    holder, cure = scene.holder, "Fix: join each thread, or start one pool before the loop."
    if holder.count < least_handles(growth):
        return Explanation(cure=cure)
    cause = f"{count(holder.count)} threads are running `{holder.name}`."
    return Explanation([cause], cure, culprit=holder.name)


def forecast(growth: Growth, levels: Levels, free: int | None) -> list[str]:
    """When memory would run out."""
    lines, rate, step = [], growth.rate, levels.noun
    if growth.source in ("graph", "heap") and "resident" in levels.host:
        # Small objects that are kept pin the freed space around them.
        resident = within(points_of(levels.host["resident"], stop=growth.steps)).rate
        if resident > 2 * rate and resident * growth.steps > _FRAGMENTED_BYTES:
            gain = f"{size(resident)} a {step}"
            lines.append(f"The heap fragments around it: resident memory gains {gain}.")
            rate = resident
    if free and rate:
        steps = plural(round(free / rate), step).replace(" M ", " million ")
        lines.append(f"At this rate the {size(free)} that are free last {steps}.")
    return lines
