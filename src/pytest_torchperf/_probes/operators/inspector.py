"""One dispatch mode, shared by every tally that is open."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .. import dynamo
from ..clock import Clock
from ..modules import ModuleCalls
from ..taps import Listening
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


class Inspector:
    def __init__(self, listening: Listening, calls: ModuleCalls) -> None:
        self._listening, self._calls = listening, calls
        self._ledger, self._guard = listening.ledger, listening.guard
        self._mode = _Mode(self)
        self._tallies: dict[Tally, contextlib.ExitStack] = {}
        self._while_active = contextlib.ExitStack()
        self._until_closed: contextlib.ExitStack | None = None
        # Devices run backward on threads of their own.
        self._lock = threading.RLock()
        #: Above zero while operators are not the measured work's, as in fetching a batch.
        self.paused = 0

    @property
    def active(self) -> bool:
        return bool(self._tallies)

    def start(self, *, scan: bool = False, force: bool = False) -> Tally | None:
        """None where inspecting could change the work. `force` inspects under another mode."""
        others = _C._len_torch_dispatch_stack() - bool(self._tallies)
        # A profiler would see each operator twice.
        busy = others > 0 or _C._autograd._profiler_enabled()
        if not force and (busy or dynamo.is_tracing() or dynamo.in_backward()):
            return None
        tally, resources = Tally(scan=scan), contextlib.ExitStack()
        if not self._tallies:
            self._activate()
        resources.enter_context(self._calls.followed_by(tally))
        self._tallies = {**self._tallies, tally: resources}
        return tally

    def stop(self, tally: Tally) -> None:
        if tally in self._tallies:
            tally.spoiled |= not _C._dispatch_tls_is_dispatch_key_included(_PYTHON_KEYS[0])
            self._tallies[tally].close()
            self._tallies = {each: own for each, own in self._tallies.items() if each is not tally}
            tally.storages.close()
            if not self._tallies:
                self._while_active.close()

    @contextlib.contextmanager
    def inspecting(self, *, scan: bool = False, force: bool = False) -> Iterator[Tally | None]:
        __tracebackhide__ = True
        with self._ledger:
            tally = self._guard.run("inspecting", self.start, scan=scan, force=force)
        try:
            yield tally
        finally:
            if tally is not None:
                with self._ledger:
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
            leaving = tap(torch.inference_mode, "__exit__", lambda *_: True, _settle_keys)
            self._until_closed.enter_context(leaving)
        # On a CPU these two read values without calling any operator.
        for name in ("tolist", "numpy"):
            self._while_active.enter_context(tap(torch.Tensor, name, self._on_read))
        # `with mode` also saves and restores global flags, which only works in strict order.
        _C._push_on_torch_dispatch_stack(self._mode)
        self._while_active.callback(self._pop)

    def _pop(self) -> None:
        if self._listening.thread.ident != threading.get_ident():
            return
        above = []
        stack = [_C._get_dispatch_stack_at(i) for i in range(_C._len_torch_dispatch_stack())]
        if any(mode is self._mode for mode in stack):
            while (mode := _C._pop_torch_dispatch_stack(None)) is not self._mode:
                above.append(mode)
        for mode in reversed(above):
            _C._push_on_torch_dispatch_stack(mode)

    def _on_read(self, *_: object) -> None:
        if not self.paused:
            for tally in self._tallies:
                tally.reads.read()

    def dispatch(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        ledger, thread = self._ledger, self._listening.thread
        if ledger.busy or thread.ident is None or thread.importing or dynamo.is_busy():
            return func(*args, **kwargs)
        ledger.inspected_ops += 1
        if self.paused:
            return func(*args, **kwargs)
        entered = Clock.now()
        try:
            operator = describe(func)
            inputs = tensors(args) + tensors(list(kwargs.values())) if kwargs else tensors(args)
            # Under inference_mode, composite operators arrive whole.
            in_parts = operator.composite and decomposes(func, types, inputs)
        except Exception as error:
            self._spoil(error)
            return func(*args, **kwargs)
        ledger.own_s += Clock.now() - entered
        if in_parts:
            _C._push_on_torch_dispatch_stack(self._mode)
            try:
                return run_parts(func, args, kwargs)
            finally:
                _C._pop_torch_dispatch_stack(None)
        out = func(*args, **kwargs)
        with self._lock, ledger, _C.DisableTorchFunction():
            try:
                call = Call(operator, args, kwargs, inputs, out)
                for tally in self._tallies:
                    tally.add(call)
            except Exception as error:
                self._spoil(error)
        return out

    def _spoil(self, error: Exception) -> None:
        self._guard.note("counting operators", error)
        for tally in self._tallies:
            tally.spoiled = True
