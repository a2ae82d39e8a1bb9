"""Explains growth of memory: its owner, what that holds, the cure, and when it would run out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import nn

from ..._checks.growth.trend import points_of, within
from ..._model.evidence import Growth, Levels
from ..._model.units import plural, size
from ..system import host
from .owners import Owner, Search, uncollected

_GRAPH_CURES = {
    "sum": "Fix: keep loss.item() or loss.detach(), not the tensor with its graph.",
    "state": "Fix: detach() what you store there, or update it under torch.no_grad().",
    "no backward": "Fix: run this under torch.no_grad(), or keep .item() or .detach() of it.",
}
#: The libraries that keep something for each new shape, and the operators that they run.
_CACHED_BY_SHAPE = {
    "cpu": (
        ("convolution", "mkldnn_", "gelu"),
        "oneDNN caches a kernel for each new shape, up to 1,024 of them",
    ),
    "cuda": (
        ("convolution", "cudnn_", "_cudnn_", "_scaled_dot_product_cudnn", "_fft_"),
        "cuDNN and cuFFT build and keep a plan for each new shape",
    ),
}
#: What the kernels for one new set of shapes may take.
_KERNEL_BYTES = 8 * 2**20
#: A test may keep a result from each of this many loops, as from the folds of a validation.
FEW = 5
_GARBAGE_SHARE = 0.6
_FRAGMENTED_BYTES = 8 * 2**20
_UNOWNED = "it rises from loop to loop, but no variable was found that collects it"
_DROP = "Fix: keep only what you need (a sum, an argmax), clear it, or bound it with a deque."


@dataclass
class Explanation:
    lines: list[str] = field(default_factory=list)
    #: Why the growth will stop by itself, which makes it a note.
    harmless: str | None = None
    #: The same for two measurements that saw one leak.
    culprit: str = ""


@dataclass(frozen=True)
class Steps:
    """What the loop's steps are like."""

    operators: frozenset[str]
    devices: frozenset[str]
    shapes_vary: bool
    #: Where the inputs have grown, the bytes that one step may need by now.
    working_set: float
    #: How many Datasets its passes have read.
    datasets: int


@dataclass(frozen=True)
class Scene:
    """A growth, and the means to look into it."""

    growth: Growth
    levels: Levels
    steps: Steps
    search: Callable[[str | None], Search]
    models: list[nn.Module]
    free: int | None

    @property
    def step(self) -> str:
        return "call" if self.levels.calls else "step"


def named(owner: Owner) -> str:
    name = f"The memoized function `{owner.name}`" if owner.memoized else f"`{owner.name}`"
    return f"{name} ({owner.place})" if owner.place else name


def _bounded(owner: Owner, free: int | None) -> str | None:
    if owner.excuse or not owner.capacity or not owner.items:
        return owner.excuse
    fits = free is None or owner.size / owner.items * owner.capacity < free
    return f"it stops at {plural(owner.capacity, 'item')}" if fits else None


def _graph(scene: Scene, owner: Owner | None) -> Explanation:
    nodes = scene.levels.graph_nodes
    gain = f" that gains {plural(nodes, 'node')} a {scene.step}" if nodes else " that keeps growing"
    if owner is None:
        return Explanation([f"Something holds an autograd graph{gain}.", _GRAPH_CURES["sum"]])
    state = owner.in_module and not owner.items
    cure = "no backward" if not scene.levels.graph_steps else "state" if state else "sum"
    lines = [f"{named(owner)} holds an autograd graph{gain}.", _GRAPH_CURES[cure]]
    return Explanation(lines, _bounded(owner, scene.free), owner.name)


def _kept(scene: Scene, owner: Owner) -> Explanation:
    items = f" in {plural(owner.items, 'item')}" if owner.items else ""
    lines = [f"{named(owner)} keeps {owner.holds}: {size(owner.size)}{items}."]
    if owner.memoized:
        lines.append("Fix: give it a small maxsize, and do not key it by tensors: none ever match.")
    elif owner.in_dataset:
        lines.append("Fix: bound the Dataset's cache, or load it whole before the loop.")
    else:
        lines.append(_DROP)
    return Explanation(lines, _bounded(owner, scene.free), owner.name)


def _workers(scene: Scene) -> Explanation:
    lines = ["The growth is in the loader's workers, not in the main process."]
    owner = scene.search(None).longest_in_dataset()
    if owner is None:
        lines.append("The Dataset or collate_fn keeps something there, or reads a large list.")
        lines.append("Fix: run with num_workers=0 to have the owner named.")
    else:
        lines.append(
            f"{named(owner)} has {plural(owner.items, 'Python object')}. Reading one changes its "
            "reference count, so each worker ends up copying the pages that it reads."
        )
        lines.append("Fix: store them in one numpy array, tensor or Arrow table.")
    return Explanation(lines, culprit="workers")


def _garbage(scene: Scene, least: float) -> Explanation | None:
    name, instances, garbage = uncollected()
    if garbage > least and instances < scene.growth.steps / 4:
        # One finished trainer or metric, with its cycles: nothing holds it any more.
        return Explanation([], "given back by the garbage collector")
    if garbage > least:
        return Explanation(
            [
                f"A reference cycle of `{name}` objects holds {size(garbage)} until the garbage "
                "collector runs, and the collector counts objects, not bytes.",
                "Fix: break the cycle (a weakref, or del), or call gc.collect() now and then.",
            ],
            culprit=name,
        )
    return None


def _unowned(scene: Scene, gained: float) -> Explanation:
    if scene.growth.source != "resident":
        return Explanation(["No Python variable was found to hold it: it may be a native cache."])
    if host.trim() > gained / 2:
        lines = [
            "Resident memory rises while the heap in use is flat: the heap is fragmenting.",
            "Fix: allocate long-lived results up front, or set MALLOC_MMAP_THRESHOLD_=65536.",
        ]
        return Explanation(lines, "the memory is free, and can be used again")
    return Explanation(
        ["Resident memory rises while the heap is flat: a native cache, or fragmentation."]
    )


def _no_fault(scene: Scene, owner: Owner | None, gained: float, last_pass: int) -> str | None:
    """Ways in which healthy code looks like a leak."""
    growth, steps = scene.growth, scene.steps
    if growth.doubtful and (owner is None or owner.items <= last_pass):
        return "two passes cannot tell this from one allocation between them"
    if gained < 2 * steps.working_set:
        return "the inputs grow, and each step needs more for them"
    one_tensor = owner is not None and not owner.items and owner.holds == "tensors"
    if growth.at_end and one_tensor and "cat" not in steps.operators:
        return "given back, though one tensor is as large"
    if owner is not None and not owner.guessed:
        return None
    # Plans are kept on the host, so they explain no growth on a device.
    on_host = growth.source not in scene.levels.devices
    if on_host and steps.shapes_vary and gained / growth.steps < _KERNEL_BYTES:
        for device in ("cuda", "cpu") if "cuda" in steps.devices else ("cpu",):
            operators, reason = _CACHED_BY_SHAPE[device]
            if any(name.startswith(operators) for name in steps.operators):
                return reason
    return None


def _kept_on_purpose(scene: Scene, owner: Owner | None, gained: float) -> str | None:
    """Loops differ in their models and data, so between them only a long collection is a leak."""
    levels = scene.levels
    # Passes that each have their own data are such loops too, though they are one measurement.
    if not levels.across and not scene.steps.datasets >= len(levels.passes) > 1:
        return None
    if owner is not None and owner.of_models:
        return f"{named(owner)} keeps the loops' models"
    if owner is None or owner.guessed or owner.in_dataset or owner.size < gained / 2:
        return _UNOWNED if levels.across else None
    few = owner.items <= FEW and (levels.across or owner.items in range(1, len(levels.passes) + 1))
    return f"{named(owner)} keeps a few results" if few else None


def _owned(scene: Scene, device: str | None) -> Explanation:
    growth, levels = scene.growth, scene.levels
    search = scene.search(device)
    last_pass = levels.steps - (levels.passes[-1] if levels.passes else 0)
    if growth.source == "graph":
        if not levels.across:
            return _graph(scene, search.graph_owner(min(growth.steps, last_pass) // 2))
        # Each loop's finished objects may hold a graph until the garbage collector runs.
        holder = search.graph_owner(growth.steps)
        collects = holder is not None and (
            holder.items > FEW or levels.steps > 2 * len(levels.passes)
        )
        return _graph(scene, holder) if collects else Explanation([], _UNOWNED)
    rate = growth.rate or growth.value / levels.steps
    # What is gained between passes may be another loop's doing, and is spread over its steps too.
    spans = {levels.steps, last_pass, growth.steps, levels.steps + levels.other_steps}
    spans = {levels.steps} if levels.across else spans
    expected = [(max(rate * steps, 1.0), steps) for steps in spans if steps]
    owner = search.memory_owner(expected)
    graph = search.graph_owner(2 * (levels.steps if levels.across else last_pass), grown=True)
    # The latest loss of a deep model would pass for a graph that has grown over a few loops.
    telling = not levels.across or (search.compares and len(levels.passes) > FEW)
    if graph is not None and telling and (owner is None or owner.name == graph.name):
        return _graph(scene, graph)
    if reason := _kept_on_purpose(scene, owner, rate * levels.steps):
        return Explanation([], reason)
    if reason := _no_fault(scene, owner, rate * growth.steps, last_pass):
        return Explanation([], reason)
    joined = "cat" in scene.steps.operators
    if growth.in_reserve and (owner is None or owner.guessed or not (owner.items or joined)):
        return Explanation([], "this allocator hides whether a tensor made earlier is being filled")
    if owner is None or owner.guessed:
        cycle = _garbage(scene, _GARBAGE_SHARE * rate * last_pass)
        # Garbage may be an earlier test's, so it does not excuse an owner with an item a step.
        if cycle and not (cycle.harmless and owner is not None and owner.items in spans):
            return cycle
    # Ordinary tensors would have shown in the heap, so these only happen to be as large.
    unseen = growth.source == "resident" and "heap" in levels.host
    unproven = owner is not None and owner.guessed and not search.compares
    if (
        owner is None
        or unproven
        or (unseen and owner.holds == "tensors" and owner.items < last_pass)
    ):
        return _unowned(scene, rate * last_pass)
    explanation = _kept(scene, owner)
    if growth.source == "resident" and owner.holds == "arrays":
        explanation.lines.insert(0, "Resident memory rises while the heap is flat.")
    return explanation


def memory(scene: Scene, device: str | None = None) -> Explanation:
    growth = scene.growth
    explanation = _workers(scene) if growth.source == "workers" else _owned(scene, device)
    lines = explanation.lines
    if device is not None:
        lines.append(f"The growth is on {device}.")
    elif growth.source != "workers":
        cleared = "workers" in scene.levels.host
        tail = "; the Dataset and its workers are not the cause." if cleared else "."
        lines.append(f"The growth is in the main process{tail}")
    if scene.levels.calls:
        lines.append(
            "If the call is meant to keep state, reset it with torchperf.using(setup=...)."
        )
    return explanation


def forecast(growth: Growth, levels: Levels, free: int | None) -> list[str]:
    """When memory would run out."""
    lines, rate = [], growth.rate
    step = "call" if levels.calls else "step"
    if growth.source in ("graph", "heap") and "resident" in levels.host:
        # Small objects that are kept pin the freed space around them.
        resident = within(points_of(levels.host["resident"], stop=growth.steps)).rate
        if resident > 2 * rate and resident * growth.steps > _FRAGMENTED_BYTES:
            lines.append(
                f"The heap fragments around it: resident memory gains {size(resident)} a {step}."
            )
            rate = resident
    if free and rate:
        steps = plural(round(free / rate), step).replace(" M ", " million ")
        lines.append(f"At this rate the {size(free)} that are free last {steps}.")
    return lines
