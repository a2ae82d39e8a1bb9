"""The table of metrics. Every pytest run imports it, so it stays light."""

from __future__ import annotations

from typing import Literal, NamedTuple

Kind = Literal["seconds", "bytes", "share", "ratio", "count", "growth", "rate", "exponent"]

UNITS: dict[Kind, str] = {
    "seconds": "s",
    "bytes": "B",
    "share": "share",
    "ratio": "x",
    "count": "count",
    "growth": "B/step",
    "rate": "count/step",
    "exponent": "exponent",
}


class Tolerance(NamedTuple):
    """How far a value may rise above its reference."""

    relative: float = 0.0
    absolute: float = 0.0

    def limit(self, before: float) -> float:
        return before * (1 + self.relative) + self.absolute


class Metric(NamedTuple):
    name: str
    kind: Kind
    help: str
    #: Set for exact metrics, which are compared with a baseline from any comparable machine.
    tolerance: Tolerance | None = None

    @property
    def unit(self) -> str:
        return UNITS[self.kind]


_FIVE_PERCENT = Tolerance(relative=0.05)
_ANY_RISE = Tolerance()
_STEEPER = Tolerance(absolute=0.15)

METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (
        Metric("time", "seconds", "steady median of a call, step or epoch; all of a one-off"),
        Metric("read_time", "seconds", "the part of a load spent reading the checkpoint"),
        Metric("copy_time", "seconds", "the part of a load spent copying weights into the model"),
        Metric("device_time", "seconds", "the part of a steady call between its device events"),
        Metric("startup", "seconds", "what a process pays once: contexts, imports, workers"),
        Metric("warmup", "seconds", "what early calls cost above steady ones"),
        Metric("compile_time", "seconds", "time in torch.compile"),
        Metric("denormals", "share", "denormal share of weights, activations or optimizer state"),
        Metric("denormal_slowdown", "ratio", "time with denormals over time without"),
        Metric("ram_growth", "growth", "host bytes gained per step, loader workers included"),
        Metric("device_growth", "growth", "device bytes gained per step"),
        Metric("handle_growth", "rate", "hooks, descriptors, threads or processes gained per step"),
        Metric(
            "peak_memory", "bytes", "most tensor bytes alive at once on a device", _FIVE_PERCENT
        ),
        Metric("peak_ram", "bytes", "peak resident memory of the process and its workers"),
        Metric("data_wait", "share", "share of a loop spent waiting for batches"),
        Metric("ops", "count", "operator calls per call or step", _FIVE_PERCENT),
        Metric("flops", "count", "floating-point operations per call or step", _FIVE_PERCENT),
        Metric("allocated", "bytes", "tensor bytes allocated per call or step", _FIVE_PERCENT),
        Metric("syncs", "count", "reads of tensor values into Python per call or step", _ANY_RISE),
        Metric("graph_breaks", "count", "breaks in compiled code", _ANY_RISE),
        Metric("recompiles", "count", "compilations of a function after its first", _ANY_RISE),
        Metric("checkpoint_size", "bytes", "bytes of the checkpoint", _FIVE_PERCENT),
        Metric("failed_sizes", "count", "sweep sizes that fail"),
        Metric("memory_exponent", "exponent", "growth of peak memory with size", _STEEPER),
        Metric("flops_exponent", "exponent", "growth of FLOPs with size", _STEEPER),
    )
}

#: Metrics that only an inspected call can give.
INSPECTED = ("ops", "flops", "allocated", "peak_memory", "syncs")

#: Default tolerances of clocks, by their key in `tolerance=`: paired, and against a saved time.
TIME_TOLERANCES = {"time": Tolerance(relative=0.03), "saved_time": Tolerance(relative=0.5)}
