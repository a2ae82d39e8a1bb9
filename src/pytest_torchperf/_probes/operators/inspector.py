"""One dispatch mode, shared by every tally that is open."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, is_in_torch_dispatch_mode

from .. import dynamo
from ..clock import Clock
from ..modules import ModuleCalls
from ..patching import Listening
from . import keys
from .calls import Call, decomposes, describe, run_parts, tensors
from .tally import Tally

_C: Any = torch._C
_PYTHON_KEYS = (_C.DispatchKey.Python, _C.DispatchKey.PythonTLSSnapshot)


class _Mode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, inspector: Inspector) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._inspector = inspector

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Otherwise a compiled function that is called under the mode stays eager for good.
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # torch's way imports the whole compiler; `hidden` does the same job without.
        return False

    @dynamo.hidden
    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        __tracebackhide__ = True
        return self._inspector.dispatch(func, types, args, kwargs or {})


def _settle_keys(*_: object) -> None:
    """Leaving `inference_mode` restores the keys from before a push or pop that happened inside."""
    for key in _PYTHON_KEYS:
        _C._dispatch_tls_set_dispatch_key_included(key, _C._len_torch_dispatch_stack() > 0)


def _modes() -> list[Any]:
    return [_C._get_dispatch_stack_at(i) for i in range(_C._len_torch_dispatch_stack())]


# `with mode` also saves and restores global flags, which only works in strict order.
def _insert(mode: _Mode, beneath: list[Any]) -> None:
    """Below the modes that have been entered since. torch's own keep their fixed places."""
    above = [each for each in _modes() if each not in beneath and not hasattr(each, "_mode_key")]
    for _ in above:
        _C._pop_torch_dispatch_stack(None)
    for each in (mode, *above):
        _C._push_on_torch_dispatch_stack(each)


def _remove(mode: _Mode) -> list[Any] | None:
    """Returns the modes beneath it, or None if it was not on in this thread."""
    modes = _modes()
    if mode not in modes:
        return None
    place = modes.index(mode)
    for _ in modes[place:]:
        _C._pop_torch_dispatch_stack(None)
    for each in modes[place + 1 :]:
        _C._push_on_torch_dispatch_stack(each)
    return modes[:place]


class Inspector:
    def __init__(self, listening: Listening, calls: ModuleCalls) -> None:
        self._listening, self._calls = listening, calls
        self._clock, self._errors = listening.clock, listening.errors
        self._mode = _Mode(self)
        self._tallies: dict[Tally, contextlib.ExitStack] = {}
        self._while_active = contextlib.ExitStack()
        self._until_closed: contextlib.ExitStack | None = None
        # Devices run backward on threads of their own.
        self._lock = threading.RLock()
        self._paused = 0
        #: The modes that lay beneath this one, while it is off for a pause.
        self._beneath: list[Any] | None = None
        self._forced = self._follows_autocast = False

    @property
    def paused(self) -> int:
        """Above zero while operators are not the measured work's, as in fetching a batch."""
        return self._paused

    @paused.setter
    def paused(self, depth: int) -> None:
        before, self._paused = self._paused, depth
        if self._tallies and bool(before) != bool(depth):
            with self._clock:
                if depth:
                    self._beneath = _remove(self._mode)
                elif self._beneath is not None:
                    _insert(self._mode, self._beneath)
                    self._beneath = None

    @property
    def active(self) -> bool:
        return bool(self._tallies)

    def start(self, *, scan: bool = False, force: bool = False) -> Tally | None:
        """None where inspecting could change the work. `force` inspects under another mode."""
        others = any(mode is not self._mode for mode in _modes())
        # A profiler would see each operator twice.
        busy = others or _C._autograd._profiler_enabled()
        if not force and (busy or dynamo.is_tracing() or dynamo.in_backward()):
            return None
        tally, resources = Tally(scan=scan), contextlib.ExitStack()
        if not self._tallies:
            self._forced = force
            self._activate()
        elif self._beneath is None and not self._paused and self._mode not in _modes():
            return None  # it has made way for a profiler
        resources.enter_context(self._calls.followed_by(tally))
        self._tallies = {**self._tallies, tally: resources}
        return tally

    def stop(self, tally: Tally) -> None:
        if tally in self._tallies:
            listens = _C._dispatch_tls_is_dispatch_key_included(_PYTHON_KEYS[0])
            tally.spoiled |= not listens and self._beneath is None
            tally.autocast = self._follows_autocast
            self._tallies[tally].close()
            self._tallies = {each: own for each, own in self._tallies.items() if each is not tally}
            tally.storages.close()
            if not self._tallies:
                self._while_active.close()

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
        if self._until_closed is not None:
            self._until_closed.close()
            self._until_closed = None

    def _activate(self) -> None:
        tap = self._listening.tap
        if self._until_closed is None:
            self._until_closed = contextlib.ExitStack()
            for each in (
                tap(torch.inference_mode, "__exit__", lambda *_: True, _settle_keys),
                tap(torch.autocast, "__enter__", lambda *_: True, self._on_autocast),
                tap(torch, "set_autocast_enabled", lambda *_: True, self._on_autocast),
                tap(torch.autograd.profiler, "_run_on_profiler_start", self._make_way),
            ):
                self._until_closed.enter_context(each)
        # On a CPU these two read values without calling any operator.
        for name in ("tolist", "numpy"):
            self._while_active.enter_context(tap(torch.Tensor, name, self._on_read))
        self._follow_autocast()
        self._while_active.callback(self._switch_off)
        if self._paused:
            self._beneath = _modes()
        else:
            _C._push_on_torch_dispatch_stack(self._mode)

    def _switch_off(self) -> None:
        self._beneath = None
        _remove(self._mode)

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

    def _on_read(self, *_: object) -> None:
        if not self.paused:
            for tally in self._tallies:
                tally.reads.read()

    def dispatch(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        clock, thread = self._clock, self._listening.thread
        ours = clock.busy or thread.ident is None or thread.importing or dynamo.is_busy()
        # The mode stays on through a pause that another thread asked for.
        unseen = ours or self._paused
        clock.inspected_ops += not ours
        entered, as_called, in_parts = Clock.now(), keys.UNCHANGED, False
        try:
            # Under a mode of the test's own, the keys are lost with or without this one.
            if self._forced or not is_in_torch_dispatch_mode(include_infra_modes=False):
                as_called = keys.restored(func)
            if not unseen:
                operator = describe(func)
                inputs = tensors(args) + tensors(list(kwargs.values())) if kwargs else tensors(args)
                # Under inference_mode, composites arrive whole. A mode beneath must get them so.
                in_parts = (
                    operator.composite
                    and (self._forced or not _C._len_torch_dispatch_stack())
                    and decomposes(func, types, inputs)
                )
                clock.own_s += Clock.now() - entered
        except Exception as error:
            self._spoil(error)
            unseen = True
        if in_parts:
            with as_called:
                _C._push_on_torch_dispatch_stack(self._mode)
                try:
                    return run_parts(func, args, kwargs)
                finally:
                    _C._pop_torch_dispatch_stack(None)
        with as_called:
            out = func(*args, **kwargs)
        if unseen:
            return out
        with self._lock, clock, _C.DisableTorchFunction():
            try:
                call = Call(operator, args, kwargs, inputs, out)
                for tally in self._tallies:
                    tally.add(call)
            except Exception as error:
                self._spoil(error)
        return out

    def _spoil(self, error: Exception) -> None:
        self._errors.note("counting operators", error)
        for tally in self._tallies:
            tally.spoiled = True
