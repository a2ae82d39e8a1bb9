"""One dispatch mode, shared by every tally that is open."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch

from .. import dynamo
from .. import torch_private as private
from ..clock import Clock
from ..modules import ModuleCalls
from ..patching import Listening, Patch
from ..torch_private import dispatcher, modes
from . import keys, stack, waits
from .calls import Call, decomposes, describe, tensors
from .tally import Tally, is_accumulating

_DETACH = torch.ops.aten.detach.default

_DEVICE = torch.ops.prim.device.default


class Inspector:
    def __init__(self, listening: Listening, calls: ModuleCalls) -> None:
        self._listening, self._calls = listening, calls
        self._clock, self._errors = listening.clock, listening.errors
        self._mode: object = None
        self._tallies: dict[Tally, contextlib.ExitStack] = {}
        self._while_active = contextlib.ExitStack()
        self._read_taps: contextlib.ExitStack | None = None
        self._between_steps = False
        self._until_closed, self._tapped = contextlib.ExitStack(), False
        # Devices run backward on threads of their own.
        self._lock = threading.RLock()
        self._paused = 0
        #: The modes that lay beneath this one, while it is off for a pause.
        self._beneath: list[Any] | None = None
        self._forced = self._follows_autocast = False

    def pause(self, by: int) -> None:
        """1 when operators cease to be the measured work's, as in fetching a batch; then -1."""
        before = self._paused
        depth = self._paused = before + by
        if self._tallies and bool(before) != bool(depth):
            with self._clock:
                if depth:
                    self._beneath = stack.remove(self._mode)
                elif self._beneath is not None:
                    stack.insert(self._mode, self._beneath)
                    self._beneath = None
                    for tally in self._tallies:
                        tally.fetched()

    @property
    def active(self) -> bool:
        return bool(self._tallies)

    def _new_mode(self) -> object:
        # What is missing must show here, and not inside the user's operator or with the mode on.
        for names in (modes, dispatcher, private.tensor, private.tracing, private.autograd):
            names.require()
        Patch.INFERENCE.find(), Patch.PROFILER.find()
        return stack.new_mode(self.dispatch)

    def start(self, *, scan: bool = False, force: bool = False) -> Tally | None:
        """None where inspecting could change the work. `force` inspects under another mode."""
        self._mode = self._mode or self._new_mode()
        others = any(mode is not self._mode for mode in stack.opaque())
        # A profiler would see each operator twice.
        busy = others or modes.is_profiling()
        if not force and (busy or dynamo.is_tracing() or dynamo.in_backward()):
            return None
        tally, resources = Tally(scan=scan), contextlib.ExitStack()
        if not self._tallies:
            self._forced = force
            self._activate()
        elif self._beneath is None and not self._paused and self._mode not in stack.entered():
            return None  # it has made way for a profiler
        resources.enter_context(self._calls.followed_by(tally))
        self._tallies = {**self._tallies, tally: resources}
        return tally

    def stop(self, tally: Tally) -> None:
        if tally in self._tallies:
            listens = dispatcher.is_included(dispatcher.Key.Python)
            tally.spoiled |= not listens and self._beneath is None
            tally.autocast = self._follows_autocast
            self._tallies[tally].close()
            self._tallies = {each: own for each, own in self._tallies.items() if each is not tally}
            tally.storages.close()
            if not self._tallies:
                self._while_active.close()
                self._untap_reads()

    @contextlib.contextmanager
    def between_steps(self) -> Iterator[None]:
        """Each patch of `Tensor` empties Python's caches for it, so steps in a row share one."""
        self._between_steps = True
        try:
            yield
        finally:
            self._between_steps = False
            self._untap_reads()

    def _untap_reads(self) -> None:
        if self._read_taps is not None and not (self._tallies or self._between_steps):
            taps, self._read_taps = self._read_taps, None
            taps.close()

    @contextlib.contextmanager
    def inspecting(self, *, scan: bool = False, force: bool = False) -> Iterator[Tally | None]:
        __tracebackhide__ = True
        with self._clock:
            tally = self._errors.guard("inspecting", self.start, scan=scan, force=force)
        try:
            yield tally
        finally:
            if tally is not None:
                with self._clock:
                    self.stop(tally)

    def close(self) -> None:
        for tally in self._tallies:
            tally.spoiled = True
            self.stop(tally)
        self._untap_reads()
        self._until_closed.close()
        self._tapped = False

    def _activate(self) -> None:
        tap = self._listening.tap
        if not self._tapped:
            self._tapped = True
            for each in (
                tap(Patch.INFERENCE, lambda *_: True, stack.settle_keys),
                tap(Patch.AUTOCAST, lambda *_: True, self._on_autocast),
                tap(Patch.SET_AUTOCAST, lambda *_: True, self._on_autocast),
                tap(Patch.PROFILER, self._make_way),
            ):
                self._until_closed.enter_context(each)
        if self._read_taps is None:
            self._read_taps = contextlib.ExitStack()
            # On a CPU these two read values without calling any operator.
            for patch in (Patch.TOLIST, Patch.NUMPY):
                self._read_taps.enter_context(tap(patch, self._on_read, self._after_read))
        self._follow_autocast()
        self._while_active.callback(self._switch_off)
        if self._paused:
            self._beneath = stack.entered()
        else:
            modes.push(self._mode)

    def _switch_off(self) -> None:
        self._beneath = None
        stack.remove(self._mode)

    def _on_autocast(self, *_: object) -> None:
        if self._tallies:
            self._follow_autocast()

    def _follow_autocast(self) -> None:
        if not self._follows_autocast and keys.autocast_is_on():
            self._while_active.enter_context(keys.following_autocast())
            self._while_active.callback(setattr, self, "_follows_autocast", False)
            self._follows_autocast = True

    def _make_way(self, *_: object) -> None:
        """The test's profiler would see each operator twice."""
        for tally in self._tallies:
            tally.spoiled = True
        self._switch_off()

    def _on_read(self, *_: object) -> bool:
        for tally in () if self._paused else self._tallies:
            tally.reads.read()
            tally.reading = True
        return True

    def _after_read(self, *_: object) -> None:
        for tally in self._tallies:
            tally.reading = False

    def dispatch(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if func is _DEVICE and type(args[0]).__name__ == "DryTensor":
            return args[0].device  # torch asks many times for each operator
        if func is _DETACH and not types and not is_accumulating():
            return func(*args, **kwargs)  # autograd calls it for each tensor that it saves
        clock, thread = self._clock, self._listening.thread
        ours = clock.busy or thread.ident is None or thread.importing or dynamo.is_busy()
        # The mode stays on through a pause that another thread asked for.
        unseen = ours or self._paused
        clock.inspected_ops += not ours
        entered, as_called, in_parts = Clock.now(), keys.UNCHANGED, False
        try:
            # Under a mode of the test's own, the keys are lost with or without this one.
            if self._forced or not modes.is_entered(include_infra_modes=False):
                as_called = keys.restored(func)
            if not unseen:
                operator = describe(func)
                inputs = tensors((*args, *kwargs.values()) if kwargs else args)
                # Under inference_mode, composites arrive whole. A mode beneath must get them so.
                in_parts = (
                    operator.composite
                    and (self._forced or not stack.opaque())
                    and decomposes(func, types, inputs)
                )
                clock.own_s += Clock.now() - entered
        except Exception as error:
            self._spoil(error)
            unseen = True
        if in_parts:
            with as_called, stack.pushed(self._mode):
                return operator.call_kernel(
                    dispatcher.Key.CompositeImplicitAutograd, *args, **kwargs
                )
        inner: list[Call] = []
        with as_called:
            if types and not unseen and waits.has_dtensor(types):
                with stack.pushed(waits.inside_dtensor(inner)):
                    out = func(*args, **kwargs)
            else:
                out = func(*args, **kwargs)
        if unseen:
            return out
        with self._lock, clock, private.tensor.no_overrides():
            try:
                call = Call(operator, args, kwargs, inputs, out, inner)
                for tally in self._tallies:
                    tally.add(call)
            except Exception as error:
                self._spoil(error)
        return out

    def _spoil(self, error: Exception) -> None:
        self._errors.note("counting operators", error)
        for tally in self._tallies:
            tally.spoiled = True
