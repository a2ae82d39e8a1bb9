"""Times what starting a device costs, wherever the test's code triggers it.

The driver and torch's runtime start in functions that can be wrapped. A context is created later,
inside whichever operator first reaches its device, and a kernel is compiled inside its first
launch. Those show only afterwards, so a thread looks for their signs and books the call in which
the test was stuck until then. Creating contexts ahead of time would be simpler, but which device
the work wants is not known, and a context takes hundreds of megabytes of it.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..clock import Clock
from ..patching import Patch, Replaced
from ..system.unpatched import system
from ..timing.stacks import other_threads
from ..torch_private import MissingName
from . import binaries
from .backends import Backend, Cuda

#: Between looks while a first context is due, and while a further one is merely possible.
_KEEN_S, _RELAXED_S = 0.004, 0.02
#: How long after the runtime's start a context counts as due.
_DUE_S = 5.0
#: A look this late was kept waiting for the interpreter's lock, not for a processor.
_LOCKED_OUT_S = 0.1
#: A wrapped call that returns sooner found its work already done.
_NOTHING_S = 0.001


def _position(thread: int) -> object:
    """The instruction at which a thread stands; if it waits for other threads, theirs."""
    frames = other_threads()
    own = frames.get(thread)
    if own is not None and own.f_globals.get("__name__") != "threading":
        frames = {thread: own}
    return {key: (id(frame), frame.f_lasti) for key, frame in frames.items()}


class Starts:
    """Books each start through `book`, and passes a device that got a context to `found`."""

    def __init__(
        self,
        backends: Sequence[Backend],
        book: Callable[[float, str], None],
        found: Callable[[Backend, int], None],
    ) -> None:
        self._backends, self._book, self._found = backends, book, found
        self._cuda = next((each for each in backends if isinstance(each, Cuda)), None)
        self._process, self._test_thread = system.getpid(), threading.get_ident()
        self._patches = contextlib.ExitStack()
        self._inside = self._posted = False
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._lookout: threading.Thread | None = None
        self._awaited: list[int] = []
        self._compiles = False
        self._stamp: object = None
        self._position: object = None
        self._looked = self._stuck_since = self._due_until = 0.0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        try:
            for backend in self._backends:
                if not (backend.opaque or backend.running()):
                    kind, name = backend.kind, backend.kind.upper()
                    # Operators look it up on the module, from C++; two submodules import it.
                    self._wrap(Patch.RUNTIME, kind, f"initializing {name}", "memory", "random")
                    self._wrap(Patch.DRIVER, kind, f"starting the {name} driver")
            self._post_lookout()
            yield
        finally:
            self._patches.close()
            self._closed.set()
            if self._lookout is not None and system.getpid() == self._process:
                self._lookout.join()
            self._awaited, self._compiles = [], False

    def _wrap(self, patch: Patch, kind: str, what: str, *importers: str) -> None:
        in_place = self._patches.enter_context(contextlib.ExitStack())

        def timed() -> Any:
            __tracebackhide__ = True
            if self._inside or self._closed.is_set() or system.getpid() != self._process:
                return original()
            self._inside, began = True, Clock.now()
            try:
                result = original()
            finally:
                self._inside = False
            if (spent := Clock.now() - began) >= _NOTHING_S:
                self._book(spent, what)
            in_place.close()
            self._due_until = Clock.now() + _DUE_S
            self._post_lookout()
            return result

        with contextlib.suppress(MissingName):
            original = patch.find(kind)
            in_place.enter_context(Replaced(patch, timed, kind, importers))

    def _post_lookout(self) -> None:
        cuda = self._cuda
        if cuda is None or self._posted or not cuda.has_context or not cuda.running():
            return
        self._posted = True  # first, since counting the devices may pass through a wrapper
        self._awaited = [index for index in cuda.indices() if not cuda.started(index)]
        running = (index for index in cuda.indices() if index not in self._awaited)
        self._compiles = any(binaries.compiles(index) for index in running)
        self._stamp = binaries.cache_stamp()
        self._looked = self._stuck_since = Clock.now()
        if self._awaited or self._compiles:
            self._lookout = threading.Thread(
                target=self._keep, name="torchperf-devices", daemon=True
            )
            self._lookout.start()

    def _keep(self) -> None:
        while self._awaited or self._compiles:
            if self._closed.wait(_KEEN_S if Clock.now() < self._due_until else _RELAXED_S):
                return
            try:
                self._look(_position(self._test_thread))
            except RuntimeError:  # the test's own next call to the driver reports this
                self._awaited, self._compiles = [], False

    def settle(self) -> None:
        """At the edge of a timing: book what came before it, so that none lands across it."""
        if self._awaited or self._compiles:
            self._look(None)

    def _look(self, position: object) -> None:
        with self._lock:
            assert self._cuda is not None
            started = [index for index in self._awaited if self._cuda.started(index)]
            signs = [f"creating the CUDA context on cuda:{index}" for index in started]
            for index in started:
                self._compiles = self._compiles or binaries.compiles(index)
                self._found(self._cuda, index)
                self._due_until = 0.0
            if self._compiles and (stamp := binaries.cache_stamp()) != self._stamp:
                self._stamp = stamp
                signs.append("compiling CUDA kernels")
            now = Clock.now()
            moved = position is None or position != self._position
            if signs:
                locked_out = moved and now - self._looked > _LOCKED_OUT_S
                began = self._looked if locked_out else self._stuck_since
                self._book(now - began, " and ".join(signs))
            if signs or position is None:
                self._stuck_since = now
            elif moved:
                self._stuck_since = self._looked if now - self._looked < _LOCKED_OUT_S else now
            self._position, self._looked = position, now
            # Last, since `settle` skips the lock once nothing is awaited.
            self._awaited = [index for index in self._awaited if index not in started]
