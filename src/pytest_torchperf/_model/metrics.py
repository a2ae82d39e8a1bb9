"""The table of metrics. Every pytest run imports it, so it stays light."""

from __future__ import annotations

from typing import Literal, NamedTuple

#: "x" is a ratio. What grows is given per step.
Unit = Literal["s", "B", "share", "x", "count", "B/step", "count/step", "count/s", "exponent"]


class Tolerance(NamedTuple):
    """How far a value may rise above its reference."""

    relative: float = 0.0
    absolute: float = 0.0

    def limit(self, before: float) -> float:
        return before * (1 + self.relative) + self.absolute


class Metric(NamedTuple):
    name: str
    unit: Unit
    help: str
    #: The class under `_probes` that measures it, unless the recorder or a source does.
    probe: str | None = None
    #: Its entry in `_checks.judge.RULES`. "limit" judges it only if the user has set one.
    rule: str = "limit"
    #: Set for exact metrics, which are compared with a baseline from any comparable machine.
    tolerance: Tolerance | None = None
    #: Set for clocks that are compared with a git ref even where they are read only once.
    once_tolerance: Tolerance | None = None
    #: Only an inspected call can give it.
    inspected: bool = False
    #: It is of one call or step, as all that are inspected are, so a limit may say "/step".
    per_step: bool = False
    #: For an exponent, the metric whose growth it gives.
    of: str | None = None
    #: Work that never pays it lacks it, and is within any limit.
    optional: bool = False
    #: A sweep has the sum of its sizes' values, and not the highest.
    summed: bool = False
    #: Its rank among a table's columns. Without one, it gets a column only where it fails.
    column: float | None = None
    more_is_better: bool = False

    @property
    def argument(self) -> str:
        """What its limit is called."""
        return f"{'min' if self.more_is_better else 'max'}_{self.name}"


_FIVE_PERCENT = Tolerance(relative=0.05)
_ANY_RISE = Tolerance()
_STEEPER = Tolerance(absolute=0.15)
_STARTUP, _COMPILING = "timing.startup:StartupProbe", "timing.startup:CompileProbe"
_DENORMALS, _GROWTH = "denormals.probe:DenormalProbe", "growth.probe:GrowthProbe"

# `benchmarks/one_off_noise.py` measures what each `once_tolerance` costs and catches.
# fmt: off
METRICS: dict[str, Metric] = {metric.name: metric for metric in (
    Metric("time", "s", "steady median of a call, step or epoch; all of a one-off",
           rule="time", once_tolerance=Tolerance(0.25, 0.01), per_step=True, column=1),
    Metric("p95", "s", "95th percentile of the steady times", rule="p95", per_step=True),
    Metric("throughput", "count/s", "items a second, at the steady median",
           rule="throughput", column=5.5, more_is_better=True),
    Metric("speedup", "x", "the reference's time over the candidate's",
           rule="speedup", column=1.4, more_is_better=True),
    Metric("memory_ratio", "x", "the candidate's total_memory over the reference's", column=1.6),
    Metric("read_time", "s", "the part of a load spent reading the checkpoint", rule="time"),
    Metric("copy_time", "s", "the part of a load spent copying weights into the model",
           rule="time"),
    Metric("device_time", "s", "the part of a steady call between its device events",
           rule="time", per_step=True),
    Metric("startup", "s", "what a process pays once: contexts, imports, workers", _STARTUP,
           "early_time", once_tolerance=Tolerance(0.5, 0.05), optional=True, summed=True, column=9),
    Metric("warmup", "s", "what early calls cost above steady ones",
           rule="warmup", once_tolerance=Tolerance(0.25, 0.05), column=2),
    Metric("compile_time", "s", "time in torch.compile", _COMPILING,
           "early_time", once_tolerance=Tolerance(0.5, 0.05), optional=True, summed=True, column=8),
    Metric("denormals", "share", "denormal share of weights, activations or optimizer state",
           _DENORMALS, "denormals", column=6),
    Metric("denormal_slowdown", "x", "time with denormals over time without",
           rule="slowdown", optional=True),
    Metric("ram_growth", "B/step", "host bytes gained per step, loader workers included",
           _GROWTH, "growth", column=4),
    Metric("device_growth", "B/step", "device bytes gained per step", _GROWTH, "growth", column=7),
    Metric("handle_growth", "count/step",
           "hooks, descriptors, threads or processes gained per step", _GROWTH, "growth"),
    Metric("peak_memory", "B", "most tensor bytes alive at once on a device",
           rule="peak", tolerance=_FIVE_PERCENT, inspected=True, column=3),
    Metric("model_memory", "B", "bytes of the parameters and buffers in use",
           tolerance=_FIVE_PERCENT, inspected=True),
    Metric("total_memory", "B", "most bytes alive at once on a device, weights and state included",
           rule="peak", tolerance=_FIVE_PERCENT, inspected=True),
    Metric("peak_ram", "B", "peak resident memory of the process and its workers",
           "resident:ResidentProbe", "memory", column=12),
    Metric("data_wait", "share", "share of a loop spent waiting for batches",
           "timing.timers:WaitProbe", "data_wait", column=10),
    Metric("ops", "count", "operator calls per call or step",
           tolerance=_FIVE_PERCENT, inspected=True, column=11),
    Metric("flops", "count", "floating-point operations per call or step",
           tolerance=_FIVE_PERCENT, inspected=True, column=5),
    Metric("allocated", "B", "tensor bytes allocated per call or step",
           rule="memory", tolerance=_FIVE_PERCENT, inspected=True),
    Metric("syncs", "count", "reads of tensor values into Python per call or step",
           tolerance=_ANY_RISE, inspected=True),
    Metric("hidden_syncs", "count", "operators per call or step at which a GPU stalls the host",
           tolerance=_ANY_RISE, inspected=True),
    Metric("collectives", "count", "collective operations per call or step",
           tolerance=_ANY_RISE, inspected=True),
    Metric("collective_bytes", "B", "bytes that collectives reduce, gather or send",
           tolerance=_FIVE_PERCENT, inspected=True),
    Metric("python_calls", "count", "calls of Python and C functions per call or step",
           "python_calls.probe:CallProbe", "calls", Tolerance(0.25, 100), per_step=True),
    Metric("graph_breaks", "count", "breaks in compiled code", _COMPILING, tolerance=_ANY_RISE),
    Metric("recompiles", "count", "compilations of a function after its first",
           _COMPILING, "recompiles", _ANY_RISE, optional=True, summed=True),
    Metric("checkpoint_size", "B", "bytes of the checkpoint", tolerance=_FIVE_PERCENT),
    Metric("failed_sizes", "count", "sweep sizes that fail", rule="failed_sizes"),
    Metric("memory_exponent", "exponent", "growth of peak memory with size",
           rule="exponent", tolerance=_STEEPER, of="peak_memory"),
    Metric("flops_exponent", "exponent", "growth of FLOPs with size",
           rule="exponent", tolerance=_STEEPER, of="flops"),
)}
# fmt: on

INSPECTED = tuple(name for name, metric in METRICS.items() if metric.inspected)
GROWING = tuple(name for name, metric in METRICS.items() if metric.rule == "growth")
#: Default tolerances of clocks, by their key in `tolerance=`: paired, and against a saved time.
TIME_TOLERANCES = {"time": Tolerance(relative=0.03), "saved_time": Tolerance(relative=0.5)}


def badness(metric: str, value: float) -> float:
    """A sort key that is highest for the worst value."""
    return -value if metric in METRICS and METRICS[metric].more_is_better else value
