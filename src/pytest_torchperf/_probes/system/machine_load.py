"""What the machine did to a timing: waits for a processor, and page faults."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..clock import Clock
from . import capacity, procfs, unpatched
from .unpatched import system

_TASKS = "/proc/self/task"
#: The machine's processor time is counted in ticks of up to this length.
_TICK_S = 0.016
_resource = None if unpatched.WINDOWS else unpatched.own_copy("resource")
#: The plugin's own threads, whose waits delay no measurement.
own_threads: set[str] = set()


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    #: Run-queue wait of all threads, where the kernel reports it.
    stalled_s: float | None
    page_faults: int
    #: In place of `stalled_s`: the processor time of everything on the machine.
    machine_s: float | None = None
    #: How often any thread has left a processor, where that is known.
    switches: int | None = None


def _stalled_s() -> float | None:
    tasks = set(procfs.names(_TASKS) or ()) - own_threads
    return sum(procfs.queued_s(f"{_TASKS}/{task}") for task in tasks) or None


def _machine_s() -> float | None:
    """None in a sandbox that reports no use at all."""
    if (text := procfs.read("/proc/stat")) is not None:
        ticks = [int(word) for word in text.partition("\n")[0].split()[1:9]]
        # The fourth and the fifth are idle time, and time spent waiting for a disk.
        return float(sum(ticks[:3] + ticks[5:]) / system.sysconf("SC_CLK_TCK")) or None
    try:
        times = unpatched.psutil().cpu_times()
    except OSError:
        return None
    return float(sum(times) - times.idle)


def _faults_and_switches() -> tuple[int, int | None]:
    if _resource is not None:
        own = _resource.getrusage(_resource.RUSAGE_SELF)
        return own.ru_minflt, own.ru_nvcsw + own.ru_nivcsw or None
    process = unpatched.psutil().Process(system.getpid())
    if hasattr(process, "page_faults"):  # from psutil 8
        return int(sum(process.page_faults())), None
    return int(getattr(process.memory_info(), "num_page_faults", 0)), None


def usage(earlier: Usage | None = None) -> Usage:
    """If no thread has left its processor since an `earlier` reading, none has waited for one."""
    wall_s, cpu_s, (faults, switches) = Clock.now(), Clock.processor(), _faults_and_switches()
    undisturbed = earlier is not None and switches is not None and earlier.switches == switches
    stalled_s = earlier.stalled_s if earlier and undisturbed else _stalled_s()
    machine_s = _machine_s() if stalled_s is None else None
    return Usage(wall_s, cpu_s, stalled_s, faults, machine_s, switches)


def used(start: Usage, end: Usage) -> tuple[float, float, int]:
    """Processor seconds, stalled seconds and page faults between two readings."""
    wall_s, cpu_s = end.wall_s - start.wall_s, end.cpu_s - start.cpu_s
    if end.stalled_s is not None:
        # The kernel's figure is missing at the start only if nothing had waited yet.
        stalled_s = min(end.stalled_s - (start.stalled_s or 0.0), wall_s)
    else:
        stalled_s = wall_s - cpu_s
        if start.machine_s is not None and end.machine_s is not None:
            # The rest was sleep or I/O: a thread waits for a processor only while all are taken.
            others_s = end.machine_s - start.machine_s - cpu_s
            stalled_s = min(stalled_s, max(others_s, 0.0) / usable_cores() + _TICK_S)
    return cpu_s, max(stalled_s, 0.0), end.page_faults - start.page_faults


def usable_cores() -> int:
    """What the machine, the affinity mask and the control groups' quotas allow."""
    affinity = getattr(system, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else system.cpu_count() or 1
    return math.ceil(min(cores, capacity.quota()))
