"""Runs torch's profiler over a few steps of each measurement.

The profiler leaves a thread behind, and on a GPU slows later launches. So this is only for a
process whose figures nobody reads.
"""

from __future__ import annotations

import contextlib
import gc
import json
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import quote

from torch import nn, profiler

from .._model.observation import NOTHING, Evidence
from .._model.plan import Steps
from .._model.traces import LONGEST_S, Trace, operator_times
from . import models
from .clock import Clock
from .probe import Probe, Scope, Step
from .torch_private import modes

#: So many steps make a trace. Work that keeps compiling is not waited for past the last.
_STEPS, _LAST_STEP = 5, 20


def _label(text: str) -> str:
    """The profiler drops a name that has unusual characters."""
    return quote(text, safe=" []#", errors="backslashreplace")


def _opened(label: str) -> contextlib.ExitStack:
    stack = contextlib.ExitStack()
    stack.enter_context(profiler.record_function(label))
    return stack


def _end_open_ranges() -> None:
    """One that ends under a later profiler, as an optimizer's would, writes to freed memory."""
    for each in gc.get_referrers(profiler.record_function):
        if type(each) is profiler.record_function and each.record is not None:
            each.__exit__(None, None, None)  # a second time does nothing


class Tracer:
    """One test's profiler. There can only be one, so measurements that overlap share a trace."""

    def __init__(self, folder: Path, untraced: Collection[str]) -> None:
        self._folder, self._untraced = folder, untraced
        self._profile: profiler.profile | None = None
        self._held = contextlib.ExitStack()
        self.holders: list[TraceProbe] = []
        #: Each measurement's steps in the trace under way: a label, and the calls it stands for.
        self._labels: dict[Scope, dict[str, int]] = {}
        self._traces: dict[Scope, Trace] = {}
        self._modules: dict[int, nn.Module] = {}
        self._paths: dict[int, str] = {}
        self._ranges: list[contextlib.ExitStack] = []

    def probe(self, scope: Scope) -> Probe | None:
        # Steps that are not timed only hold those of other measurements.
        untraced = scope.name in self._untraced or "time" in scope.plan.without
        return None if untraced else TraceProbe(scope, self)

    def hold(self, probe: TraceProbe) -> bool:
        if self._profile is None:
            if modes.is_profiling():  # the test's own
                return False
            tools = probe.scope.tools
            # By default it follows every kind of device, and would start their drivers.
            kinds = None if tools.devices.running() else [profiler.ProfilerActivity.CPU]
            self._profile = profiler.profile(activities=kinds, record_shapes=True)
            self._held.enter_context(self._profile)
            self._held.enter_context(tools.calls.followed_by(self))
        self.holders.append(probe)
        return True

    def release(self, probe: TraceProbe, labels: dict[str, int]) -> None:
        self.holders.remove(probe)
        if labels:
            self._labels[probe.scope] = labels
        if self.holders or self._profile is None:
            return
        while self._ranges:
            self.leave()
        _end_open_ranges()
        self._held.close()
        profile, self._profile, traced, self._labels = self._profile, None, self._labels, {}
        # The first step shows which models there are, so later ones can go by dotted paths.
        self._paths |= models.paths(self._modules.values(), probe.scope.tools.models.alive())
        self._modules.clear()
        if traced:
            file = Path(tempfile.mkdtemp(dir=self._folder), "trace.json")
            profile.export_chrome_trace(str(file))
            events = json.loads(file.read_bytes(), strict=False)["traceEvents"]
            for scope, own in traced.items():
                calls = 1 if scope.plan.steps == "stretches" else sum(own.values())
                self._traces[scope] = Trace(str(file), calls, operator_times(events, own, calls))

    def enter(self, module: nn.Module, *_: Any) -> None:
        self._modules[id(module)] = module
        self._ranges.append(_opened(_label(self._paths.get(id(module), type(module).__name__))))

    def leave(self, *_: Any) -> None:
        if self._ranges:
            self._ranges.pop().close()

    def traces(self) -> dict[str, Trace]:
        """By measurement. Their paths are still those of this tracer's folder."""
        for probe in list(self.holders):
            probe.close()
        return {scope.name: trace for scope, trace in self._traces.items()}


class TraceProbe(Probe):
    """Traces the first step, in case it is the only one, and then the first steady ones."""

    doing = "tracing"

    def __init__(self, scope: Scope, tracer: Tracer) -> None:
        super().__init__(scope)
        self._tracer, self._labels = tracer, dict[str, int]()
        self._range: contextlib.ExitStack | None = None
        self._steps, self._began_s, self._done = 0, 0.0, False

    @property
    def is_done(self) -> bool:
        return self._done

    def begin(self, step: Step) -> None:
        for other in list(self._tracer.holders):
            if other is not self:
                other._give_way(("stretches",))
        self._steps += 1
        if self._steps > _LAST_STEP and self.scope.plan.steps != "stretches":
            self.close()
            self._done = True
        if self._done or (self._steps > 1 and step.number <= self.scope.plan.cold):
            return
        if self not in self._tracer.holders:
            self._began_s, self._done = Clock.now(), not self._tracer.hold(self)
        if not self._done:
            self._label = _label(f"{self.scope.name} {step.number}")
            self._range = _opened(self._label)

    def _is_late(self) -> bool:
        return Clock.now() - self._began_s > LONGEST_S

    def _give_way(self, scattered: tuple[Steps, ...]) -> None:
        """Any amount of other work may come before its next step."""
        if self._range is None and (self.scope.plan.steps in scattered or self._is_late()):
            self.close()

    def step(self, step: Step) -> None:
        if self._range is None:
            return
        self._end_range()
        self._labels[self._label] = step.calls
        if self.scope.plan.steps == "stretches":
            if self._is_late():
                self.close()
        elif self._steps == 1 or step.spent.compile_s:
            self._release()
        elif sum(self._labels.values()) >= _STEPS or self._is_late():
            self.close()
            for other in list(self._tracer.holders):
                other._give_way(("found calls",))

    def abort(self) -> None:
        self._end_range()
        if self in self._tracer.holders and not self._labels:  # it may have been discarded
            self._release()

    def _end_range(self) -> None:
        if self._range is not None:
            self._range.close()
            self._range = None

    def _release(self) -> None:
        labels, self._labels = self._labels, {}
        self._tracer.release(self, labels)

    def close(self) -> None:
        if self in self._tracer.holders:
            self._end_range()
            self._done = True
            self._release()

    def end_pass(self) -> None:
        self.close()

    def finish(self) -> Evidence:
        if self.scope.ended:
            self.close()
        return NOTHING
