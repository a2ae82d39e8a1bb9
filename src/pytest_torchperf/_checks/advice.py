"""Notes on what costs time or memory, or limits what a figure shows. None can fail a test."""

from __future__ import annotations

from collections.abc import Callable

from .._model.observation import ONE_OFFS, Observation
from .._model.results import Finding, finding
from .._model.units import percent, seconds, size
from . import cuda

#: Below these, threads and saved activations do not matter to the figures.
_PARALLEL_S = 2e-4
_NOTABLE_GRAPH_BYTES = 2**20
#: Each of these earns a note from this much, and from this share of the whole.
_INITIALIZING_S, _INITIALIZING_SHARE = 0.1, 0.3
_RESTART_S, _RESTART_SHARE = 0.05, 0.1
_UNUSED_BYTES, _UNUSED_SHARE = 2**20, 0.1
_VIEWS_SHOWN = 3


def _note(metric: str, headline: str, *causes: str, cure: str = "") -> list[Finding]:
    return [finding(metric, "note", headline, *causes, cure=cure)]


def _uncounted(seen: Observation) -> list[Finding]:
    names = ", ".join(seen.work.uncounted) if seen.work else ""
    return (
        _note("flops", f"flops is a lower bound: there is no formula for {names}") if names else []
    )


def _unreadable(seen: Observation) -> list[Finding]:
    if not seen.unreadable or seen.kind in ONE_OFFS:
        return []
    text = f"the allocator of {', '.join(seen.unreadable)} keeps no statistics"
    return _note("device_growth", f"device_growth was not measured: {text}")


def _too_many_threads(seen: Observation) -> list[Finding]:
    work, timing, cores = seen.work, seen.timing, seen.environment.cores
    if seen.kind in ONE_OFFS or work is None or timing is None or work.devices != ("cpu",):
        return []
    if timing.threads <= cores or timing.mean_s <= _PARALLEL_S:
        return []
    headline = f"torch runs {timing.threads} threads where only {cores} can run at once"
    return _note("time", headline, cure=f"Fix: torch.set_num_threads({cores}).")


def _unused_graph(seen: Observation) -> list[Finding]:
    peak = seen.metrics.get("peak_memory", 0)
    unused = seen.work is not None and seen.work.grad_mode == "grad" and not seen.ran_backward
    if not (unused and seen.recorded_graph and peak > _NOTABLE_GRAPH_BYTES):
        return []
    headline = f"gradients are recorded but backward never runs, and the peak is {size(peak)}"
    return _note("peak_memory", headline, cure="Fix: infer under torch.inference_mode().")


def _cuda_settings(seen: Observation) -> list[Finding]:
    work = seen.work
    if (
        seen.kind in ONE_OFFS
        or seen.cuda is None
        or work is None
        or "convolution" not in work.operators
    ):
        return []
    lines = (
        []
        if work.devices == ("cpu",)
        else cuda.advice(seen.cuda, shapes_change=len(work.inputs) > 1)
    )
    return [found for line in lines for found in _note("time", line)]


def _restarted_workers(seen: Observation) -> list[Finding]:
    if seen.waiting is None or not seen.waiting.restarts:
        return []
    total_s = sum(seen.waiting.restarts)
    each_s = total_s / len(seen.waiting.restarts)
    if each_s <= _RESTART_S:
        return []
    share = total_s / (total_s + seen.waiting.steps * seen.metrics.get("time", 0.0))
    headline = "the loader's workers are started again for each epoch"
    cost = f"That takes {seconds(each_s)} each time, {percent(share)} of the loop."
    return _note("data_wait", headline, cost, cure="Fix: persistent_workers=True.") * (
        share > _RESTART_SHARE
    )


def _overwritten_weights(seen: Observation) -> list[Finding]:
    least_s = max(_INITIALIZING_S, _INITIALIZING_SHARE * seen.metrics.get("time", 0.0))
    if not seen.overwritten or seen.initializing_s <= least_s:
        return []
    headline = (
        f"about {seconds(seen.initializing_s)} went on random initialization that a load overwrites"
    )
    return _note(
        "time", headline, cure='Fix: build under torch.device("meta"), then load with assign=True.'
    )


def _other_names(seen: Observation) -> list[Finding]:
    loaded = seen.loaded
    if loaded is None:
        return []
    if loaded.renamed:
        headline = f"no name in the checkpoint fitted the model, so it was loaded {loaded.renamed}"
        cure = (
            "A plain load_state_dict would not do that: rename the keys wherever else it is loaded."
        )
        return _note("copy_time", headline, cure=cure)
    return _note(
        "copy_time",
        "the load matched none of the model's weights, so it copied nothing (strict=False)",
        f"The model has names such as `{loaded.own_name}`, and the checkpoint "
        + ("has none." if loaded.saved_name is None else f"such as `{loaded.saved_name}`."),
    )


def _dragged_storage(seen: Observation) -> list[Finding]:
    total, unused = seen.metrics.get("checkpoint_size", 0), seen.unused_bytes
    if unused <= max(_UNUSED_BYTES, _UNUSED_SHARE * total):
        return []
    return _note(
        "checkpoint_size",
        f"checkpoint_size {size(total)}, of which {size(unused)} is storage that nothing uses",
        *(
            f"`{name}` is a view that drags in {size(waste)}"
            for waste, name in seen.views[:_VIEWS_SHOWN]
        ),
        cure="Fix: clone() such tensors before saving them.",
    )


ADVICE: tuple[Callable[[Observation], list[Finding]], ...] = (
    _unreadable,
    _uncounted,
    _restarted_workers,
    _too_many_threads,
    _unused_graph,
    _cuda_settings,
    _overwritten_weights,
    _other_names,
    _dragged_storage,
)
