"""`time`, `warmup` and `data_wait`, with what the machine did meanwhile."""

from __future__ import annotations

import statistics
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import torch

from ..._model.evidence import Timing, Waiting
from ..._model.observation import NOTHING, Evidence
from ..._model.serving import p95
from ..clock import INSPECTION_S_PER_OP
from ..probe import Probe, Scope, Step
from ..system import debuggers, machine_load
from ..system.machine_load import Usage
from ..system.speed import Yardsticks
from .hotspots import hotspots, initializing_s, on_host_s
from .scrutiny import CROWDED
from .tail import SlowCalls
from .times import Steady, Times

#: The machine's readings up to this step cover the warm-up.
_WARM_STEP = 4
#: A later call on far smaller inputs, as after a prompt, says nothing of the first one's warm-up.
_COMPARABLE_SIZE = 0.5
_RAGGED_STEPS = 3
#: A step this many times as long as most of the latest ones is no cause of the median.
_RARE, _LATEST = 3, 15


class _Clocked(Probe):
    doing = "timing"

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._read, self._yardsticks = scope.tools.usage, Yardsticks()
        self._tracer: str | None = None
        #: Read at the steps, since a test may have restored it by its end.
        self._threads = torch.get_num_threads()

    def _timing(
        self, start: Usage, end: Usage, mean_s: float, inspected_ops: int, samples: int = 1
    ) -> Timing:
        """The circumstances of `mean_s` seconds that lay between two readings."""
        cpu_s, stalled_s, faults = machine_load.used(start, end)
        share = min(1.0, mean_s / max(end.wall_s - start.wall_s, 1e-9))
        tools = self.scope.tools
        return Timing(
            samples=samples,
            fastest_s=mean_s,
            mean_s=mean_s,
            cpu_s=cpu_s * share,
            # One call may have taken all the stall; many share it.
            stalled_s=stalled_s * share if samples > 1 else min(stalled_s, mean_s),
            page_faults=faults * share,
            threads=self._threads,
            yardstick_s=self._yardsticks.checksum_s,
            sorting_s=self._yardsticks.sorting_s(start.wall_s, end.wall_s),
            inspected=inspected_ops > 0,
            inspection_s=inspected_ops * INSPECTION_S_PER_OP,
            tracer=self._tracer,
            tracer_s=debuggers.could_explain(self._tracer, mean_s, cpu_s * share),
            disturbances=tools.errors.guard("asking NVML", tools.devices.disturbances) or (),
        )


class OnceTimer(_Clocked):
    """Adds up the stretches of work that runs once."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._net_s, self._inspected_ops = 0.0, 0
        self._usage: list[Usage] = []

    def begin(self, step: Step) -> None:
        if not self._usage:
            self._usage, self._tracer = [self._read()] * 2, debuggers.active()

    def step(self, step: Step) -> None:
        self._net_s += step.spent.net_s
        self._threads = torch.get_num_threads()
        self._inspected_ops += step.spent.inspected_ops
        if step.milestone:
            self._usage[1] = self._read()

    def finish(self) -> Evidence:
        (start, end), stacks = self._usage, self.scope.profile.seconds.get("step", {})
        return Evidence(
            {"time": self._net_s},
            timing=self._timing(start, end, self._net_s, self._inspected_ops),
            early=self._timing(start, end, end.wall_s - start.wall_s, 0),
            hotspots={"time": hotspots(stacks, self._net_s)},
            initializing_s=min(initializing_s(stacks), self._net_s),
        )


class StepTimer(_Clocked):
    """Tells the steady time of repeated steps from what the early ones cost above it."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        plan = scope.plan
        #: By group, the first step's first; and all steps of about the first one's size.
        self._groups: dict[str, Times] = {}
        self._any_group, self._first_size = Times(early_calls=1), 0
        self._device_s = Steady()
        self._latest: deque[float] = deque(maxlen=_LATEST)
        self._first = scope.tools.began if plan.trains else self._read()
        self._warm = self._last = self._first
        #: Readings by step, for a warm-up that outlasts `_warm`.
        self._later: dict[int, Usage] = {}
        #: When the round of timing that stands began, where there are rounds.
        self._round: Usage | None = None
        self._best: tuple[Steady, Usage | None, Usage] | None = None
        self._span_s, self._frozen = 0.0, False
        self._slow = SlowCalls() if scope.tools.settings.limits_any("p95") else None
        #: Whether each step's own wait for a processor is read, and the reading before this one.
        self.reads_stalls = self._slow is not None
        self._before: Usage | None = None

    def _times(self, group: str = "") -> Times:
        if group not in self._groups:
            self._groups[group] = Times(self.scope.plan.early, self.scope.plan.cold)
        return self._groups[group]

    @property
    def steady(self) -> Steady:
        return self._times().steady

    def begin_round(self) -> None:
        """A later round replaces the earlier one only if it turns out better."""
        if self._round is None:
            self._warm = self._round = self._read()
        else:
            self._best = self.steady, self._round, self._last
            self._times().steady, self._round = Steady(), self._read()

    def end_round(self, least_samples: int, badness: Callable[[Steady], tuple[float, ...]]) -> None:
        self._last, (best, self._best) = self._read(), (self._best, None)
        if (
            best
            and best[0].count
            and (self.steady.count < least_samples or badness(self.steady) > badness(best[0]))
        ):
            self._times().steady, self._round, self._last = best

    def freeze(self) -> None:
        """Later steps are made for other ends, and are not timed."""
        self._frozen = True

    def begin(self, step: Step) -> None:
        if self.reads_stalls:
            self._before = machine_load.usage()

    def _stalled_s(self, net_s: float) -> float:
        before, self._before = self._before, None
        if before is None:
            return 0.0
        cpu_s, stalled_s, _ = machine_load.used(before, machine_load.usage())
        # The readings lie a little outside the step, and a lone thread did not wait while it ran.
        return min(stalled_s, max(0.0, net_s - cpu_s) if torch.get_num_threads() == 1 else net_s)

    def step(self, step: Step) -> None:
        if self._frozen:
            return
        step.stalled_s = self._stalled_s(step.spent.net_s)
        plan, spent = self.scope.plan, step.spent
        times = self._times(step.group)
        self._take_untimed()
        number = times.count + 1 if step.group else step.number
        times.add(number, spent, whole=step.whole, work_s=step.work_s, stalled_s=step.stalled_s)
        if step.group:
            self._first_size = self._first_size or step.size
            if step.size >= _COMPARABLE_SIZE * self._first_size:
                self._any_group.add(step.number, spent)
        if step.number > 1 and not (spent.inspected_ops or spent.compile_s):
            self._span_s += spent.net_s * step.calls
        if step.steady and step.device_s is not None:
            self._device_s.add(step.number, step.device_s)
        self._latest.append(spent.net_s)
        if stacks := self.scope.profile.take_step():
            is_rare = not plan.profiled and spent.net_s > _RARE * statistics.median(self._latest)
            later = "rare" if is_rare else "steady"
            for part, holds in (("early", step.number <= plan.early), (later, step.steady)):
                if holds:
                    self.scope.profile.merge(part, stacks)
            if self._slow and step.steady:
                self._slow.add(spent.net_s - step.stalled_s, stacks)
        self._yardsticks.read()
        if step.whole:
            self._threads = torch.get_num_threads()
        if step.number == 1:
            self._tracer = debuggers.active()
        if step.milestone:
            self.end_pass()
            if step.number > _WARM_STEP:
                self._later[step.number] = self._read() if self._round else self._last

    def end_pass(self) -> None:
        if self._round is None:
            self._last = self._read()
            self._warm = self._last if self.scope.steps <= _WARM_STEP else self._warm

    def _take_untimed(self) -> None:
        while self.scope.untimed:
            seconds, steps = self.scope.untimed.pop()
            self._times().add_untimed(seconds, steps)
            self._span_s += seconds

    def finish(self) -> Evidence:
        self._take_untimed()
        times = max(self._groups.values(), key=lambda each: each.steady.count, default=None)
        if times is None or not (best := times.best())[0].count:
            return NOTHING
        (samples, inspected_ops), scope = best, self.scope
        start = self._round or (self._warm if self._last is not self._warm else self._first)
        timing = self._timing(
            start, self._last, samples.total_s / samples.count, inspected_ops, samples.count
        )
        span_s = scope.steps * timing.mean_s if scope.plan.steps == "loop" else self._span_s
        timing = replace(timing, fastest_s=samples.fastest_s, span_s=span_s)
        if scope.plan.steps == "calls" and scope.steps > 1:  # the repeats ran with tracers paused
            timing = replace(timing, tracer=None, tracer_s=0.0)
        warm = self._warmup()
        on_device = {"device_time": self._device_s.median_s} if self._device_s.count else {}
        stacks, grain_s = scope.profile.seconds, scope.profile.grain_s
        where = hotspots(stacks.get("steady"), samples.median_s, grain_s)
        if not where and timing.stalled_s > CROWDED * timing.mean_s:  # a sample makes a step long
            where = hotspots(stacks.get("rare"), samples.median_s, grain_s)
        slowest = {"p95": p95(samples.seconds)} if samples.count > 1 else {}
        tail = self._slow.evidence(samples) if self._slow else NOTHING
        return replace(
            warm,
            metrics={"time": samples.median_s, **slowest, **on_device, **warm.metrics},
            tail=tail.tail,
            timing=timing,
            samples=tuple(samples.seconds),
            calls=tuple(times.plotted()),
            hotspots={"time": where, **warm.hotspots, **tail.hotspots},
        )

    def _warmup(self) -> Evidence:
        """It is reckoned against steps like the first, or against any if that one is unique."""
        scope, times = self.scope, next(iter(self._groups.values()))
        if times.count == 1 and self._any_group.steady.count > _RAGGED_STEPS:
            times = self._any_group
        samples, _ = times.best()
        wanted = samples.count and "warmup" not in scope.plan.without
        seconds, last, ops = (times.warmup(samples.median_s) if wanted else None) or (None, 0, 0)
        warm = self._warm
        if last > _WARM_STEP:
            warm = next((read for step, read in self._later.items() if step >= last), self._last)
        early = self._timing(self._first, warm, warm.wall_s - self._first.wall_s, ops)
        # Throttling under load says nothing of a cold start.
        early = replace(early, disturbances=())
        if seconds is None:
            return Evidence(early=early)
        stacks, loading_s = scope.profile.seconds.get("early", {}), 0.0
        if scope.tools.devices.in_use():
            # Compiling and the steady work were sampled too, and may be all that was on the host.
            own_s = on_host_s(stacks) - max(0.0, times.early_s() - seconds)
            loading_s = seconds - min(max(own_s, 0.0), seconds)
        return Evidence(
            {"warmup": seconds},
            early=early,
            warmup_calls=last,
            loading_s=loading_s,
            hotspots={"warmup": hotspots(stacks, seconds)},
        )


class WaitProbe(Probe):
    """The time that a loop spends waiting for its batches."""

    doing = "timing the wait for batches"

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        #: Waiting, and all time, in the steady steps; and in the others, in case none is steady.
        self._totals = {True: [0.0, 0.0], False: [0.0, 0.0]}

    def step(self, step: Step) -> None:
        if step.whole and step.wait_s:
            totals = self._totals[step.steady]
            totals[0] += step.wait_s
            totals[1] += step.spent.net_s

    def finish(self) -> Evidence:
        scope = self.scope
        waited_s, of_s = self._totals[bool(self._totals[True][1])]
        if not of_s and not scope.restarts:
            return NOTHING
        return Evidence(
            {"data_wait": min(1.0, waited_s / of_s)} if of_s else {},
            hotspots={"data_wait": hotspots(scope.profile.seconds.get("wait"), waited_s)},
            waiting=Waiting(
                scope.steps, scope.workers_ram > 0, tuple(scope.restarts), scope.loaders.latest
            ),
        )
