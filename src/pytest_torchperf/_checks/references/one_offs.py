"""What is special about comparing the counts of work that runs once."""

from __future__ import annotations

from ..._model.metrics import METRICS, Tolerance
from ..._model.observation import ONE_OFFS
from ..._model.settings import Settings

#: Limits that counting would bend.
_CLOCKS = (
    *(name for name, row in METRICS.items() if row.unit == "s" and name != "startup"),
    *("data_wait", "throughput"),
)
#: `benchmarks/one_off_order.py` shows how much of each the order of tests takes up.
_TOLERANCES = {
    "python_calls": Tolerance(1.0, 20_000),
    "ops": Tolerance(0.1, 5),
    "flops": Tolerance(0.05, 100_000),
    **dict.fromkeys(("syncs", "hidden_syncs"), Tolerance(absolute=2)),
    **dict.fromkeys(("allocated", "peak_memory", "total_memory"), Tolerance(0.05, 2**16)),
}
#: torch.save repeats the file's name for each tensor, and writes what else it is given.
_SAVED = Tolerance(0.05, 2**10)


def default_for(metric: str, kind: str) -> Tolerance | None:
    """The tolerance of a count in this kind of measurement, where it is not the usual one."""
    if metric == "checkpoint_size" and kind in ("save", "phase"):
        return _SAVED
    return _TOLERANCES.get(metric) if kind in ONE_OFFS else None


def has_time_limit(name: str, settings: Settings) -> bool:
    return any(settings.limit(metric, name) for metric in _CLOCKS)
