"""Model construction and checkpoint loading in a watched test."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

from torch import nn

from ..._model.evidence import Loaded
from ..._model.observation import NOTHING, Evidence
from ..._probes import dynamo, models
from ..._probes.clock import Mark
from ..._probes.patching import RAISED, Patch
from .. import once, plans
from ..checkpoint import loading as checkpoint
from ..checkpoint.keys import unmatched
from ..recorder import Recorder
from ..recording import Recording
from .loops import LoopFinder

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
class _Building:
    module: nn.Module
    token: weakref.ref[_Exit] | None = None
    #: When its frame was freed.
    left: Mark | None = None


class LoadFinder:
    """All of a test's constructions are one measurement, and so are all its loads."""

    def __init__(self, recording: Recording, loops: LoopFinder) -> None:
        self._recording, self._tools, self._loops = recording, recording.tools, loops
        self._parts_s: dict[str, float] = {}
        #: Of the largest checkpoint.
        self._weighed = NOTHING
        self._building: _Building | None = None
        self._built = models.Models()
        self._constructions, self._built_s = 0, 0.0
        self._has_weights = self._overwritten = False
        #: Whether a read or a copy is running.
        self._busy = False
        #: The note of a copy that matched nothing, until one does: shards match only in part.
        self._unmatched: Loaded | None = None
        self._matched = False

    def _once(self, kind: str) -> Recorder:
        return Recorder(
            self._tools, plans.once(kind, kind, self._tools.settings, exclusive=False), kind
        )

    @functools.cached_property
    def _construct(self) -> Recorder:
        return self._once("construct")

    @functools.cached_property
    def _load(self) -> Recorder:
        return self._once("load")

    def install(self, taps: contextlib.ExitStack) -> None:
        tap = self._tools.listening.tap
        taps.enter_context(tap(Patch.CONSTRUCT, self._on_init))
        taps.enter_context(tap(Patch.LOAD_STATE, self._on_copy, self._on_copied))
        taps.enter_context(tap(Patch.LOAD, self._on_load, self._on_has_read))
        if hasattr(sys.modules.get("safetensors.torch"), "load_file"):
            taps.enter_context(tap(Patch.LOAD_FILE, self._on_load, self._on_has_read))

    def _is_aside(self) -> bool:
        return bool(self._tools.calls.depth or self._loops.fetching or dynamo.is_tracing())

    def _settle(self) -> None:
        """Ends a construction whose frame has returned, but is kept alive by something."""
        if self._building is not None:
            token = self._building.token and self._building.token()
            if token is None or not _is_running(token):
                self._on_built(self._building)

    def _on_init(self, args: tuple[Any, ...], _: object) -> None:
        self._settle()
        if self._building is not None:
            return
        tools, module = self._tools, args[0]
        if self._is_aside() or type(module).__module__ in _STATELESS:
            return
        tools.models.add(module)
        self._constructions += 1
        frame = _building_frame(module) if self._constructions <= _MOST_CONSTRUCTIONS else None
        if frame is None:
            return
        tools.frame.find()
        tools.succession.read_lows()
        building = self._building = _Building(module)

        def on_exit() -> None:
            # The stack sampler's thread may be the last to hold the frame; it is not listened to.
            building.left = tools.clock.mark()
            tools.listening.tell("watching construction", self._on_built, building, True)

        building.token = weakref.ref(_Exit(frame, on_exit))
        if self._recording.once.begin(self._construct, token=building.token):
            self._recording.once.settle = self._settle

    def _on_built(self, building: _Building, just_now: bool = False) -> None:
        if building is not self._building:
            return
        self._building, module = None, building.module
        del building.module
        self._recording.once.settle = None
        # A frame that is never freed has raised, and a traceback keeps it.
        left = None if just_now else building.left or self._construct.started
        spent = once.end_stretch(self._construct, left)
        self._built_s += spent.net_s
        if models.is_built(module):
            self._built.add(module)
            self._has_weights = self._has_weights or any(True for _ in module.parameters())
        if spent.net_s > _NOTABLE_S:
            self._loops.interrupt()

    def _on_load(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any] | None:
        if self._busy or self._is_aside():
            return None
        self._tools.frame.find()
        self._recording.once.begin(self._load)
        self._busy = True
        return (next(iter((*args, *kwargs.values())), None),)

    def _end_load(self, metric: str, *, counts: bool = True) -> None:
        self._busy = False
        if not counts:
            self._load.interrupt(foreign=True)
        spent = once.end_stretch(self._load, None if counts else self._load.started)
        if counts:
            self._parts_s[metric] = self._parts_s.get(metric, 0.0) + spent.net_s
        if spent.net_s > _NOTABLE_S:
            self._loops.interrupt()

    def _on_has_read(self, token: tuple[object], content: object) -> None:
        # Anything else that torch.load reads is data.
        is_checkpoint = isinstance(content, (nn.Module, Mapping))
        self._end_load("read_time", counts=is_checkpoint)
        if isinstance(content, nn.Module):
            self._tools.models.add(content)
        if is_checkpoint:
            files = [each for each in token if isinstance(each, (str, os.PathLike))]
            weighed = (self._weighed, checkpoint.weigh(content, files))
            self._weighed = max(weighed, key=lambda each: each.metrics.get("checkpoint_size", 0))

    def _on_copy(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any] | None:
        self._tools.loads += 1
        return self._on_load(args, kwargs)

    def _on_copied(self, token: tuple[nn.Module], result: object) -> None:
        self._end_load("copy_time")
        if result is not RAISED:
            self._tools.models.add(token[0])
            self._overwritten |= self._building is not None or token[0] in self._built
            if not self._matched:
                self._unmatched = unmatched(token[0], result)
                self._matched = self._unmatched is None

    def end(self) -> None:
        if self._building is not None:
            self._on_built(self._building)
        if self._parts_s:
            self._load.supply(Evidence(self._parts_s, loaded=self._unmatched))
            self._load.supply(self._weighed)
            self._recording.insert(1, self._load)
        if self._has_weights or self._built_s > _NOTABLE_S:
            if not self._has_weights:  # whether it is reported hangs on the clock
                self._recording.once.give_up(self._construct)
            self._construct.supply(Evidence(overwritten=self._overwritten))
            self._recording.insert(1, self._construct)
