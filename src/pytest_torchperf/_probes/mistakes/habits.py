"""Listens, for a whole test, to the calls at which known mistakes are made."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import nn

from ..._model.mistakes import Habits, IdleCompile, Origin, SlowImport
from .. import models
from ..clock import Mark, lap
from ..growth.roots import Root, global_roots, running_frames
from ..patching import RAISED, Patch
from .checkpoints import Checkpoints
from .gradients import Gradients
from .origins import origin

if TYPE_CHECKING:
    from ..instruments import Instruments


class Collected(NamedTuple):
    """The forced collections so far, and where the latest was."""

    calls: int = 0
    seconds: float = 0.0
    origin: Origin = ()


def _at_work(known: models.Models) -> list[nn.Module]:
    """Work that is not inspected, as in a `phase`, has shown no model."""
    return known.roots() or models.reachable(*(each.value for each in running_frames(None)[0]))


class HabitTaps:
    def __init__(self, tools: Instruments) -> None:
        self._tools, self._started = tools, False
        self.gradients, self.checkpoints = Gradients(partial(_at_work, tools.models)), Checkpoints()
        self.collected = Collected()
        #: Each slow import, after the clock's `startup_s` at its end.
        self.imports: list[tuple[float, SlowImport]] = []
        #: The first call of torch.compile, until something runs compiled.
        self.idle_compile: IdleCompile | None = None
        self._compiled_s: float | None = None
        self._until_compiled_call = contextlib.ExitStack()
        self._threads: dict[int, Origin] = {}

    def start(self) -> None:
        if not self._started:
            self._started = True
            self._tools.errors.guard("looking for known mistakes", self._install)

    def _install(self) -> None:
        tap, resources = self._tools.listening.tap, self._tools.resources
        self._tools.optimizers.followers.append(self.gradients.on_step)
        resources.enter_context(self._until_compiled_call)
        for each in (
            tap(Patch.COLLECT, lambda *_: self._tools.clock.mark(), self._on_collected),
            tap(Patch.THREADS, self._on_threads),
            tap(Patch.ANOMALY, self.gradients.on_anomaly_switch),
            tap(Patch.COMPILE, self._on_compile, self._on_compile_returned),
            tap(Patch.LOAD_STATE, self.checkpoints.on_load),
        ):
            resources.enter_context(each)

    def _on_collected(self, start: Mark, _: object) -> None:
        calls, seconds, _ = self.collected
        spent = lap(start, self._tools.clock.mark())
        self.collected = Collected(calls + 1, seconds + spent.net_s, origin())

    def _on_threads(self, args: tuple[Any, ...], _: object) -> None:
        if args and type(args[0]) is int:
            self._threads.setdefault(args[0], origin())

    def _on_compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any] | None:
        target = args[0] if args else kwargs.get("model")
        return None if target is None or self._compiled_s is not None else (target,)

    def _on_compile_returned(self, token: tuple[Any], result: object) -> None:
        [target], tools = token, self._tools
        if result is RAISED or result is target:  # compiling is switched off
            return
        owner = getattr(target, "__self__", target)
        name = models.label(owner) if isinstance(owner, nn.Module) else None
        name = name or getattr(target, "__name__", type(target).__name__)
        self._compiled_s = tools.clock.compilations.seconds()
        # No log tells of a call whose code an earlier test has compiled.
        Patch.COMPILED_CALL.find()
        tap = tools.listening.tap(Patch.COMPILED_CALL, self._on_compiled_call)
        self._until_compiled_call.enter_context(tap)
        self.idle_compile = IdleCompile(str(name), origin())

    def _on_compiled_call(self, *_: object) -> None:
        self.idle_compile = None
        self._until_compiled_call.close()

    def _variables(self) -> Iterator[Root]:
        yield from itertools.chain(*running_frames(self._tools.frame.held))
        yield from global_roots()

    def look_for_checkpoint(self) -> None:
        self.checkpoints.look(self._tools.models.roots(), self._variables())

    def finish(self) -> Habits:
        # Another thread's calls are not heard.
        idle = self.idle_compile and self._tools.clock.compilations.seconds() == self._compiled_s
        return Habits(
            gradients=self.gradients.unused(),
            checkpoint=self.checkpoints.kept,
            accumulation=self.gradients.accumulation,
            anomaly=self.gradients.anomaly(),
            idle_compile=self.idle_compile if idle else None,
            threads=tuple(self._threads.items()),
        )
