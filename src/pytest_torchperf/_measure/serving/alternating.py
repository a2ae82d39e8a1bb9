"""Calls two variants in rounds. The order hangs on the round's number alone, as ranks need."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator, Sequence
from random import Random
from typing import Any

import torch
from torch import nn

from ..._checks.serving.speedup import Round, is_calm
from ..._probes.clock import Lap
from ..._probes.system import machine_load, procfs
from ..._probes.timing.timers import StepTimer
from ..caller import Caller, add_note
from ..forward import Action
from ..recorder import Recorder

__tracebackhide__ = True
ROLES = ("reference", "candidate")
#: A short call that follows the other variant finds the caches cold. The median of three does not.
_BLOCK, _SHORT_S = 3, 0.02
_THREAD = "/proc/thread-self"


@contextlib.contextmanager
def raising_as(role: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        add_note(error, f"torchperf: the {role} of `compare` raised this.")
        raise


class Side:
    """One variant."""

    def __init__(self, role: str, caller: Caller, recorder: Recorder) -> None:
        self.role, self.caller, self.recorder = role, caller, recorder
        self._tools, self.block = recorder.scope.tools, 1
        #: All that was taken out of its times.
        self.waited_s = 0.0
        #: The calls of an experiment, which it makes in place of its steps.
        self.experiment: Iterator[Action] | None = None
        self._trial: Action | None = None
        if (model := caller.own_model()) is not None:
            recorder.scope.models.add(model)
        # Where the kernel does not report waits, sleeping would pass for one.
        self._knows_waits = machine_load.usage().stalled_s is not None
        if self._knows_waits and (timer := recorder.probe(StepTimer)):
            timer.reads_stalls = True

    def _step(self) -> tuple[float, float] | None:
        """A steady call's seconds, and how many of them may be waits for a processor."""
        tools, queued_s = self._tools, procfs.queued_s(_THREAD)
        self.caller.call(self.recorder)
        if not (step := self.recorder.step).steady:
            return None
        # Only a lone thread's wait is known to have held up the call by just so much.
        if torch.get_num_threads() == 1 and step.device_s is None:
            with tools.clock:
                waited_s = min(procfs.queued_s(_THREAD) - queued_s, step.stalled_s)
            self.waited_s += waited_s
            return step.spent.net_s - waited_s, 0.0
        return step.spent.net_s, step.stalled_s if self._knows_waits else 0.0

    def steps(self) -> tuple[float, float] | None:
        """The same for the middle call of a block, or of its calm ones."""
        calls = [self._step() for _ in range(self.block)]
        if len(steady := [each for each in calls if each]) < len(calls):
            return None
        ranked = sorted([each for each in steady if is_calm(*each)] or steady)
        return ranked[(len(ranked) - 1) // 2]

    def has_trials(self) -> bool:
        """Whether its experiment wants another call."""
        if self._trial is None and self.experiment is not None:
            guard = self._tools.errors.guard
            self._trial = guard("repeating the call", next, self.experiment, None)
        return self._trial is not None

    def try_out(self) -> None:
        """As many calls as `steps` makes, which go to its experiment while that lasts."""
        for _ in range(self.block):
            self.has_trials()
            trial, self._trial = self._trial, None
            (trial or self.caller.call)()

    def end_experiment(self) -> None:
        experiment, self.experiment, self._trial = self.experiment, None, None
        if isinstance(experiment, Generator):
            experiment.close()


class Alternating(Caller):
    """Its one call is a round: a block of each variant's calls."""

    def __init__(self, sides: Sequence[Side], agree: Callable[[bool], bool] | None) -> None:
        """`agree` settles among the ranks whether a variant gets blocks. Without it, none does."""
        self.sides, self._agree, self._order = sides, agree, Random(0)
        self._tools, self.calls = sides[0].recorder.scope.tools, 0
        self.rounds: list[Round] = []
        #: Whether further rounds are added to those.
        self.keeping = True

    def given(self) -> list[tuple[str, Any]]:
        reference, candidate = (side.caller.given() for side in self.sides)
        return [reference[0], *candidate]

    def models(self) -> list[nn.Module]:
        return [model for side in self.sides for model in side.caller.models()]

    def own_model(self) -> None:
        return None

    def _turn(self, side: Side, work: Callable[[Side], Any]) -> Any:
        other = next(each for each in self.sides if each is not side).recorder.scope.profile
        part, other.part = other.part, None
        try:
            with raising_as(side.role):
                return work(side)
        finally:
            other.part = part

    def _round(self) -> None:
        if self.calls == 3 and self._agree:  # the first calls were cold, so the second ones tell
            with self._tools.clock:
                for side in self.sides:
                    is_short = side.recorder.step.spent.net_s < _SHORT_S
                    side.block = _BLOCK if self._agree(is_short) else 1
        work = Side.try_out if any(side.experiment for side in self.sides) else Side.steps
        times = {side: self._turn(side, work) for side in self._order.sample(self.sides, 2)}
        old, new = (times[side] for side in self.sides)
        if old and new and self.keeping:
            self.rounds.append(Round(old[0], new[0], (old[1], new[1])))

    def call(self, recorder: Recorder | None = None, *, keep: bool = False) -> tuple[Any, Lap]:
        """The round that is kept is the first. It runs in the order given, as in mode "off"."""
        assert recorder is not None
        self.calls, results = self.calls + 1, None
        with self._tools.clock:
            recorder.begin()
        if keep:
            results = tuple(
                self._turn(side, lambda own: own.caller.call(own.recorder, keep=True)[0])
                for side in self.sides
            )
        else:
            self._round()
        with self._tools.clock:
            return results, recorder.end().spent
