"""Model construction and checkpoint loading in a watched test."""

from __future__ import annotations

import contextlib
import inspect
import sys
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch import nn

from ..._model.record import Record
from ..._probes import dynamo, models
from ..._probes.taps import RAISED
from .. import checkpoint
from ..meter import Meter
from ..oneoff import OneOff
from .loops import Loops

_MOST_RECORDS = 8
_MOST_CONSTRUCTIONS = 400
#: These have no weights, and loops build them anew at each step.
_STATELESS = tuple(f"torch.nn.modules.{name}" for name in ("loss", "dropout", "pooling", "flatten"))
#: A construction without weights is reported only if it took this long.
_NOTABLE_S = 0.02


class _Exit:
    """Sits in a frame's `f_trace` and is freed with it, which tells when the frame returned.

    A subclass's `__init__` is not wrapped, because libraries read its signature and its frames.
    """

    def __init__(self, frame: FrameType, on_exit: Callable[[], object]) -> None:
        self._tracer, self._on_exit = frame.f_trace, on_exit
        frame.f_trace = self

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._tracer is not None:
            self._tracer = self._tracer(frame, event, argument) or self._tracer
        return None

    @dynamo.hidden
    def __del__(self) -> None:
        self._on_exit()


def _building_frame(module: nn.Module) -> FrameType | None:
    """The outermost `__init__` of this module, or the `from_pretrained` that called it."""
    inits = (vars(kind).get("__init__") for kind in type(module).__mro__[:-1])
    codes = {getattr(inspect.unwrap(init), "__code__", None) for init in inits if init}
    found = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code in codes or frame.f_code.co_name == "from_pretrained":
            found = frame
        frame = frame.f_back
    return found


def _is_running(token: object) -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_trace is not token:
        frame = frame.f_back
    return frame is not None


@dataclass
class _Built:
    once: OneOff
    module: weakref.ref[nn.Module]
    has_weights: bool = False
    overwritten: bool = False


class Loading:
    def __init__(self, meter: Meter, loops: Loops) -> None:
        self._meter, self._loops = meter, loops
        self._built: list[_Built] = []
        self._building: tuple[_Built, weakref.ref[_Exit], list[nn.Module]] | None = None
        self._constructions = 0
        self._loads: list[OneOff] = []
        #: A read that no copy has followed yet, and whether a read or copy is running.
        self._read: OneOff | None = None
        self._busy = False

    def install(self, taps: contextlib.ExitStack) -> None:
        tap = self._meter.listening.tap
        taps.enter_context(tap(nn.Module, "__init__", self._on_init))
        taps.enter_context(tap(nn.Module, "load_state_dict", self._on_copy, self._on_copied))
        taps.enter_context(tap(torch, "load", self._on_read, self._on_has_read))
        if hasattr(safetensors := sys.modules.get("safetensors.torch"), "load_file"):
            taps.enter_context(tap(safetensors, "load_file", self._on_read, self._on_has_read))

    def _is_aside(self) -> bool:
        return bool(self._meter.calls.depth or self._loops.fetching or dynamo.is_tracing())

    def _on_init(self, args: tuple[Any, ...], _: object) -> None:
        if self._building is not None:
            if _is_running(self._building[1]()):
                return
            self._on_built(raised=True)  # a traceback is keeping its frame
        meter, module = self._meter, args[0]
        if self._is_aside() or type(module).__module__ in _STATELESS:
            return
        self._constructions += 1
        frame = _building_frame(module) if self._constructions <= _MOST_CONSTRUCTIONS else None
        if frame is None:
            meter.models.add(module)
            return
        meter.find_frame()
        built = _Built(OneOff(meter, Record("construct", "construct")), weakref.ref(module))
        tell = meter.listening.tell
        token = _Exit(frame, lambda: tell("watching construction", self._on_exit, built))
        self._building = (built, weakref.ref(token), [module])
        built.once.begin(section=False)

    def _on_exit(self, built: _Built) -> None:
        if self._building is not None and self._building[0] is built:
            self._on_built(raised=False)

    def _on_built(self, *, raised: bool) -> None:
        assert self._building is not None
        (built, _, (module,)), self._building = self._building, None
        spent = built.once.end()
        if raised or not models.is_built(module):
            return
        self._meter.models.add(module)
        parts = {id(part) for part in module.modules()}
        built.has_weights = any(True for _ in module.parameters())
        # Layers that were built first and then put into a container are one construction.
        if len(parts) > 1:
            for earlier in [each for each in self._built if id(each.module()) in parts]:
                built.once.absorb(earlier.once)
                self._built.remove(earlier)
        self._built.append(built)
        if spent.net_s > _NOTABLE_S:
            self._loops.interrupt()

    def _on_read(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        if self._busy or self._is_aside() or len(self._loads) >= _MOST_RECORDS:
            return None
        self._busy = True
        self._meter.find_frame()
        once = OneOff(self._meter, Record("load", "load"))
        once.begin(section=False)
        return once, next(iter((*args, *kwargs.values())), None)

    def _on_has_read(self, token: tuple[OneOff, object], content: object) -> None:
        once, source = token
        self._busy = False
        once.record.metrics["read_time"] = once.end().net_s
        if isinstance(content, nn.Module):
            self._meter.models.add(content)
        elif not isinstance(content, Mapping):
            return
        self._read = once
        self._loads.append(once)
        checkpoint.weigh(self._meter, once.record, content, source)
        self._loops.interrupt()

    def _on_copy(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        self._loops.loads += 1
        full = self._read is None and len(self._loads) >= _MOST_RECORDS
        if self._busy or self._is_aside() or full:
            return None
        self._busy = True
        self._meter.find_frame()
        once, self._read = self._read, None
        if once is None:
            self._loads.append(once := OneOff(self._meter, Record("load", "load")))
        once.begin(section=False)
        return once, args[0]

    def _on_copied(self, token: tuple[OneOff, nn.Module], result: object) -> None:
        once, model = token
        self._busy = False
        spent = once.end()
        once.record.metrics["copy_time"] = spent.net_s
        if spent.net_s > _NOTABLE_S:
            self._loops.interrupt()
        if result is not RAISED:
            self._meter.models.add(model)
            for built in (*self._built, *(self._building or ())[:1]):
                building = self._building is not None and built is self._building[0]
                built.overwritten |= building or built.module() is model

    def end(self) -> None:
        if self._building is not None:
            self._on_built(raised=True)
        meter = self._meter
        notable = [each for each in self._built if each.has_weights or each.once.net_s > _NOTABLE_S]
        slowest = max(notable, key=lambda each: each.once.net_s, default=None)
        shown = [each for i, each in enumerate(notable) if i < _MOST_RECORDS or each is slowest]
        for position, once in enumerate([*(each.once for each in shown), *self._loads], start=1):
            once.record.name = meter.free_name(once.record.kind)
            meter.records.insert(position, once.record)
            once.settle()
            if {"read_time", "copy_time"} <= set(once.record.metrics):
                once.record.causes["time"] = [
                    checkpoint.split(once.record),
                    *once.record.causes["time"],
                ]
        for each in shown:
            if each.overwritten:
                each.once.note_overwritten()
