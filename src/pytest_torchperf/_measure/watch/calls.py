"""Outermost module calls in a watched test: one measurement for each model."""

from __future__ import annotations

import contextlib
from typing import Any

from torch import nn

from ..._probes import dynamo, models
from ..._probes.operators.arguments import grad_mode, signature, values_in
from .. import plans
from ..recorder import Recorder
from ..recording import Recording
from .loops import LoopFinder

_MOST_MODELS = 8
_MOST_SHAPES = 16


def _has_weights(module: nn.Module) -> bool:
    return any(True for _ in module.parameters()) or any(True for _ in module.buffers())


class CallFinder:
    def __init__(self, recording: Recording, loops: LoopFinder) -> None:
        self._recording, self._tools, self._loops = recording, recording.tools, loops
        self.called = models.Models()
        self.ran_weights = False
        self._weighty = models.Models()
        #: Each model's recorder with the shapes that it has seen, and the same by the model's `id`.
        self._shapes: dict[Recorder, set[str]] = {}
        self._by_model: dict[int, Recorder] = {}
        self._open: Recorder | None = None

    def install(self, taps: contextlib.ExitStack) -> None:
        calls = self._tools.calls
        taps.enter_context(calls.held())
        calls.top = self
        taps.callback(setattr, calls, "top", None)

    def _first_call(self, module: nn.Module) -> None:
        self._by_model.pop(id(module), None)
        self._tools.frame.find()
        self._tools.models.add(module)
        if weighty := _has_weights(module):
            self.ran_weights = True
            self._weighty.add(module)
        # Losses and metrics are modules too, but only count where nothing else has run.
        is_metric = type(module).__module__.startswith("torchmetrics")
        if not is_metric and (weighty or not self._shapes) and len(self._shapes) < _MOST_MODELS:
            plan = plans.found_calls(self._tools.settings)
            recorder = self._by_model[id(module)] = self._recording.record(plan)
            recorder.scope.models.add(module)
            self._shapes[recorder] = set()

    def enter(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if (settle := self._recording.once.settle) is not None:
            settle()
        # Transforms in a Dataset, checkpoints run again by backward, and tracing are not calls.
        if self._loops.fetching or dynamo.in_backward() or dynamo.is_tracing():
            return
        if self.called.add(module):
            self._first_call(module)
        recorder = self._by_model.get(id(module))
        if recorder is not None or module in self._weighty:
            self._loops.on_forward(module, (args, kwargs))
        self._open = recorder
        if recorder is None:
            return
        if not recorder.will_time:
            recorder.begin()
            return
        inputs, shapes = signature(args, kwargs), self._shapes[recorder]
        group = f"{grad_mode()} {inputs}"
        if len(shapes) < _MOST_SHAPES:
            shapes.add(group)
        self._tools.sampler.open(recorder.scope.profile)
        recorder.begin(
            inputs=inputs,
            size=values_in((args, kwargs)),
            group=group if group in shapes else "other",
        )
        if not recorder.scope.steps:
            self._recording.once.began_first_call(recorder)

    def leave(self, module: nn.Module, raised: bool) -> None:
        recorder, self._open = self._open, None
        if recorder is None:
            return
        if recorder.step.timed:
            self._tools.sampler.close(recorder.scope.profile)
        if raised:
            recorder.cancel()
        else:
            recorder.end()

    def hidden(self) -> str:
        """The class of a model whose parts were called, by a `__call__` of its own."""
        for model in self._tools.models.roots():
            home = str(getattr(type(model).__call__, "__module__", ""))
            hides = not home.startswith("torch.") and model not in self.called
            if hides and any(part in self.called for part in model.modules()):
                return models.label(model)
        return ""

    def end(self) -> None:
        for recorder in self._shapes:
            if not recorder.scope.steps:
                self._recording.discard(recorder)
