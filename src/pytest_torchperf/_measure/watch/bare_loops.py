"""A loop that has neither an optimizer nor a loader: one model, called again and again."""

from __future__ import annotations

import weakref
from collections import Counter

import torch
from torch import nn

from ..._probes.models import Models
from ..._probes.operators.arguments import values_in
from .. import plans
from ..recorder import Recorder
from ..recording import Recording

#: Fewer calls are checks in a row, not a loop.
_LEAST_STEPS = 5
_MOST_LOOPS = 4


class BareLoops:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._tools = tools = recording.tools
        self._loops: list[tuple[weakref.ref[nn.Module], bool, Recorder]] = []
        self._current: tuple[weakref.ref[nn.Module], bool, Recorder] | None = None
        self._calls: Counter[int] = Counter()
        self._backwards = tools.graphs.backward_calls
        self._refused = 0
        self._succession, self._repeated = tools.succession, Models()
        #: Whether it has seen a call since it was last stopped.
        self.is_following = False

    def on_forward(self, module: nn.Module, inputs: object) -> None:
        self.is_following = True
        if self._current is not None and self._current[0]() is module:
            self._calls.clear()
            self._current[2].advance()
            self._current[2].step.size = values_in(inputs)
            return
        if len(self._calls) > 64:
            self._calls.clear()
        self._calls[id(module)] += 1
        if self._calls[id(module)] == 1 and self._current is None:
            self._backwards = self._tools.graphs.backward_calls
        elif self._calls[id(module)] >= (2 if self._current is None else 3):
            self.stop()
            self.is_following = True
            self._begin(module)

    def _begin(self, module: nn.Module) -> None:
        tools, grad = self._tools, torch.is_grad_enabled()
        known = (each for each in self._loops if each[0]() is module and each[1] == grad)
        self._current = next(known, None)
        if self._current is None:
            if self._repeated.add(module):
                tools.errors.guard("reading memory between loops", self._succession.begin_loop)
            if len(self._loops) >= _MOST_LOOPS or self._refused > 2 * _MOST_LOOPS:
                for _ in range(2):  # it is asked again at every second call
                    self._succession.step()
                return
            kind = "train" if tools.graphs.backward_calls > self._backwards else "eval"
            loop = self._recording.record(plans.bare_loop(kind, tools.settings, _LEAST_STEPS))
            loop.scope.models.add(module)
            self._current = (weakref.ref(module), grad, loop)
            self._loops.append(self._current)
        loop = self._current[2]
        loop.open()
        loop.begin(tools.clock.mark())
        loop.interrupt(foreign=False)
        loop.advance()  # the call before this one

    def interrupt(self) -> None:
        if self._current is not None:
            self._current[2].interrupt(foreign=True)

    def stop(self, *, trained: bool = False) -> None:
        """`trained`: an optimizer has stepped, so calls with gradients were part of its step."""
        self._calls.clear()
        current, self._current, self.is_following = self._current, None, False
        if current is None:
            return
        loop = current[2]
        if loop.scope.steps + 1 < _LEAST_STEPS or (trained and current[1]):
            self._refused += 1
            self._loops.remove(current)
            self._recording.discard(loop)
        else:
            loop.close(cut_short=True)
