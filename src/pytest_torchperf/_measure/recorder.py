"""The one step loop. A source says when steps begin and end; the probes say what they saw."""

from __future__ import annotations

import contextlib
import functools
import pkgutil
from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import Any, TypeVar

from .. import _probes
from .._model.metrics import METRICS
from .._model.observation import NOTHING, Evidence, Observation
from .._model.plan import Plan
from .._probes.clock import Lap, Mark, lap
from .._probes.environment import environment
from .._probes.instruments import Instruments
from .._probes.mistakes.probe import HabitProbe
from .._probes.operators.arguments import signature, values_in
from .._probes.operators.probe import CountProbe
from .._probes.probe import Probe, Scope, Step
from .._probes.timing.scrutiny import Scrutiny
from .._probes.timing.stacks import Profile
from .._probes.timing.timers import OnceTimer, StepTimer
from . import plans

_P = TypeVar("_P", bound=Probe)
#: Timing a step costs some 0.2 ms and a wait for the devices. So where the plan allows it, about
#: one step is timed in each such stretch, at uneven gaps, and the steps between are only counted.
_STRETCH_S = 0.08
#: A model of many layers is built in many stretches, each too short to move a costly reading.
_BRIEF_S = 0.002
_EVENTS = ("begin_pass", "begin", "step", "end_pass", "finish", "abort")


@functools.cache
def _probes_for(without: frozenset[str]) -> list[Callable[[Scope], Probe]]:
    names = (row.probe for name, row in METRICS.items() if row.probe and name not in without)
    return [pkgutil.resolve_name(f"{_probes.__name__}.{name}") for name in dict.fromkeys(names)]


@functools.cache
def _events_of(kind: type) -> list[str]:
    return [event for event in _EVENTS if getattr(kind, event) is not getattr(Probe, event)]


class Recorder:
    """Call its methods inside `with tools.clock`, so that the probes' time is nobody's."""

    def __init__(self, tools: Instruments, plan: Plan, name: str) -> None:
        plan = tools.pacer.adjust(plans.dry(plan) if tools.settings.dry_run else plan)
        self._tools, self.scope = tools, Scope(tools, plan, name, Profile(name))
        if plan.steps == "loop":
            self.scope.profile.status = lambda: f"at step {self.scope.steps + 1}"
        self._counts = CountProbe(self.scope)
        timer = OnceTimer if plan.steps == "stretches" else StepTimer
        timed = () if tools.settings.dry_run else (timer, Scrutiny, HabitProbe)
        last = () if tools.settings.dry_run else tools.pacer.probes
        made = (
            tools.errors.guard("starting a probe", each, self.scope)
            for each in (*timed, *_probes_for(plan.without), *last)
        )
        self._keep([self._counts, *filter(None, made)])
        self._supplied: list[Evidence] = []
        self._seen: Observation | None = None
        #: What the probes last found, and after how many steps.
        self._provisional: tuple[int, list[Evidence]] | None = None
        #: The step under way, or else the last one.
        self.step = Step(0)
        self.is_open = self.in_step = False
        self.passes = 0
        self.started = tools.clock.mark()
        #: The wait for a pass's first batch, which includes setting up and is no part of the step.
        self._lead_s = 0.0
        #: How many steps from here are not timed, and how many have not been.
        self._gap = self._untimed = 0
        self._gaps: Random | None = None

    def _keep(self, probes: list[Probe]) -> None:
        self._probes = probes
        #: By event, the probes that listen for it.
        self._listeners: dict[str, list[tuple[Probe, Any]]] = {event: [] for event in _EVENTS}
        for each in probes:
            for event in _events_of(type(each)):  # type: ignore[arg-type]
                self._listeners[event].append((each, getattr(each, event)))
        self._listeners["untimed"] = [
            each for each in self._listeners["step"] if each[0].every_step
        ]

    def _tell(self, event: str, *args: Any) -> list[Any]:
        """A probe that raises costs its own metrics, and never the user's test."""
        answers = []
        for probe, listener in self._listeners[event]:
            try:
                answers.append(listener(*args))
            except Exception as error:
                self._tools.errors.note(probe.doing, error)
                self._keep([each for each in self._probes if each is not probe])
                if probe is self._counts:
                    self.scope.plan = replace(self.scope.plan, inspections=0)
                    self._abort()
        return answers

    def _abort(self) -> None:
        if self._counts.tally is not None:
            self._tools.errors.guard(self._counts.doing, self._counts.abort)
        for probe, abort in self._listeners["abort"]:
            if probe is not self._counts:
                self._tools.errors.guard(probe.doing, abort)

    def probe(self, kind: type[_P]) -> _P | None:
        return next((each for each in self._probes if isinstance(each, kind)), None)

    @property
    def is_inspecting(self) -> bool:
        """Whether this step or a later one may be inspected."""
        return not all(each.is_done for each in self._probes)

    def open(self, *, new_pass: bool = True) -> None:
        """Take the machine, and begin sampling."""
        tools, scope = self._tools, self.scope
        if not self.is_open:
            tools.errors.guard("counting a one-off", tools.before_open, scope)
            held = tools.held[self] = contextlib.ExitStack()
            if scope.plan.exclusive:
                held.enter_context(tools.pacer.section(scope.name))
            tools.errors.guard("sampling stacks", tools.sampler.open, scope.profile)
            held.callback(tools.sampler.close, scope.profile)
        self.is_open, self._gap = True, 0
        self._counts.schedule.new_pass()
        if new_pass:
            self.begin_pass()

    def begin_pass(self) -> None:
        self.passes += 1
        self._tell("begin_pass")

    def begin(self, start: Mark | None = None, **known: Any) -> None:
        """A step begins. `start` is when it did, if that was earlier; then it is not inspected."""
        scope, last, self.in_step = self.scope, self.step, True
        if self._gap:
            self._gap -= 1
            if last.timed:
                self.step = Step(0, timed=False)
            self.step.number = scope.steps + 1
            return
        self._book_untimed()
        if scope.plan.paced and start is None:
            self._tools.pacer.turn(scope.name, last.spent.net_s if last.steady else None)
        self.step, self._lead_s, scope.profile.part = Step(scope.steps + 1, **known), 0.0, "step"
        if start is None:
            self._tell("begin", self.step)
        self.started = start or (
            self._tools.clock.mark() if scope.plan.steps == "loop" else self._tools.mark()
        )

    @property
    def will_time(self) -> bool:
        return not self._gap

    def so_far(self) -> float:
        return lap(self.started, self._tools.mark()).net_s

    def fetching(self) -> None:
        self.scope.profile.part = "fetch" if self.scope.steps else None

    def fetched(self, batch: object, spent: Lap, *, first: bool) -> None:
        self.scope.profile.part, step = "step", self.step
        if first:
            self._lead_s += spent.net_s
        else:
            step.wait_s += spent.net_s
        step.batch = self._tools.errors.guard("reading shapes", values_in, batch) or step.batch
        step.size = step.batch or step.size
        self.given(batch)

    def given(self, *inputs: object) -> None:
        if self._counts.tally is not None and not self.step.inputs:
            self.step.inputs = self._tools.errors.guard("reading shapes", signature, *inputs) or ""

    def include(self, start: Mark, end: Mark) -> Lap:
        """What started up or was compiled in this stretch belongs to this measurement."""
        spent = lap(start, end)
        if spent.startup_s or spent.compile_s:
            self.scope.spans.append((start, end))
        return spent

    def interrupt(self, *, foreign: bool) -> None:
        """The step holds other work. `foreign` work would also spoil its counts."""
        self.step.whole, self._gap, self._tools.sampler.relaxed = False, 0, False
        if foreign:
            self._abort()

    def end(
        self,
        end: Mark | None = None,
        *,
        start: Mark | None = None,
        work_began: Mark | None = None,
        net_s: float | None = None,
    ) -> Step:
        """The step ends now, or did at `end`. `start` and `net_s` correct the recorder's own."""
        step, scope = self.step, self.scope
        if not self.in_step:
            return step
        self.in_step, scope.steps = False, step.number
        if not step.timed:
            self._untimed += 1
            self._tell("untimed", step)
            return step
        plan, number, end = scope.plan, step.number, end or self._tools.mark()
        spent, self.started = self.include(start or self.started, end), end
        if self._lead_s or net_s is not None:
            spent = Lap(
                max(0.0, spent.net_s - self._lead_s if net_s is None else net_s), *spent[1:]
            )
        step.spent = spent
        step.work_s = lap(work_began, end).net_s if work_began else None
        # Compiling has after-effects that its own log does not cover.
        step.steady = (
            step.whole and number > plan.cold and not (spent.inspected_ops or spent.compile_s)
        )
        if plan.steps == "stretches":
            step.milestone = number == 1 or spent.net_s > _BRIEF_S
        else:  # 1, 2, 4, 16, 64 and so on
            step.milestone = number & (number - 1) == 0 and (
                number < 8 or number.bit_length() % 2 == 1
            )
        self._tell("step", step)
        step.values = None
        if plan.steps == "found calls" and number >= plan.dense:
            self._gap = plan.longest_gap  # a fixed one, since a late call may yet be inspected
        elif step.steady and number >= plan.dense and not self.is_inspecting:
            self._gaps = self._gaps or Random(0)
            usual = min(plan.longest_gap, _STRETCH_S / max(spent.net_s, 1e-6))
            self._gap = int(usual * self._gaps.uniform(0.5, 1.5))
            self._tools.sampler.relaxed = True
        return step

    def advance(self, work_began: Mark | None = None) -> None:
        """In a loop, one step's end is the next one's beginning."""
        if not self.in_step:
            return
        if self._counts.tally is None:
            self._advance(work_began)
        else:
            with self._tools.inspector.between_steps():
                self._advance(work_began)

    def _advance(self, work_began: Mark | None) -> None:
        self.end(work_began=work_began)
        self.begin()

    def cancel(self) -> None:
        """The step under way is not counted."""
        if self.in_step and self.step.timed and self.scope.plan.steps != "loop":
            self.include(self.started, self._tools.mark())
        self.in_step = False
        self._abort()

    def _book_untimed(self) -> None:
        if self._untimed and self.scope.plan.steps == "loop":
            spent = self.include(self.started, self._tools.mark())
            self.scope.untimed.append((spent.net_s, self._untimed))
        self._untimed = 0

    def end_pass(self) -> None:
        """A pass has ended, and what it used may be about to go."""
        self._tell("end_pass")

    def close(self, *, end_pass: bool = True, cut_short: bool = False) -> None:
        """A step that is `cut_short` still counts towards the loop's length."""
        if cut_short and self.in_step:
            self.interrupt(foreign=self.scope.steps > 0)
            self.end()
        self.cancel()
        if not self.is_open:
            return
        self.is_open = self.step.steady = False
        self._tools.sampler.relaxed &= self.scope.plan.steps != "loop"
        if end_pass:
            self._book_untimed()
            self.end_pass()
        self._untimed = 0
        self._tools.held.pop(self, contextlib.ExitStack()).close()

    def leave_out(self, metric: str) -> None:
        if metric not in (plan := self.scope.plan).without:
            self.scope.plan = replace(plan, without=plan.without | {metric})

    def supply(self, found: Evidence) -> None:
        """Add what the source itself knows."""
        self._supplied.append(found)
        self._seen = self._seen and self._seen.plus(found)

    def observe(self) -> Observation:
        """What has been seen so far."""
        if self._seen is not None:
            return self._seen
        scope, tools = self.scope, self._tools
        names = tools.errors.guard("describing the devices", tools.devices.describe) or {}
        devices = tools.errors.guard("describing the devices", tools.devices.evidence)
        seen = Observation(
            name=scope.name,
            kind=scope.plan.kind,
            environment=environment(names, tools.settings.dry_run),
        )
        if self._provisional is None or self._provisional[0] != scope.steps or scope.ended:
            begun = scope.steps or scope.plan.steps == "loop"
            self._provisional = scope.steps, self._tell("finish") if begun else []
        seen = seen.plus(devices or NOTHING, *self._provisional[1], *self._supplied)
        if scope.items and (time_s := seen.metrics.get("time")):
            return seen.plus(Evidence({"throughput": scope.items / time_s}))
        return seen

    def finish(self) -> Observation:
        """No more steps come. From here on only `supply` adds to what was seen."""
        if self._seen is None:
            self.close(end_pass=False)
            self.scope.ended = True
            self._seen = self.observe()
            # These lead to the user's objects.
            self.scope.roots, self.scope.profile.status = [], None
            self._keep([])
        return self._seen
