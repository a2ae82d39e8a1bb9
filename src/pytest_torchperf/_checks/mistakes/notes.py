"""Mistakes that need no baseline to be seen. Each is noted only where it costs something."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..._model.mistakes import Origin
from ..._model.observation import ONE_OFFS, Observation
from ..._model.results import MISTAKE, Finding, finding
from ..._model.units import count, percent, plural, seconds, size

NO_CACHE_CURE = "Fix: keep the cache between tokens (use_cache=True), and feed only the new token."

#: A mistake matters from this share of a time or of the memory, and from this many bytes.
_SHARE, _BYTES = 0.1, 2**20
#: Collecting less often than in one step of this many, or fewer times, is done on purpose.
_COLLECTION_GAP, _COLLECTIONS = 4, 3
#: A shorter call is not split among threads.
_PARALLEL_S = 2e-4
#: Without a cache, at least this share of a call's work is on earlier positions.
_REDONE_SHARE, _DECODING_FLOPS = 0.5, 1e5
#: Calls on ever longer inputs are decoding only if something chooses or appends a token.
_EXTENDS = frozenset(("argmax", "multinomial", "topk", "max", "cat"))
#: Other collectives, such as a logged loss, move the bytes of a pass a little.
_ABOUT_ALL = (0.8, 1.25)
_IMPORT_SHARE = 0.2
_SHOWN = 3


def _at(origin: Origin) -> str:
    """To follow a verb or a name."""
    return f" at {', from '.join(reversed(origin))}" if origin else ""


def _note(
    metric: str, mistake: str, origin: Origin, headline: str, *causes: str, cure: str
) -> Finding:
    found = finding(metric, "note", headline, *causes, cure=cure, code=MISTAKE)
    return replace(found, culprit=" ".join((mistake, *origin)), places=origin)


def _runs_models(seen: Observation) -> bool:
    return seen.kind not in ONE_OFFS or seen.kind in ("phase", "test")


def _trains(seen: Observation) -> bool:
    return _runs_models(seen) and (seen.step_habits.passes > 0 or seen.kind == "train")


def _of_memory(seen: Observation, wasted: int) -> bool:
    return wasted >= max(_BYTES, _SHARE * seen.metrics.get("total_memory", 0))


def _forced_collections(seen: Observation) -> Iterator[Finding]:
    forced = seen.step_habits.collections
    # A watched test's loops speak for it, and once an epoch is no mistake.
    if forced is None or seen.kind in ("test", "epochs"):
        return
    often = forced.calls >= max(_COLLECTIONS, forced.steps / _COLLECTION_GAP)
    if often and forced.seconds > _SHARE * forced.steps_s:
        each, share = seconds(forced.seconds / forced.calls), forced.seconds / forced.steps_s
        headline = f"`gc.collect()`{_at(forced.origin)} takes {percent(share)} of the time"
        cost = f"It is called again and again, and walks all of Python's objects: {each} a call."
        cure = "Fix: remove it, or call it once an epoch. Tensors are freed without it."
        yield _note("time", "collect", forced.origin, headline, cost, cure=cure)


def _too_many_threads(seen: Observation) -> Iterator[Finding]:
    timing, cores = seen.timing, seen.environment.cores
    if not timing or timing.threads <= cores or timing.mean_s <= _PARALLEL_S:
        return
    # A phase is seldom inspected, and then only its waiting shows that the threads were used.
    waited = timing.stalled_s > _SHARE * timing.mean_s
    on_cpu = seen.work.devices == ("cpu",) if seen.work else waited
    if on_cpu and (seen.kind not in ONE_OFFS or seen.kind == "phase"):
        origin = dict(seen.habits.threads).get(timing.threads, ())
        headline = f"torch runs {timing.threads} threads where only {cores} can run at once"
        earlier = "before the test: by set_num_threads, OMP_NUM_THREADS or torch's default"
        causes = [f"That was set{_at(origin) or f' {earlier}'}."]
        if timing.stalled_s:
            spent = f"{seconds(timing.stalled_s)} of {seconds(timing.mean_s)}"
            causes.append(f"Threads were waiting for a processor for up to {spent}.")
        cure = f"Fix: torch.set_num_threads({cores})."
        yield _note("time", "threads", origin, headline, *causes, cure=cure)


def _unused_gradients(seen: Observation) -> Iterator[Finding]:
    if (unused := seen.habits.gradients) is None or not _trains(seen):
        return
    wasted, total = sum(each for _, each in unused.parameters), seen.metrics.get("total_memory")
    # An overlapping measurement with no count of memory must not overrule one that has it.
    if _of_memory(seen, wasted) and (total or seen.kind != "test"):
        share = f", of {size(total)} in all" if total and wasted <= total else ""
        headline = f"{size(wasted)} of gradients are computed that no optimizer uses{share}"
        names = ", ".join(f"`{name}`" for name, _ in unused.parameters[:_SHOWN])
        if len(unused.parameters) > _SHOWN:
            names += f" and {len(unused.parameters) - _SHOWN} more"
        cause = f"The optimizer's step{_at(unused.origin)} leaves out {names}."
        cure = "Fix: freeze them with requires_grad_(False), or give them to the optimizer."
        yield _note("total_memory", "gradients", unused.origin, headline, cause, cure=cure)


def _kept_checkpoint(seen: Observation) -> Iterator[Finding]:
    kept = seen.habits.checkpoint
    if kept and seen.step_habits.after_load and _of_memory(seen, kept.size):
        headline = f"`{kept.holder}` ({kept.scope}) keeps {size(kept.size)} of a loaded checkpoint"
        cause = f"The model has had its own copy since load_state_dict{_at(kept.origin)}."
        cure = "Fix: drop that reference after loading, or load with assign=True."
        yield _note("total_memory", "checkpoint", kept.origin, headline, cause, cure=cure)


def _no_cache(seen: Observation) -> Iterator[Finding]:
    found = seen.step_habits.decoding
    # `generate` counts every token, and says this itself.
    if found is None or seen.work is None or seen.kind in ("prefill", "decode"):
        return
    redone = found.gain * (found.length - 1) >= max(_DECODING_FLOPS, _REDONE_SHARE * found.flops)
    if redone and not _EXTENDS.isdisjoint(seen.work.operators):
        headline = f"`{found.model}` decodes with no KV cache{_at(found.origin)}"
        cost = (
            f"It computes the whole sequence again for each token: {count(found.flops)} FLOPs at "
            f"length {found.length}, and {count(found.gain)} more with each further one."
        )
        yield _note("flops", "cache", found.origin, headline, cost, cure=NO_CACHE_CURE)


def _repeated_all_reduce(seen: Observation) -> Iterator[Finding]:
    """DDP's buckets make several all-reduces of one pass, so it goes by their bytes."""
    found, passes = seen.habits.accumulation, seen.step_habits.passes
    if found is None or seen.work is None or not passes:
        return
    costs = seen.work.operators.items()
    reduced = sum(c.collective_bytes for name, c in costs if "allreduce" in name.replace("_", ""))
    each, (low, high) = reduced / passes, _ABOUT_ALL
    if each and low * found.gradient_bytes <= each <= high * found.gradient_bytes:
        headline = f"gradients are all-reduced {found.passes} times for each optimizer step"
        cost = f"Each backward pass{_at(found.origin)} sends them: {size(each * found.passes)} "
        cost += f"a step, where {size(each)} would do."
        cure = "Fix: reduce only after the last pass; with DDP, run the others' forward and "
        cure += "backward under model.no_sync()."
        yield _note("collectives", "all-reduce", found.origin, headline, cost, cure=cure)


def _anomaly_mode(seen: Observation) -> Iterator[Finding]:
    if (found := seen.habits.anomaly) is None or not _trains(seen):
        return
    where = _at(found.origin) or f" before the test, for backward{_at(found.backward)}"
    headline = f"autograd's anomaly detection is on for {found.passes} backward passes"
    cost = f"In each pass it records a Python stack for {plural(found.nodes, 'node')}"
    cost += f", which takes about {seconds(found.seconds)}." if found.seconds else "."
    cure = "Fix: use detect_anomaly and set_detect_anomaly(True) only while debugging."
    origin = found.origin or found.backward
    yield _note("time", "anomaly", origin, headline, f"It was switched on{where}.", cost, cure=cure)


def _idle_compile(seen: Observation) -> Iterator[Finding]:
    if (idle := seen.habits.idle_compile) and seen.step_habits.after_compile and seen.timing:
        headline = f"torch.compile was called{_at(idle.origin)}, but nothing ran compiled"
        each = "" if seen.kind in ONE_OFFS else " each time"
        cost = f"What it returned for `{idle.target}` was never called, so the work ran eagerly: "
        cost += f"{seconds(seen.metrics.get('time', seen.timing.mean_s))}{each}."
        cure = "Fix: call its result. Methods such as generate call the original module, "
        cure += "so for those compile in place, with model.compile()."
        yield _note("time", "compile", idle.origin, headline, cost, cure=cure)


def _slow_imports(seen: Observation) -> Iterator[Finding]:
    steps_s = seen.timing.span_s if seen.timing else 0.0
    whole_s = seen.metrics.get("startup", 0.0) + max(steps_s, seen.metrics.get("time", 0.0))
    for each in seen.imports[:_SHOWN]:
        if each.seconds >= _IMPORT_SHARE * whole_s:
            headline = f"importing `{each.name}`{_at(each.origin)} took {seconds(each.seconds)}"
            parts = [part for part in each.parts[:_SHOWN] if part[1] >= _SHARE / 2 * each.seconds]
            pulled = [f"`{name}` ({seconds(cost)})" for name, cost in parts if name != each.name]
            causes = [f"It pulled in {', '.join(pulled)}."] if pulled else []
            cure = "Fix: import what is heavy only in the functions that need it."
            if parts and parts[0][0] == each.name:
                causes.append(f"Its own code took {seconds(parts[0][1])}.")
                cure = "Fix: do that work at first use, not at import."
            yield _note("startup", each.name, each.origin, headline, *causes, cure=cure)


MISTAKES = (
    _forced_collections,
    _too_many_threads,
    _unused_gradients,
    _kept_checkpoint,
    _no_cache,
    _repeated_all_reduce,
    _anomaly_mode,
    _idle_compile,
    _slow_imports,
)
