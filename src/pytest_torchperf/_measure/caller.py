"""Makes single timed calls of the user's function."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from .._probes import models
from .._probes.clock import Lap, Mark, lap
from .._probes.instruments import Instruments
from .recorder import Recorder

Arguments = tuple[tuple[Any, ...], Mapping[str, Any]]


def spread(value: object, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] = {}) -> Arguments:
    """What `setup` or `make_input` returned, as arguments. None leaves the given ones."""
    if value is None:
        return args, kwargs
    if isinstance(value, Mapping):
        return args, {**kwargs, **value}
    return (value if isinstance(value, tuple) else (value,)), kwargs


def add_note(error: Exception, text: str) -> None:
    if sys.version_info >= (3, 11):
        error.add_note(text)
    else:
        # pytest prints notes on Python 3.10 too.
        error.__notes__ = [*getattr(error, "__notes__", ()), text]


def _say_which(error: Exception, number: int) -> None:
    text = (
        f"torchperf: this was repeat {number - 1} (call {number}); the first call worked. If the "
        "call changes its inputs or keeps state, use torchperf.using(setup=...) or using(calls=1)."
    )
    add_note(error, text)


class Caller:
    def __init__(
        self,
        tools: Instruments,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        setup: Callable[[], object] | None = None,
    ) -> None:
        self._tools, self._fn, self._setup = tools, fn, setup
        self._args, self._kwargs = args, kwargs
        self.calls = 0
        #: What is timed. A source may put a wrapper of the function here.
        self.run = fn

    def given(self) -> list[tuple[str, Any]]:
        owner = getattr(self._fn, "__self__", self._fn)
        positional = [(f"argument {i + 1}", value) for i, value in enumerate(self._args)]
        name = getattr(owner, "__name__", None) or type(owner).__name__
        return [(str(name), owner), *positional, *self._kwargs.items()]

    def models(self) -> list[nn.Module]:
        return models.reachable(self._fn, *self._args, *self._kwargs.values())

    def own_model(self) -> nn.Module | None:
        """The module that is called, or whose method is."""
        owner = self._fn if isinstance(self._fn, nn.Module) else getattr(self._fn, "__self__", None)
        return owner if isinstance(owner, nn.Module) else None

    def call(self, recorder: Recorder | None = None, *, keep: bool = False) -> tuple[Any, Lap]:
        """The result if it is to be kept, and the time. With a recorder, it is a step of that."""
        __tracebackhide__ = True
        self.calls += 1
        tools = self._tools
        try:
            args, kwargs = self._args, self._kwargs
            if self._setup is not None:
                tools.sampler.aside = True
                try:
                    args, kwargs = spread(self._setup(), args, kwargs)
                finally:
                    tools.sampler.aside = False
            if recorder is not None:
                with tools.clock:
                    recorder.begin()
                    recorder.given(args, kwargs)
            result, start, end, device_s = self._timed(args, kwargs, keep)
        except Exception as error:
            if self.calls > 1:
                _say_which(error, self.calls)
            raise
        if recorder is not None:
            with tools.clock:
                recorder.step.device_s = device_s
                recorder.end(end, start=start)
        return result, lap(start, end)

    def _timed(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], keep: bool
    ) -> tuple[Any, Mark, Mark, float | None]:
        __tracebackhide__ = True
        tools, fn, result = self._tools, self.run, None
        clock, now = tools.clock, tools.clock.now
        tools.errors.guard("timing the devices", tools.devices.start)
        start = clock.mark()
        started = now()
        if keep:
            result = fn(*args, **kwargs)
        else:
            fn(*args, **kwargs)
        returned = now()
        device_s = tools.errors.guard("timing the devices", tools.devices.stop)
        end = clock.mark()
        # Reading the events, and the marks' own microsecond, stay out of the call.
        if device_s is not None and tools.devices.idle_at is not None:
            end = end._replace(wall_s=tools.devices.idle_at)
        elif device_s is None and end.wall_s - returned < 2e-5:
            end = end._replace(wall_s=returned)
        return result, start._replace(wall_s=started), end, device_s
