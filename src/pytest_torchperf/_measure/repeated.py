"""Fills in what `forward` and loops have in common: steady time, warm-up and advice."""

from __future__ import annotations

from dataclasses import replace

import torch

from .._model.record import Record
from .._model.units import size
from .._probes.system.machine_load import Usage, usable_cores
from .._probes.timing.hotspots import hotspots, on_host_s
from .._probes.timing.times import Times
from .account import Account, note
from .meter import Meter

#: Below these, threads and saved activations do not matter to the figures.
_PARALLEL_S = 2e-4
_NOTABLE_GRAPH_BYTES = 2**20


def settle_time(
    meter: Meter,
    account: Account,
    times: Times,
    usage: tuple[Usage, Usage],
    *,
    traced: bool = True,
) -> None:
    record = account.record
    samples, inspected_ops = times.best()
    if not samples.count:
        return
    record.metrics["time"] = samples.median_s
    record.samples = list(samples.seconds)
    record.details.calls = times.plotted()
    record.timing = account.timing(
        usage,
        mean_s=samples.total_s / samples.count,
        fastest_s=samples.fastest_s,
        samples=samples.count,
        inspected_ops=inspected_ops,
        traced=traced,
    )
    record.causes["time"] = hotspots(account.profile.seconds.get("steady"), samples.median_s)


def settle_warmup(meter: Meter, account: Account, times: Times, usage: tuple[Usage, Usage]) -> None:
    record = account.record
    warmup = times.warmup(record.metrics["time"]) if "time" in record.metrics else None
    wall_s = usage[1].wall_s - usage[0].wall_s
    record.early = account.timing(usage, mean_s=wall_s, inspected_ops=warmup[2] if warmup else 0)
    # Throttling under load says nothing about a cold start.
    record.early = replace(record.early, disturbances=())
    if warmup is not None:
        record.metrics["warmup"], record.details.warmup_calls, _ = warmup
        early = account.profile.seconds.get("early", {})
        where = hotspots(early, warmup[0])
        if meter.errors.guard("finding the devices", meter.devices.in_use):
            # Compiling and the steady work were sampled too, and may be all that was on the host.
            own_s = on_host_s(early) - max(0.0, times.early_s() - warmup[0])
            record.loading_s = warmup[0] - min(max(own_s, 0.0), warmup[0])
        record.culprits["warmup"] = next(iter(where), "").partition(" in ")[2]
        record.causes["warmup"] = [
            *where,
            "Fix: do that work when the model is built or loaded, or warm it up before serving.",
        ]


def advise(meter: Meter, record: Record) -> None:
    """Notes on settings that cost time or memory. Call it when the test's body has ended."""
    work, timing = record.work, record.timing
    if work is None or timing is None:
        return
    cores, on_cpu = usable_cores(), work.devices == ("cpu",)
    if timing.threads > cores and on_cpu and timing.mean_s > _PARALLEL_S:
        headline = f"torch runs {timing.threads} threads where only {cores} can run at once"
        note(meter, record, "time", headline, f"Fix: torch.set_num_threads({cores}).")
    peak = record.metrics.get("peak_memory", 0)
    unused = work.grad_mode == "grad" and not meter.graphs.backward_calls
    if unused and record.recorded_graph and peak > _NOTABLE_GRAPH_BYTES:
        headline = f"gradients are recorded but backward never runs, and the peak is {size(peak)}"
        note(meter, record, "peak_memory", headline, "Fix: infer under torch.inference_mode().")
    if not on_cpu and "convolution" in work.operators:
        for line in meter.devices.advice(shapes_change=len(work.inputs) > 1):
            note(meter, record, "time", line)


class Advice:
    """Advice that waits for the test's end, by when it is known whether backward ran."""

    def __init__(self, meter: Meter, record: Record) -> None:
        self._meter, self._record = meter, record

    def finish(self) -> None:
        advise(self._meter, self._record)


def requires_grad(result: object) -> bool:
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, (list, tuple)):
        return any(isinstance(each, torch.Tensor) and each.requires_grad for each in result)
    return isinstance(result, torch.Tensor) and result.requires_grad
