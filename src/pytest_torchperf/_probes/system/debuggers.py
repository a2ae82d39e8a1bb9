"""Coverage tools and debuggers, which slow the Python that they follow."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

#: Line coverage slows pure Python up to five times, and a profiler up to ten. Nothing bounds a
#: debugger, which can stand at a breakpoint.
_SHARES = {"coverage": 0.8, "a profiler": 0.9}
#: Coverage is left out: on `sys.monitoring` it hears of each line once, at almost no cost.
_MONITORS = {0: "a debugger", 2: "a profiler"}


def _monitors() -> list[int]:
    monitoring: Any = getattr(sys, "monitoring", None)
    names = {tool: monitoring.get_tool(tool) for tool in _MONITORS} if monitoring else {}
    return [tool for tool, name in names.items() if name and not name.startswith("coverage")]


def active() -> str | None:
    tracer = sys.gettrace()
    if tracer is not None:
        owner = type(getattr(tracer, "__self__", tracer)).__module__
        return "coverage" if owner.startswith("coverage") else "a debugger"
    if sys.getprofile() is not None:
        return "a profiler"
    return next((_MONITORS[tool] for tool in _monitors()), None)


def could_explain(tracer: str | None, wall_s: float, cpu_s: float) -> float:
    if tracer is None:
        return 0.0
    return _SHARES[tracer] * min(cpu_s, wall_s) if tracer in _SHARES else wall_s


def run_untraced(work: Callable[[], None]) -> None:
    """Tracers keep a stack of calls, so they stop and resume within this one frame."""
    __tracebackhide__ = True
    monitoring: Any = getattr(sys, "monitoring", None)
    events = {tool: monitoring.get_events(tool) for tool in _monitors()}
    tracer, profiler = sys.gettrace(), sys.getprofile()
    # cProfile's hook cannot be set again from Python.
    pauses_profiler = callable(profiler)
    if tracer is not None:
        sys.settrace(None)
    if pauses_profiler:
        sys.setprofile(None)
    for tool in events:
        monitoring.set_events(tool, 0)
    try:
        work()
    finally:
        for tool, wanted in events.items():
            monitoring.set_events(tool, wanted)
        if pauses_profiler:
            sys.setprofile(profiler)
        if tracer is not None:
            sys.settrace(tracer)
