"""Finds the call with which each token of a generation begins, and then listens for it."""

from __future__ import annotations

import contextlib
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from ..._probes import models
from ..._probes import torch_private as private
from ..._probes.clock import Mark
from ..._probes.instruments import Instruments
from ..._probes.patching import Patch

#: The loop may run inside a module, or inside a wrapper of that.
_DEEPEST = 2


@dataclass(eq=False)
class _Callee:
    """A module or a compiled function, and when the first generation called it."""

    target: object
    depth: int
    #: The models that it runs.
    models: list[nn.Module]
    marks: list[Mark] = field(default_factory=list)

    def weights(self) -> frozenset[tuple[int, int]]:
        parts = (part for model in self.models for part in model.modules())
        own = (tensor for part in parts for _, tensor in models.own_tensors(part))
        return frozenset((id(each), each.numel()) for each in own if not nn.parameter.is_lazy(each))


def _kind(target: object) -> object:
    return getattr(target, "__code__", None) if inspect.isroutine(target) else type(target)


def _choose(callees: list[_Callee]) -> tuple[_Callee, bool] | None:
    """The one that begins each token, and whether the prompt goes through it too."""
    weights = {each: each.weights() for each in callees}
    sizes = {each: sum(size for _, size in own) for each, own in weights.items()}
    # An activation or a sampler may be called twice for one token, so weights decide.
    fits = [each for each in callees if sizes[each] or not (each.depth or any(sizes.values()))]
    if not (repeated := [each for each in fits if len(each.marks) > 1]):
        return None
    main = max(repeated, key=lambda each: (-each.depth, sizes[each], -len(each.marks)))
    peers = [each for each in callees if each.depth == main.depth]
    # One model may take the prompt as it is, and the later tokens through a compiled function.
    ways = [each for each in peers if weights[each] == weights[main]] if sizes[main] else [main]
    main = max(ways, key=lambda each: len(each.marks))
    if main is not ways[0] and len(ways[0].marks) == 1:
        return main, False
    return next(each for each in peers if len(each.marks) == len(main.marks)), True


class Landmarks:
    """Calls `on_token` as each token after the first begins, once it has learnt where that is."""

    def __init__(self, tools: Instruments, on_token: Callable[[], None]) -> None:
        self._tools, self._on_token, self._base = tools, on_token, tools.calls.depth
        #: Patching a class makes Python forget what it had cached, so the taps stay in place.
        self.taps = contextlib.ExitStack()
        self._callees: dict[tuple[int, int], _Callee] | None = None
        #: For each running module, whether the calls inside it are of interest.
        self._open: list[bool] = []
        self._chosen: Callable[[], object] = lambda: None
        self._kind: object = None
        self._depth, self._takes_prompt = -1, True
        #: Calls of it so far in this generation; None between generations.
        self._calls: int | None = None

    @contextlib.contextmanager
    def learning(self) -> Iterator[None]:
        """Around the first generation."""
        tools, self._callees = self._tools, {}
        self.taps.enter_context(tools.calls.held())
        if private.COMPILER in sys.modules:
            self.taps.enter_context(tools.listening.tap(Patch.COMPILED_CALL, self._on_compiled))
        with tools.calls.followed_by(self):
            yield

    def learn(self) -> tuple[list[Mark], bool]:
        """When its later tokens began, and whether any model ran at all."""
        callees, self._callees = list((self._callees or {}).values()), None
        if (choice := _choose(callees)) is None:
            return [], bool(callees)
        (chosen, self._takes_prompt), calls = choice, self._tools.calls
        self._chosen, self._kind = weakref.ref(chosen.target), _kind(chosen.target)
        self._depth = chosen.depth
        if self._base or chosen.depth:
            self.taps.enter_context(calls.followed_by(self))
        else:  # far cheaper, since the modules inside it go untold
            calls.top = self
            self.taps.callback(setattr, calls, "top", None)
        return chosen.marks[self._takes_prompt :], True

    def forget(self) -> None:
        """The tokens are told in another way."""
        self._callees = None
        self.taps.close()

    def listen(self, *, on: bool) -> None:
        self._calls = 0 if on else None

    def _called(self, target: object, find_models: Callable[[], list[nn.Module]]) -> bool:
        """Returns whether it is the first call of it, while learning."""
        depth = self._tools.calls.depth - self._base
        if self._callees is not None:
            if depth > _DEEPEST or not all(self._open):
                return False
            if (key := (id(target), depth)) not in self._callees:
                self._callees[key] = _Callee(target, depth, find_models())
            self._callees[key].marks.append(self._tools.mark())
            return len(self._callees[key].marks) == 1
        if depth == self._depth and self._calls is not None:
            chosen = self._chosen()  # each generation may make its own
            if target is chosen or (chosen is None and _kind(target) is self._kind):
                self._calls += 1
                if self._calls > self._takes_prompt:
                    self._on_token()
        return False

    def enter(self, module: nn.Module, *_: Any) -> None:
        self._open.append(self._called(module, lambda: [module]))

    def leave(self, *_: Any) -> None:
        del self._open[-1:]

    def _on_compiled(self, *_: Any) -> None:
        """No module's call is seen inside compiled code."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_name in ("tell", "tapped"):
            frame = frame.f_back
        if frame.f_code.co_name == private.COMPILED_WRAPPER:
            fn, args, kwargs = map(frame.f_locals.get, ("fn", "args", "kwargs"))
            self._called(fn, lambda: models.reachable(fn, args, kwargs))
