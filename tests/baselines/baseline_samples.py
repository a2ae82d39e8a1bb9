"""Observations built by hand, for tests that need exact figures."""

from dataclasses import replace

from pytest_torchperf._model.evidence import Cost, Environment, Timing, Work
from pytest_torchperf._model.observation import Observation
from pytest_torchperf._model.settings import Settings, read_layer

MACHINE = Environment("2.13.0+cpu", "3.11.2", "Linux", "x86_64", "Zen", 8, ("mkl", "mkldnn"))


def settings(own=True, **arguments):
    return Settings((read_layer(arguments, "on the test", own=own),))


def counted(metrics=None, environment=None, **work):
    """A forward call. `modules` and `operators` map names to FLOPs."""
    for table in ("modules", "operators"):
        work[table] = {name: Cost(1, flops) for name, flops in work.get(table, {}).items()}
    if metrics is None:
        metrics = {"flops": sum(cost.flops for cost in work["modules"].values())}
    work = {"inputs": ("4x8",), "devices": ("cpu",), **work}
    machine = replace(MACHINE, **(environment or {}))
    return Observation(metrics, Work(**work), name="m", kind="forward", environment=machine)


def timed(time, base=None, kind="forward", **timing):
    base = base or counted({"ops": 10})
    calm = Timing(
        50, time * 0.95, time, time, 0.0, 0.0, threads=1, yardstick_s=1e-4, sorting_s=1e-5
    )
    metrics = {**base.metrics, "time": time}
    return replace(base, kind=kind, metrics=metrics, timing=replace(calm, **timing))
