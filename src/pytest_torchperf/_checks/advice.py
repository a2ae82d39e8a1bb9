"""Notes on what costs time or memory, or limits what a figure shows. None can fail a test."""

from __future__ import annotations

from collections.abc import Iterator

from .._model.observation import ONE_OFFS, Observation
from .._model.results import MEASURED, Finding, finding
from .._model.units import seconds, size
from . import cuda
from .mistakes.loaders import restarted_workers
from .mistakes.notes import MISTAKES
from .references.checkpoint_parts import CLONE, dragged
from .serving.tokens import token_notes

#: Below this, saved activations do not matter to the figures.
_NOTABLE_GRAPH_BYTES = 2**20
#: Each of these earns a note from this much, and from this share of the whole.
_INITIALIZING_S, _INITIALIZING_SHARE = 0.1, 0.3
_UNUSED_BYTES, _UNUSED_SHARE = 2**20, 0.1


def _unmeasured(seen: Observation) -> Iterator[Finding]:
    if seen.unreadable and seen.kind not in ONE_OFFS:
        text = f"the allocator of {', '.join(seen.unreadable)} keeps no statistics"
        yield finding("device_growth", "note", f"device_growth was not measured: {text}")
    if seen.short_evaluation:
        text, cure = "an evaluation was too short to be counted", "Fix: give it three batches."
        yield finding(MEASURED, "note", text, cure=cure)
    if seen.hidden_model:
        text = f"`{seen.hidden_model}` has its own __call__, so only its parts' calls were seen"
        yield finding(MEASURED, "note", text, cure="Fix: wrap the call with `torchperf.forward`.")
    if seen.work and (names := ", ".join(seen.work.uncounted)):
        yield finding("flops", "note", f"flops is a lower bound: there is no formula for {names}")


def _unused_graph(seen: Observation) -> Iterator[Finding]:
    peak = seen.metrics.get("peak_memory", 0)
    unused = seen.work is not None and seen.work.grad_mode == "grad" and not seen.ran_backward
    if unused and seen.recorded_graph and peak > _NOTABLE_GRAPH_BYTES:
        text = f"gradients are recorded but backward never runs, and the peak is {size(peak)}"
        yield finding("peak_memory", "note", text, cure="Fix: infer under torch.inference_mode().")


def _cuda_settings(seen: Observation) -> Iterator[Finding]:
    work = seen.work if seen.kind not in ONE_OFFS else None
    if seen.cuda and work and "convolution" in work.operators and work.devices != ("cpu",):
        for line in cuda.advice(seen.cuda, shapes_change=len(work.inputs) > 1):
            yield finding("time", "note", line)


def _overwritten_weights(seen: Observation) -> Iterator[Finding]:
    spent_s, whole_s = seen.initializing_s, seen.metrics.get("time", 0.0)
    if seen.overwritten and spent_s > max(_INITIALIZING_S, _INITIALIZING_SHARE * whole_s):
        headline = f"about {seconds(spent_s)} went on random initialization that a load overwrites"
        cure = 'Fix: build under torch.device("meta"), then load with assign=True.'
        yield finding("time", "note", headline, cure=cure)


def _other_names(seen: Observation) -> Iterator[Finding]:
    if (loaded := seen.loaded) and loaded.renamed:
        headline = f"no name in the checkpoint fitted the model, so it was loaded {loaded.renamed}"
        cure = "A plain load_state_dict would not do that: "
        cure += "rename the keys wherever else it is loaded."
        yield finding("copy_time", "note", headline, cure=cure)
    elif loaded:
        text = "the load matched none of the model's weights, so it copied nothing (strict=False)"
        saved = "has none" if loaded.saved_name is None else f"such as `{loaded.saved_name}`"
        names = f"The model has names such as `{loaded.own_name}`, and the checkpoint {saved}."
        yield finding("copy_time", "note", text, names)


def _dragged_storage(seen: Observation) -> Iterator[Finding]:
    total, unused = seen.metrics.get("checkpoint_size", 0), seen.unused_bytes
    if unused > max(_UNUSED_BYTES, _UNUSED_SHARE * total):
        waste = f"{size(total)}, of which {size(unused)} is storage that nothing uses"
        views = dragged(seen.views)
        yield finding("checkpoint_size", "note", f"checkpoint_size {waste}", *views, cure=CLONE)


ADVICE = (
    _unmeasured,
    restarted_workers,
    *MISTAKES,
    _unused_graph,
    _cuda_settings,
    _overwritten_weights,
    _other_names,
    _dragged_storage,
    token_notes,
)
