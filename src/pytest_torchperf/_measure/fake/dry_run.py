"""One test, or one shared fixture, on fake tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from ..._model.dry_runs import Kernels
from .checkpoints import shapes_only
from .gpu import like_a_gpu
from .leftovers import Leftovers
from .tracer import Tracer


class DryRun:
    def __init__(self, kernels: Kernels, older: Iterable[object]) -> None:
        """`older` leads to objects that will outlive it, besides modules and models."""
        self._kernels, self._leftovers = kernels, Leftovers(older)
        self._tracer = Tracer(self._leftovers.journal, self._leftovers.note_imports)
        self._tracer.is_dry = True
        self._undo = contextlib.ExitStack()

    def begin(self) -> None:
        self._undo.enter_context(self._tracer.tracing())
        self._undo.enter_context(shapes_only())
        if self._kernels == "cuda":
            self._undo.enter_context(like_a_gpu())

    def end(self) -> None:
        self._undo.close()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        with self._tracer.paused():
            yield

    def protect(self, value: object) -> None:
        self._leftovers.journal.add([value])

    def tidy(self) -> None:
        """Takes the fake tensors out of all that is older than the run."""
        self._leftovers.remove()
