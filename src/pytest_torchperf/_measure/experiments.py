"""Extra calls of `forward` that answer one question each. Each yields the calls to make."""

from __future__ import annotations

import contextlib
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from .._checks.denormals import costly
from .._model.observation import Evidence
from .._probes import models
from .._probes.clock import Clock, lap
from .._probes.denormals import bits as denormals
from .._probes.denormals.probe import DenormalProbe
from .._probes.instruments import Instruments
from .caller import Caller
from .recorder import Recorder

_PAIRS = (3, 15)
_BUDGET_S = 1.0
PROFILED_CALLS = 6
#: Sampling goes on until it has so many stacks, or one of the other two is spent.
_STACKS, _SAMPLED_CALLS, _SAMPLED_S = 130, 2000, 0.4
_SAMPLING_INTERVAL_S = 0.0004


@contextlib.contextmanager
def _one_thread(tools: Instruments) -> Iterator[None]:
    """Flushing can only be switched for the calling thread."""
    threads = torch.get_num_threads()
    with contextlib.ExitStack() as stack:
        if threads > 1:
            # Compiled code guards on the number of threads, and would compile again.
            if tools.clock.compilations.ever:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            torch.set_num_threads(1)
            stack.callback(torch.set_num_threads, threads)
        yield


def _timed(caller: Caller, flush: bool, into: list[float]) -> None:
    __tracebackhide__ = True
    before = denormals.this_thread_flushes()
    torch.set_flush_denormal(flush)
    try:
        _, spent = caller.call()
    finally:
        torch.set_flush_denormal(before)
    into.append(spent.net_s)


def denormal_slowdown(recorder: Recorder, caller: Caller) -> Iterator[Callable[[], None]]:
    scope, tools, probe = recorder.scope, recorder.scope.tools, recorder.probe(DenormalProbe)
    if probe is None or not costly(probe.finish().denormals):
        return
    can_switch = torch.set_flush_denormal(denormals.this_thread_flushes())
    if not can_switch or tools.settings.is_off("denormal_slowdown", scope.name):
        return
    kept: list[float] = []
    flushed: list[float] = []
    started = Clock.now()
    with _one_thread(tools):
        yield partial(_timed, caller, False, [])
        for pair in range(_PAIRS[1]):
            if pair >= _PAIRS[0] and Clock.now() - started > _BUDGET_S:
                break
            for flush in (False, True) if pair % 2 else (True, False):
                yield partial(_timed, caller, flush, flushed if flush else kept)
    ratios = sorted(slow / max(fast, 1e-9) for slow, fast in zip(kept, flushed, strict=True))
    least = min(ratios[len(ratios) // 4], min(kept) / max(min(flushed), 1e-9))
    recorder.supply(
        Evidence({"denormal_slowdown": statistics.median(ratios)}, least_slowdown=least)
    )


class _ModuleClock:
    """Each module's own seconds in one call."""

    def __init__(self, tools: Instruments) -> None:
        self._tools = tools
        self.modules: dict[int, nn.Module] = {}
        self.own_s: dict[int, float] = defaultdict(float)
        self._stack: list[int] = []
        self._last = tools.clock.mark()

    def _book(self) -> None:
        now = self._tools.mark()
        if self._stack and not self._tools.sampler.aside:
            self.own_s[self._stack[-1]] += lap(self._last, now).net_s
        self._last = now

    def enter(self, module: nn.Module, *_: Any) -> None:
        self._book()
        self.modules[id(module)] = module
        self._stack.append(id(module))

    def leave(self, *_: Any) -> None:
        self._book()
        del self._stack[-1:]


def module_times(recorder: Recorder, caller: Caller) -> Iterator[Callable[[], None]]:
    tools = recorder.scope.tools
    samples: dict[str, list[float]] = {}

    def profile() -> None:
        __tracebackhide__ = True
        clock = _ModuleClock(tools)
        with tools.calls.followed_by(clock):
            caller.call()
        paths = models.paths(clock.modules.values(), tools.models.alive())
        by_path: dict[str, float] = defaultdict(float)
        for key, own_s in clock.own_s.items():
            by_path[paths[key]] += own_s
        for path, own_s in by_path.items():
            samples.setdefault(path, []).append(own_s)

    started = Clock.now()
    for done in range(PROFILED_CALLS):
        if done < _PAIRS[0] or Clock.now() - started < _BUDGET_S:
            yield profile
    medians = {path: statistics.median(times) for path, times in samples.items()}
    recorder.supply(Evidence(module_times=medians))


def sampled_closely(recorder: Recorder, caller: Caller) -> Iterator[Callable[[], None]]:
    """Calls that are not timed, and whose stacks stand for the steady ones."""
    profile, sampler = recorder.scope.profile, recorder.scope.tools.sampler

    def call() -> None:
        __tracebackhide__ = True
        caller.call()

    def sampled(*args: Any, **kwargs: Any) -> Any:
        """A late sample finds the plugin between two calls, and would blame the test's own line."""
        __tracebackhide__ = True
        profile.part = "steady"
        try:
            return run(*args, **kwargs)
        finally:
            profile.part = None

    run, caller.run, started = caller.run, sampled, Clock.now()
    profile.part, profile.seconds["steady"], profile.weights = None, {}, (0.0, 0.0)
    sampler.look_closely(math.inf, _SAMPLING_INTERVAL_S)
    try:
        for _ in range(_SAMPLED_CALLS):
            yield call
            if profile.worth >= _STACKS or Clock.now() - started > _SAMPLED_S:
                break
    finally:
        caller.run = run
        sampler.look_closely(0)
        if profile.worth:
            profile.grain_s = profile.weights[0] / profile.worth
