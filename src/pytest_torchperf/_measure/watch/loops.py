"""Finds a watched test's loops: optimizer steps, else a loader's batches, else repeated calls."""

from __future__ import annotations

import contextlib
import sys
import weakref
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from ..._checks.growth.rules import MIN_STEPS
from ..._model.observation import Evidence
from ..._probes import dynamo
from ..._probes.clock import Mark, lap
from ..._probes.patching import RAISED, Patch
from ..._probes.timing.frames import stack_of
from ..._probes.torch_private import training
from .. import plans
from ..batches import book_workers
from ..recorder import Recorder
from ..recording import Recording
from .bare_loops import BareLoops
from .passes import Feeding, Pass, Source
from .training import Training

_MOST_LOADERS = 8
#: The first step is not inspected, and a framework may hide where the last one begins or ends.
_ENOUGH_BATCHES = 3


class LoopFinder:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._tools = tools = recording.tools
        #: Whether a loader is at work.
        self.fetching = False
        self._sources: weakref.WeakKeyDictionary[Any, Source] = weakref.WeakKeyDictionary()
        self._by_dataset: dict[tuple[int, int | None], Source] = {}
        self._passes: weakref.WeakKeyDictionary[Any, Pass] = weakref.WeakKeyDictionary()
        self._stepping: list[Pass] = []
        self._loader_loops = 0
        self._feeding = Feeding()
        self._succession = tools.succession
        self._training, self._bare = Training(recording), BareLoops(recording)
        self._backwards = 0
        self._longest_cycle = 1
        self._limits_warmup = tools.settings.limits_any("warmup", kind="eval")

    def install(self, taps: contextlib.ExitStack) -> None:
        tools = self._tools
        tools.optimizers.listener = self._on_update
        tools.graphs.wanted = True
        taps.callback(setattr, tools.optimizers, "listener", None)
        taps.callback(setattr, tools.graphs, "wanted", False)
        tap = tools.listening.tap
        taps.enter_context(tap(Patch.PASS, self._on_iter, self._on_iterator))
        taps.enter_context(tap(Patch.BATCH, self._on_next, self._on_batch))

    def interrupt(self) -> None:
        """Something that is no part of a step has happened."""
        self._tools.calls.quiet = 0
        self._training.interrupt(foreign=True)
        self._bare.interrupt()
        for each in self._stepping:
            if each.loop is not None:
                each.loop.interrupt(foreign=True)

    def _set_fetching(self, fetching: bool) -> None:
        self.fetching = fetching
        self._tools.inspector.pause(1 if fetching else -1)

    def _close_abandoned(self) -> None:
        for each in [each for each in self._stepping if each.over]:
            self._stop_stepping(each, exhausted=False)

    def _leave_evaluations(self, current: Pass) -> None:
        """Lightning leaves a validation without exhausting or dropping its iterator."""
        for each in [each for each in self._stepping if each.evaluates and each is not current]:
            each.evaluates = each.fetched > 1
            if each.evaluates and torch.is_grad_enabled():
                self._stop_stepping(each, exhausted=False)

    def _stop_stepping(self, current: Pass, *, exhausted: bool) -> None:
        loop, current.loop = current.loop, None
        if loop is None:
            return
        self._stepping.remove(current)
        if not loop.scope.steps:  # only a batch was taken
            self._discard(current.source, loop)
        elif exhausted:
            loop.close()
        else:
            loop.close(cut_short=True)

    def _discard(self, source: Source, loop: Recorder) -> None:
        self._recording.discard(loop)
        source.loop = None
        self._loader_loops -= 1

    def _on_iter(self, args: tuple[Any, ...], _: object) -> tuple[Any, Mark, bool] | None:
        if self.fetching or self._tools.calls.depth or dynamo.is_tracing():
            return None
        loader, self._tools.calls.quiet = args[0], 0
        self._tools.frame.find()
        self._close_abandoned()
        if not self._source(loader).passes:
            self._tools.errors.guard("reading memory between loops", self._succession.begin_loop)
        starts_workers = (
            loader.num_workers > 0 and getattr(loader, training.kept_iterator, None) is None
        )
        mark = self._tools.mark()
        self._set_fetching(True)
        return loader, mark, starts_workers

    def _source(self, loader: Any) -> Source:
        """A loader that is built anew for each epoch is still the same one."""
        if loader not in self._sources:
            key = (id(loader.dataset), loader.batch_size)
            source = self._by_dataset.get(key)
            if source is None or source.is_gone:
                if len(self._by_dataset).bit_count() == 1:  # ever more seldom, where all stay
                    self._by_dataset = {k: s for k, s in self._by_dataset.items() if not s.is_gone}
                source = self._by_dataset[key] = Source()
                with contextlib.suppress(TypeError):
                    source.dataset = weakref.ref(loader.dataset)
            self._sources[loader] = source
            source.loaders.see(loader)
        return self._sources[loader]

    def _on_iterator(self, token: tuple[Any, Mark, bool], iterator: Any) -> None:
        self._set_fetching(False)
        if iterator is RAISED:
            return
        loader, began, starts_workers = token
        source = self._source(loader)
        for earlier in [each for each in self._stepping if each.source is source]:
            self._stop_stepping(earlier, exhausted=False)
        if iterator in self._passes:  # persistent workers use one iterator for every pass
            self._passes[iterator].exhausted = True
        current = Pass(source, weakref.ref(iterator), began, starts_workers=starts_workers)
        current.trains = source.trains and torch.is_grad_enabled()
        self._passes[iterator] = current
        self._training.on_pass(trains=current.trains)

    def _start_stepping(self, current: Pass) -> None:
        tools, source = self._tools, current.source
        if source.loop is None:
            if self._loader_loops >= _MOST_LOADERS:
                return
            self._loader_loops += 1
            source.loop = self._recording.record(plans.loop("eval", tools.settings))
        self._backwards = tools.graphs.backward_calls
        current.loop = source.loop
        self._stepping.append(current)
        current.loop.open()
        current.loop.begin()

    def _on_next(self, args: tuple[Any, ...], _: object) -> tuple[Pass, Mark | None] | None:
        current = self._passes.get(args[0])
        if current is None or current.exhausted or self.fetching:
            return None
        if self._bare.is_following:
            self._bare.stop()
        if not current.fetched:
            self._leave_evaluations(current)
            current.evaluates = not torch.is_grad_enabled()
        if (
            current.trains
            and current.unclaimed > 2 * self._longest_cycle + 2
            and not current.claimed
        ):
            current.trains = False
            self._training.interrupt(foreign=True)
            self._start_stepping(current)
        elif current.loop is not None and self._reads_ahead(current):
            self._skip_step(current.loop)
        elif current.loop is not None:
            self._name_by_backward(current.loop)
            current.loop.advance()
            self._step_ended(current.loop)
        elif not current.fetched and not current.trains:
            self._start_stepping(current)
            current.asker = stack_of(sys._getframe())
        loop = self._training.loop if current.trains else current.loop
        self._set_fetching(True)
        if loop is not None and not loop.step.timed and current.fetched:
            return current, None
        if loop is not None:
            loop.fetching()
        return current, self._tools.clock.mark()

    def _reads_ahead(self, current: Pass) -> bool:
        """Accelerate asks for a second batch, at another line, before it hands out the first."""
        first, current.asker = current.asker, None
        return first is not None and first != stack_of(sys._getframe())

    def _skip_step(self, loop: Recorder) -> None:
        """It has done no work. A loop's first step is never inspected, so that one may stand."""
        if loop.scope.steps:
            loop.cancel()
            loop.begin()
        else:
            loop.supply(Evidence(reads_ahead=True))
            loop.interrupt(foreign=True)
            loop.advance()

    def _name_by_backward(self, loop: Recorder) -> None:
        trains = self._tools.graphs.backward_calls > self._backwards
        if trains and loop.scope.plan.kind == "eval" and not loop.scope.steps:
            self._recording.rename(loop, "train")

    def _on_batch(self, token: tuple[Pass, Mark | None], batch: object) -> None:
        self._set_fetching(False)
        current, start = token
        if start is not None:
            self._time_fetch(current, start, batch)
        if batch is RAISED:
            current.exhausted, self._tools.calls.quiet = True, 0
            self._stop_stepping(current, exhausted=True)
            if current.claimed and self._training.loop is not None:
                self._training.loop.end_pass()
            return
        if current.loop is None and not current.trains:  # one loop too many to be measured
            self._succession.step()
        current.source.passes += not current.fetched
        current.fetched += 1
        current.source.longest = max(current.source.longest, current.fetched)
        current.unclaimed += 1
        self._feeding.fetched(current)
        if start is None:  # the calls that follow go unreported
            self._feeding.worked()

    def _time_fetch(self, current: Pass, start: Mark, batch: object) -> None:
        first = not current.fetched
        restarted = first and current.starts_workers and current.source.passes > 0
        if first and current.starts_workers and not restarted:
            book_workers(self._tools, current.began)
        now = self._tools.clock.mark()
        current.first_batch = current.first_batch or now
        self._training.step_may_start(now)
        loop = self._training.loop if current.trains else current.loop
        if loop is None:
            return
        loop.fetched(batch, lap(start, now), first=first)
        loop.scope.loaders = current.source.loaders
        if current.fetched < 4 and current.source.dataset is not None:
            loop.scope.reads_from(current.source.dataset())
        if restarted:
            loop.scope.restarts.append(lap(current.began, now).net_s)
        if first and current.loop is not None:
            loop.include(current.began, start)

    def _step_ended(self, loop: Recorder | None) -> None:
        """In a step that is not timed, as many calls as the last step made go unreported."""
        calls = self._tools.calls
        calls.quiet = 0 if loop is None or loop.step.timed else calls.outermost
        calls.outermost = 0

    def on_forward(self, module: nn.Module, inputs: object) -> None:
        if self._stepping:
            self._close_abandoned()
        feeding, training = self._feeding, self._training
        feeding.worked()
        training.on_forward(module, None if feeding.open else inputs)
        for each in feeding.passes:
            each.asker = None
            each.source.evaluated |= not torch.is_grad_enabled()
        for each in self._stepping:
            if each.loop is not None:
                each.loop.scope.models.add(module)
                # The call's own warm-up is judged, and the rest of a first step may be anything.
                if not self._limits_warmup:
                    each.loop.leave_out("warmup")
        if not feeding.open and not (training.goes_on and torch.is_grad_enabled()):
            self._bare.on_forward(module, inputs)

    def _claim(self, current: Pass) -> None:
        """An optimizer's steps measure this pass better than its batches do."""
        current.claimed = current.trains = current.source.trains = True
        loop = current.loop or current.source.loop
        if current.loop is not None:
            current.loop = None
            self._stepping.remove(current)
        if loop is not None and loop.passes <= 1 and loop.scope.steps <= current.fetched:
            self._discard(current.source, loop)
        elif loop is not None:
            loop.close(end_pass=False)

    def _on_update(self, optimizer: Optimizer) -> None:
        if self._bare.is_following:
            self._bare.stop(trained=True)
        self._feeding.worked()
        new = []
        for each in self._feeding.passes:
            self._longest_cycle = max(self._longest_cycle, min(each.unclaimed, MIN_STEPS))
            each.unclaimed = 0
            # A pass that had ended before the work began, as a validation has, fed nothing.
            if not each.claimed and (not each.exhausted or each.trains):
                self._claim(each)
                new.append(each)
        if self._training.step(optimizer, new):
            self._step_ended(self._training.loop)

    @property
    def missed_an_evaluation(self) -> bool:
        """Without training, `forward` counts such calls. One look at a batch is no evaluation."""
        return self._training.loop is not None and any(
            source.evaluated
            and not source.trains
            and source.longest < _ENOUGH_BATCHES
            and (not source.loop.scope.counted if source.loop else source.passes > 1)
            for source in self._by_dataset.values()
        )

    def end(self) -> None:
        for each in list(self._stepping):
            self._stop_stepping(each, exhausted=False)
        self._bare.stop()
        self._training.end()
