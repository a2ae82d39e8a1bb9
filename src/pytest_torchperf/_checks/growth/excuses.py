"""Ways in which healthy code looks like a leak."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ..._model.growth import Owner, Scene
from ..._model.units import plural
from .rules import Growth

#: A test may keep a result from each of this many loops, as from the folds of a validation.
FEW = 5
#: The libraries that keep something for each new shape, and the operators that they run.
_ONEDNN = "oneDNN caches a kernel for each new shape, up to 1,024 of them"
_ONEDNN_OPERATORS = ("convolution", "mkldnn_", "gelu")
_CUDNN = "cuDNN and cuFFT build and keep a plan for each new shape"
_CUDNN_OPERATORS = ("convolution", "cudnn_", "_cudnn_", "_scaled_dot_product_cudnn", "_fft_")
#: What the kernels for one new set of shapes may take.
_KERNEL_BYTES = 8 * 2**20
_GARBAGE_SHARE = 0.6
_UNOWNED = "it rises from loop to loop, but no variable was found that collects it"


def named(owner: Owner) -> str:
    name = f"The memoized function `{owner.name}`" if owner.memoized else f"`{owner.name}`"
    return f"{name} ({owner.place})" if owner.place else name


def least_handles(growth: Growth) -> float:
    """Fewer handles than this on one holder are not the growth."""
    return max(2.0, growth.rate * growth.steps / 4)


@dataclass(frozen=True)
class Rise:
    """A rise of memory that broke its rule, and what was found on looking into it."""

    growth: Growth
    scene: Scene

    @property
    def rate(self) -> float:
        return self.growth.rate or self.growth.value / self.scene.levels.steps

    @property
    def last_pass(self) -> int:
        levels = self.scene.levels
        return levels.steps - (levels.passes[-1] if levels.passes else 0)

    @property
    def spans(self) -> set[int]:
        """The numbers of steps over which an owner may have gained it."""
        levels = self.scene.levels
        # What is gained between passes may be another loop's doing, and spread over its steps too.
        others = (self.last_pass, self.growth.steps, levels.steps + levels.other_steps)
        return {levels.steps, *(() if levels.across else others)} - {0}

    @property
    def least_nodes(self) -> int:
        """A graph with fewer cannot be what grew."""
        levels, steps = self.scene.levels, self.growth.steps
        if self.growth.source == "graph":
            return steps if levels.across else min(steps, self.last_pass) // 2
        return 2 * (levels.steps if levels.across else self.last_pass)

    @property
    def _is_graph(self) -> bool:
        scene, levels = self.scene, self.scene.levels
        # The latest loss of a deep model would pass for a graph that has grown over a few loops.
        telling = not levels.across or (scene.weighed and len(levels.passes) > FEW)
        leads = scene.graph and (scene.owner is None or scene.owner.name == scene.graph.name)
        return self.growth.source == "graph" or bool(leads and telling)

    @property
    def has_garbage(self) -> bool:
        return self.scene.garbage_bytes > _GARBAGE_SHARE * self.rate * self.last_pass

    @property
    def holder(self) -> Literal["workers", "graph", "cycle", "owner", "none"]:
        growth, scene, owner = self.growth, self.scene, self.scene.owner
        if growth.source == "workers" or self._is_graph:
            return "workers" if growth.source == "workers" else "graph"
        if self.has_garbage and scene.garbage.count >= growth.steps / 4:
            return "cycle"
        if owner is None or (owner.guessed and not scene.weighed):
            return "none"
        # Ordinary tensors would have shown in the heap, so these only happen to be as large.
        unseen = growth.source == "resident" and "heap" in scene.levels.host
        by_chance = unseen and owner.holds == "tensors" and owner.items < self.last_pass
        return "none" if by_chance else "owner"

    @property
    def is_unsure(self) -> bool:
        return self.scene.owner is None or self.scene.owner.guessed

    @property
    def is_unexplained(self) -> bool:
        return self.is_unsure and not self._is_graph and not lookalike(self)


def _graph_of_a_finished_loop(rise: Rise) -> str | None:
    """Each loop's finished objects may hold a graph until the garbage collector runs."""
    levels, holder = rise.scene.levels, rise.scene.graph
    collects = holder and (holder.items > FEW or levels.steps > 2 * len(levels.passes))
    return _UNOWNED if rise.growth.source == "graph" and levels.across and not collects else None


def _kept_on_purpose(rise: Rise) -> str | None:
    """Loops differ in their models and data, so between them only a long collection is a leak."""
    levels, owner = rise.scene.levels, rise.scene.owner
    # Passes that each have their own data are such loops too, though they are one measurement.
    if not levels.across and not rise.scene.traits.datasets >= len(levels.passes) > 1:
        return None
    if owner is not None and owner.of_models:
        return f"{named(owner)} keeps the loops' models"
    half = rise.rate * levels.steps / 2
    if owner is None or owner.guessed or owner.in_dataset or owner.size < half:
        return _UNOWNED if levels.across else None
    few = owner.items <= FEW and (levels.across or owner.items in range(1, len(levels.passes) + 1))
    return f"{named(owner)} keeps a few results" if few else None


def _kernels_by_shape(rise: Rise) -> str | None:
    traits = rise.scene.traits
    # Plans are kept on the host, so they explain no growth on a device.
    on_host = rise.growth.source not in rise.scene.levels.devices
    if not (rise.is_unsure and on_host and traits.shapes_vary and rise.rate < _KERNEL_BYTES):
        return None
    if "cuda" in traits.devices and any(op.startswith(_CUDNN_OPERATORS) for op in traits.operators):
        return _CUDNN
    return _ONEDNN if any(op.startswith(_ONEDNN_OPERATORS) for op in traits.operators) else None


def _bounded(rise: Rise) -> str | None:
    owner = {"graph": rise.scene.graph, "owner": rise.scene.owner}.get(rise.holder)
    if owner is None or owner.excuse or not owner.capacity or not owner.items:
        return owner.excuse if owner else None
    fits = rise.scene.free is None or owner.size / owner.items * owner.capacity < rise.scene.free
    return f"it stops at {plural(owner.capacity, 'item')}" if fits else None


def _blameless(rise: Rise) -> Iterator[str | None]:
    """Reasons why no variable is to blame. The first that holds is given."""
    growth, owner, traits = rise.growth, rise.scene.owner, rise.scene.traits
    items, joined = owner.items if owner else 0, "cat" in traits.operators
    yield _kept_on_purpose(rise)
    if growth.doubtful and items <= rise.last_pass:
        yield "two passes cannot tell this from one allocation between them"
    if rise.rate * growth.steps < 2 * traits.working_set:
        yield "the inputs grow, and each step needs more for them"
    if growth.at_end and owner and owner.holds == "tensors" and not (items or joined):
        yield "given back, though one tensor is as large"
    if growth.at_end and owner and owner.of_attention and joined:
        yield f"{named(owner)} is a KV cache, which grows with its sequence"
    yield _kernels_by_shape(rise)
    if growth.in_reserve and (rise.is_unsure or not (items or joined)):
        yield "this allocator hides whether a tensor made earlier is being filled"
    # A trainer or a metric with its cycles, which nothing holds any more.
    # Garbage may be an earlier test's, so it does not excuse an owner with an item a step.
    if rise.has_garbage and rise.holder != "cycle" and items not in rise.spans:
        yield "given back by the garbage collector"


def lookalike(rise: Rise) -> str | None:
    if rise.holder == "graph":
        return _graph_of_a_finished_loop(rise)
    return None if rise.holder == "workers" else next(filter(None, _blameless(rise)), None)


def excuse(rise: Rise) -> str | None:
    """Why no variable is to blame, or else why what was found does no harm."""
    freed = rise.scene.trimmed > rise.rate * rise.last_pass / 2
    harmless = "the memory is free, and can be used again" if freed else _bounded(rise)
    return lookalike(rise) or harmless
