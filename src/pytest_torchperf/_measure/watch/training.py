"""A watched test's training loops: one for each optimizer, from one of its steps to the next."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from torch import nn
from torch.optim import Optimizer

from ..._checks.growth.rules import MIN_STEPS
from ..._probes import models
from ..._probes.clock import Mark
from ..._probes.operators.arguments import values_in
from ..._probes.operators.storages import storage_of
from ..._probes.timing.stacks import Profile
from .. import plans
from ..recorder import Recorder
from ..recording import Recording
from .passes import Pass

_MOST_LOOPS = 8
#: One such pass may be the first of a loop that validates only every few epochs.
_LONE_PASSES = 2


def _first_storage(optimizer: Optimizer) -> object:
    """Stands for the weights: a weak reference to a tensor would stop `swap_tensors`."""
    weights = (weight for group in optimizer.param_groups for weight in group["params"])
    return next(map(storage_of, weights), None)


class Training:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._tools = tools = recording.tools
        #: The loop of the optimizer that stepped last.
        self.loop: Recorder | None = None
        #: None for an optimizer whose steps are part of another's, as a GAN's second one.
        self._loops: weakref.WeakKeyDictionary[Optimizer, Recorder | None] = (
            weakref.WeakKeyDictionary()
        )
        self._count = 0
        self._succession = tools.succession
        self._latest: Callable[[], Optimizer | None] = lambda: None
        self._latest_loop: Recorder | None = None
        self._leading: Pass | None = None
        self._called, self._calls_seen = models.Models(), False
        # A loop is known only when its first step ends, so where one may have begun is kept.
        self._start: Mark | None = None
        self._calls = self._most_calls = 0
        self._by_weights: dict[int, tuple[weakref.ref[object], Recorder]] = {}
        self._lead_in = Profile("train")
        self._sampling = False
        #: Steps since a pass last began to feed the loop, and whether another pass has come since.
        self._pass_steps, self._validated = 0, False
        #: The passes so far, while each has been one step with another pass after it.
        self._lone_passes: int | None = 0

    def interrupt(self, *, foreign: bool) -> None:
        if self.loop is not None:
            self.loop.interrupt(foreign=foreign)

    def on_pass(self, *, trains: bool) -> None:
        self.interrupt(foreign=not trains)
        if not trains:
            self._validated = True
            return
        if self._lone_passes is not None and self._pass_steps:
            lone = self._pass_steps == 1 and (self._validated or self._begins_with_pass)
            self._lone_passes = self._lone_passes + 1 if lone else None
        self._pass_steps, self._validated = 0, False
        if self._begins_with_pass and self.loop is not None and self.loop.in_step:
            self.loop.cancel()
            self.loop.begin()

    @property
    def _begins_with_pass(self) -> bool:
        """From one update to the next, every step would hold a validation and none be counted."""
        return (self._lone_passes or 0) >= _LONE_PASSES

    def step_may_start(self, now: Mark) -> None:
        self._start = now
        self._lead_in.seconds = {}
        if not self._sampling and self.loop is None:
            self._sampling = True
            self._tools.sampler.open(self._lead_in, quiet=True)

    @property
    def goes_on(self) -> bool:
        """Whether the calls since the last update could still be part of a step."""
        return self.loop is not None and self._calls <= 2 * self._most_calls + 2

    def on_forward(self, module: nn.Module, inputs: object) -> None:
        self._called.add(module)
        self._calls_seen = True
        self._calls += 1
        self.step_may_start(self._tools.clock.mark())
        if self.loop is not None and self._calls == 1:
            self.loop.step.size = values_in(inputs)

    def _begin(self, passes: list[Pass]) -> Recorder:
        tools = self._tools
        self._count += 1
        self._pass_steps, self._validated, self._lone_passes = 0, False, 0
        loop = self._recording.record(plans.training(tools.settings))
        loop.open()
        loop.begin(self._start or tools.clock.mark())
        if self._start is None:
            loop.interrupt(foreign=False)
        loop.scope.profile.seconds["step"] = self._lead_in.seconds.pop("all", {})
        for each in passes[:1]:
            if each.first_batch is not None:
                loop.include(each.began, each.first_batch)
        return loop

    def _switch(self, optimizer: Optimizer, passes: list[Pass]) -> Recorder | None:
        earlier = self.loop
        weights = None if optimizer in self._loops else _first_storage(optimizer)
        known = self._by_weights.get(id(weights))
        if known and weights is not None and known[0]() is weights and known[1] is earlier:
            self._loops[optimizer] = earlier  # an optimizer built anew for the same model
        if optimizer not in self._loops:
            if not any(each.source.passes <= 1 for each in passes):  # else its loader has told
                self._tools.errors.guard(
                    "reading memory between loops", self._succession.begin_loop
                )
            if self._count >= _MOST_LOOPS:
                self._loops[optimizer] = None
                return None
            if earlier is not None:
                earlier.close()
            self.loop = self._loops[optimizer] = self._begin(passes)
            self._leading = next(iter(passes), None)
            if weights is not None:
                self._by_weights[id(weights)] = (weakref.ref(weights), self.loop)
            return self.loop
        loop = self._loops[optimizer]
        if loop is not None and earlier is not None and loop is not earlier:
            resumed = earlier.scope.steps >= MIN_STEPS
            if resumed:
                earlier.close()
            else:
                self._count -= 1
                self._recording.discard(earlier)
                for other in [key for key, each in self._loops.items() if each is earlier]:
                    self._loops[other] = None
            self.loop = loop
            loop.open(new_pass=resumed)
            loop.begin(self._tools.clock.mark())
            loop.interrupt(foreign=False)
        return loop

    def step(self, optimizer: Optimizer, passes: list[Pass]) -> bool:
        """Returns whether it ended a step. `passes` have fed an optimizer for the first time."""
        tools = self._tools
        if optimizer is not self._latest():
            tools.frame.find()
            self._latest, self._latest_loop = (
                weakref.ref(optimizer),
                self._switch(optimizer, passes),
            )
        loop = self._latest_loop
        if self._sampling:
            self._sampling = False
            tools.sampler.close(self._lead_in)
        start, self._start = self._start, None
        self._calls, self._most_calls = 0, max(self._calls, self._most_calls)
        if loop is None:
            if self._count >= _MOST_LOOPS:
                self._succession.step()
            return False
        # Of loaders that are zipped together, the first one marks the epochs.
        leading = self._leading
        for first in passes[:1]:
            follows = leading is None or leading.over or leading.source is first.source
            if first is not leading and follows:
                self._leading = first
                loop.begin_pass()
        if loop.scope.steps < 4:
            for module in self._called.alive():
                loop.scope.models.add(module)
        if self._calls_seen:
            self._called, self._calls_seen = models.Models(), False
        self._pass_steps += 1
        # What a test does between its first steps is no warm-up.
        if self._begins_with_pass and self._pass_steps == 1:
            loop.end(work_began=start)
            loop.begin(tools.clock.mark())
        else:
            loop.advance(work_began=start)
        return True

    def end(self) -> None:
        self._tools.sampler.close(self._lead_in)
        if self.loop is not None:
            self.loop.close(end_pass=False)
