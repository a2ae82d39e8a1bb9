"""What every kind of measurement reports: start-up, compilation, resident peak and environment."""

from __future__ import annotations

import contextlib

import torch

from .._model.evidence import Timing
from .._model.record import ONE_OFFS, Record
from .._model.results import finding
from .._model.units import plural, seconds
from .._probes.clock import INSPECTION_S_PER_OP, Lap, Mark, lap
from .._probes.environment import environment
from .._probes.system import debuggers, host, machine_load
from .._probes.timing.stacks import Profile
from .meter import Meter

_SHOWN = 3
_ISOLATE = "It is the whole process's, earlier tests included; isolate=True gives it a fresh one."


class Account:
    """Sums the stretches of time that belong to one measurement."""

    def __init__(self, meter: Meter, record: Record) -> None:
        self._meter, self.record = meter, record
        self.profile = Profile(record.name)
        self.peak_ram = 0
        self.yardstick = machine_load.Yardstick()
        self.tracer = debuggers.active()
        self._startup_s = self._compile_s = 0.0
        self._startups: list[tuple[float, str]] = []
        self._compiled: list[tuple[tuple[int, int], tuple[int, int]]] = []
        self._high_water = 0
        #: The time of the plain stretches after the first, or None before that one.
        self._repeated_s: float | None = None
        self._held = contextlib.ExitStack()

    def open(self, *, section: bool = True) -> None:
        """Take the machine, and begin sampling."""
        meter = self._meter
        if section:
            self._held.enter_context(meter.pacer.section(self.record.name))
        self._high_water = host.high_water()
        self.profile.peak_ram = max(self.profile.peak_ram, host.resident_set())
        meter.errors.guard("sampling stacks", meter.sampler.open, self.profile)
        self._held.callback(meter.sampler.close, self.profile)
        meter.holders.add(self._held)

    def read_peak(self, *, exact: bool = True) -> None:
        """The process's own record is `exact` if it was set since `open`."""
        high_water = host.high_water() if exact else 0
        record = high_water if high_water > self._high_water else 0
        self.peak_ram = max(self.peak_ram, self.profile.peak_ram, host.resident_set(), record)

    def close(self) -> None:
        self._meter.holders.discard(self._held)
        self._held.close()

    def add(self, start: Mark, end: Mark) -> Lap:
        spent = lap(start, end)
        if self._repeated_s is None:
            self._repeated_s = 0.0
        elif not (spent.inspected_ops or spent.compile_s):
            self._repeated_s += spent.net_s
        if spent.startup_s:
            self._startup_s += spent.startup_s
            self._startups += [
                (cost, what)
                for total, cost, what in self._meter.clock.startups
                if start.startup_s < total <= end.startup_s
            ]
        if spent.compile_s:
            self._compile_s += spent.compile_s
            self._compiled.append((start.compiled, end.compiled))
        return spent

    def timing(
        self,
        usage: tuple[machine_load.Usage, machine_load.Usage],
        *,
        mean_s: float,
        fastest_s: float | None = None,
        samples: int = 1,
        inspected_ops: int = 0,
        traced: bool = True,
    ) -> Timing:
        """The circumstances of `mean_s` seconds that lay within a stretch of `usage`."""
        cpu_s, stalled_s, faults = machine_load.used(*usage)
        share = min(1.0, mean_s / max(usage[1].wall_s - usage[0].wall_s, 1e-9))
        tracer = self.tracer if traced else None
        meter = self._meter
        return Timing(
            samples=samples,
            fastest_s=mean_s if fastest_s is None else fastest_s,
            mean_s=mean_s,
            cpu_s=cpu_s * share,
            # One call may have taken all the stall; many share it.
            stalled_s=stalled_s * share if samples > 1 else min(stalled_s, mean_s),
            page_faults=faults * share,
            threads=torch.get_num_threads(),
            span_s=self._repeated_s or 0.0,
            yardstick_s=self.yardstick.least_s,
            inspected=inspected_ops > 0,
            inspection_s=inspected_ops * INSPECTION_S_PER_OP,
            tracer=tracer,
            tracer_s=debuggers.could_explain(tracer, mean_s, cpu_s * share),
            disturbances=meter.errors.guard("asking NVML", meter.devices.disturbances) or (),
        )

    def describe(self) -> None:
        meter = self._meter
        accelerators = meter.errors.guard("describing the devices", meter.devices.describe)
        self.record.environment = environment(accelerators or {})

    def settle(self, workers_ram: int = 0) -> None:
        record, meter = self.record, self._meter
        self.describe()
        unreadable = meter.errors.guard("reading the devices", meter.devices.unreadable)
        if unreadable and record.kind not in ONE_OFFS:
            text = f"the allocator of {', '.join(unreadable)} keeps no statistics"
            note(meter, record, "device_growth", f"device_growth was not measured: {text}")
        if self.peak_ram:
            record.metrics["peak_ram"] = self.peak_ram + workers_ram
            record.causes["peak_ram"] = [_ISOLATE]
        if self._startup_s:
            record.metrics["startup"] = self._startup_s
            largest = sorted(self._startups, reverse=True)[:_SHOWN]
            causes = meter.errors.guard("explaining start-up", meter.devices.startup_causes) or []
            record.causes["startup"] = [f"{seconds(s)} {what}" for s, what in largest] + causes
        if self._compile_s:
            record.metrics["compile_time"] = self._compile_s
            self._settle_compilation()

    def _settle_compilation(self) -> None:
        record = self.record
        activity = self._meter.clock.compilations.between(self._compiled)
        if not activity.compiled:
            return
        record.metrics["graph_breaks"] = len(activity.breaks)
        record.causes["graph_breaks"] = [f"Break at {each}" for each in activity.breaks[:5]]
        record.metrics["recompiles"] = sum(each.times for each in activity.recompiled)
        record.recompiled = sorted(activity.recompiled, key=lambda each: -each.guard_failures)
        lines = [
            f"{each.function} was compiled again {plural(each.times, 'time')}"
            f"{', then left uncompiled' if each.hit_limit else ''}. The guard that failed: "
            f"{each.guard}"
            for each in record.recompiled[:_SHOWN]
        ]
        if lines:
            record.culprits["recompiles"] = record.recompiled[0].function
            lines.append("Fix: pass what changes as a tensor, mark it dynamic, or keep it outside.")
        record.causes["recompiles"] = record.causes["compile_time"] = lines


def note(meter: Meter, record: Record, metric: str, *lines: str) -> None:
    """Add a note once, unless the metric is switched off."""
    found = finding(metric, "note", *lines, value=record.metrics.get(metric))
    headline = lines[0]
    if not meter.settings.is_off(metric, record.name):
        record.findings[:] = [f for f in record.findings if not f.message.startswith(headline)]
        record.findings.append(found)
