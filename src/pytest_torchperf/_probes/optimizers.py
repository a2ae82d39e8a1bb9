"""Optimizer steps, through torch's global hook."""

from __future__ import annotations

import contextlib
import itertools
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator

from torch.compiler import is_compiling
from torch.optim.optimizer import Optimizer

from . import dynamo
from .patching import Listening, Patch
from .torch_private import training

_NESTING_FRAMES = 16


def _is_nested() -> bool:
    """A wrapper's step, or a subclass's, calls another step, and each fires the hook."""
    frames = itertools.islice(traceback.walk_stack(sys._getframe(1)), _NESTING_FRAMES)
    wrappers = (frame.f_code for frame, _ in frames if frame.f_code.co_name == "wrapper")
    return sum(training.step_hooks in code.co_names for code in wrappers) > 1


class Optimizers:
    def __init__(self, listening: Listening) -> None:
        self._listening = listening
        self.steps = 0
        self._nests = False
        self.listener: Callable[[Optimizer], None] | None = None
        #: Told first, and of every step: of those inside another step or inside backward too.
        self.followers: list[Callable[[Optimizer], None]] = []
        #: The one that stepped last; and of the others, the value of `steps` at their latest step.
        self._last: Callable[[], Optimizer | None] = lambda: None
        self._earlier: weakref.WeakKeyDictionary[Optimizer, int] = weakref.WeakKeyDictionary()

    def since(self, steps: int) -> list[Optimizer]:
        """The optimizers that have stepped since `self.steps` had this value."""
        self._note_last()
        return [optimizer for optimizer, latest in self._earlier.items() if latest > steps]

    def _note_last(self) -> None:
        if (last := self._last()) is not None:
            self._earlier[last] = self.steps

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        @dynamo.hidden
        def after_step(optimizer: Optimizer, *_: object) -> None:
            if not is_compiling():
                self._listening.tell("watching optimizers", self._stepped, optimizer)

        # Registering it would take the number that the test's own next hook is to get.
        hooks = Patch.STEP_HOOK.find()
        hooks[key := min([0, *hooks]) - 1] = after_step
        try:
            yield
        finally:
            hooks.pop(key, None)

    def _stepped(self, optimizer: Optimizer) -> None:
        for follower in self.followers:
            follower(optimizer)
        if dynamo.in_backward():
            return
        # Walking the stack is dear, and an optimizer that has stepped alone will go on doing so.
        again = self._last() is optimizer
        if (self._nests or not (again or optimizer in self._earlier)) and _is_nested():
            self._nests = True
            return
        if not again:
            self._note_last()
            self._last = weakref.ref(optimizer)
        self.steps += 1
        if self.listener is not None:
            self.listener(optimizer)
