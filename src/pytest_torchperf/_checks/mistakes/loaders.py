"""Cures for a loop that waits for its data. None advises what is already so, or cannot help."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..._model.mistakes import Loader
from ..._model.observation import Observation
from ..._model.results import Finding, finding
from ..._model.units import percent, plural, seconds
from ..case import Explanation
from ..profiles import where_it_went

_RESTART_S, _RESTART_SHARE = 0.05, 0.1
#: A Dataset that takes longer for a row does more than index its tensors.
_INDEXING_S = 50e-6
_WHOLE_BATCHES = "index whole batches, as in `x[rows] for rows in torch.randperm(n).split(size)`"


def _only_indexes(seen: Observation, loader: Loader) -> bool:
    if loader.only_indexes or not (loader.in_memory and loader.rows) or loader.workers:
        return loader.only_indexes
    wait_s = seen.metrics.get("data_wait", 1.0) * seen.metrics.get("time", 1.0)
    return wait_s / loader.rows < _INDEXING_S


def _in_memory(loader: Loader) -> tuple[str, str]:
    cause = "The data is already in memory"
    if loader.rows > 1:
        cause += f", yet each batch is fetched as {plural(loader.rows, 'row')} and stacked"
    if loader.workers:
        cause += ", and copied from worker processes"
    if loader.rows or loader.workers:
        return f"{cause}.", f"Fix: {_WHOLE_BATCHES}{', with no workers' * bool(loader.workers)}."
    return f"{cause}.", "Fix: shuffle it once an epoch and take slices, which copy nothing."


def explain_wait(seen: Observation) -> Explanation:
    why = where_it_went(seen.hotspots.get("data_wait", ()))
    loader = seen.waiting.loader if seen.waiting else None
    if loader and _only_indexes(seen, loader):
        cause, cure = _in_memory(loader)
        return replace(why, causes=[cause, *why.causes], cure=cure)
    if loader and loader.workers >= seen.environment.cores:
        workers, cores = plural(loader.workers, "worker"), plural(seen.environment.cores, "core")
        cause = f"The loader's workers do not keep up, with {workers} on {cores}."
        cure = "Fix: do less for each sample, or prepare the data beforehand. "
        return Explanation([cause], cure + "More workers help only if they wait for I/O.")
    if (loader and loader.workers) or (seen.waiting and seen.waiting.in_workers):
        cure = "Fix: raise num_workers, or do less for each sample."
        return Explanation(["The loader's workers do not keep up."], cure)
    if loader is None:
        cure = "Fix: prepare the data beforehand, or load it in a DataLoader's workers."
        return replace(why, cure=cure)
    cure = "Fix: load in workers (num_workers), or prepare the data beforehand."
    if loader.streams:
        cure += " Each worker has to take its own share of the stream (get_worker_info)."
    return replace(why, cure=cure)


def _restart_cure(loader: Loader | None) -> str:
    if loader and loader.only_indexes:
        return f"Fix: the data is already in memory, so use no workers and {_WHOLE_BATCHES}."
    if loader and loader.persistent:
        return "Fix: build the loader once, outside the epochs. Its workers end with it."
    if loader and loader.rebuilt:
        return "Fix: build the loader once, outside the epochs, with persistent_workers=True."
    return "Fix: persistent_workers=True."


def restarted_workers(seen: Observation) -> Iterator[Finding]:
    if (waiting := seen.waiting) and (total_s := sum(waiting.restarts)):
        each_s = total_s / len(waiting.restarts)
        share = total_s / (total_s + waiting.steps * seen.metrics.get("time", 0.0))
        if each_s > _RESTART_S and share > _RESTART_SHARE:
            headline = "the loader's workers are started again for each epoch"
            cost = f"That takes {seconds(each_s)} each time, {percent(share)} of the loop."
            yield finding("data_wait", "note", headline, cost, cure=_restart_cure(waiting.loader))
