"""The `torchperf` fixture."""

from __future__ import annotations

import contextlib
import copy
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from torch import nn

from .._measure import batches, once
from .._measure.caller import Caller, spread
from .._measure.checkpoint import loading as checkpoint
from .._measure.forward import measure_forward
from .._measure.recorder import Recorder
from .._measure.recording import Recording
from .._measure.serving.alternating import ROLES, raising_as
from .._measure.serving.comparison import measure_comparison
from .._measure.serving.generation import measure_generation
from .._measure.serving.tokens import drained
from .._measure.so_far import SoFar
from .._measure.wrappers import Batches
from .._model.observation import Evidence, Measurement

__tracebackhide__ = True
_P = ParamSpec("_P")
_T = TypeVar("_T")
_U = TypeVar("_U")
_M = TypeVar("_M", bound=nn.Module)


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"a measurement's name must be text that is not empty, not {name!r}")


def _check_count(label: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise ValueError(f"{label} must be a whole number of at least {least}, not {value!r}")


def _check_callable(label: str, value: object) -> None:
    if not callable(value):
        raise TypeError(
            f"{label} takes a callable and then its arguments, not a {type(value).__name__}: "
            "pass `f, x`, not `f(x)`"
        )


class TorchPerf:
    """Measures the work that it wraps. In mode "off", each method just runs it once."""

    def __init__(self, recording: Recording | None) -> None:
        self._recorded = recording
        self._loops = batches.BatchLoops(recording) if recording else None
        #: By the model's `id`, which a later object may reuse.
        self._built: dict[int, tuple[weakref.ref[nn.Module], Recorder]] = {}
        self._name: str | None = None
        self._setup: Callable[[], object] | None = None
        self._calls: int | None = None
        self._items: int | None = None

    @property
    def _recording(self) -> Recording | None:
        """Once the test's body has ended, as in a fixture's teardown, nothing is measured."""
        return None if self._recorded is None or self._recorded.tools.ended else self._recorded

    def using(
        self,
        *,
        name: str | None = None,
        setup: Callable[[], object] | None = None,
        calls: int | None = None,
        items: int | None = None,
    ) -> TorchPerf:
        """The same methods, with a name, an untimed `setup` before each call, a cap on calls, or
        the number of `items` that each call or step handles.
        """
        other = copy.copy(self)
        if name is not None:
            _check_name(name)
            other._name = name
        if setup is not None:
            if not callable(setup):
                raise TypeError(f"setup must be a callable that takes no arguments, not {setup!r}")
            other._setup = setup
        if calls is not None:
            _check_count("calls", calls, 1)
            other._calls = calls
        if items is not None:
            _check_count("items", items, 1)
            other._items = int(items)
        return other

    def _prepared(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return spread(self._setup() if self._setup else None, args, kwargs)

    def construct(self, factory: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Build a model once, and return it."""
        _check_callable("construct", factory)
        args, kwargs = self._prepared(args, kwargs)
        if self._recording is None:
            return factory(*args, **kwargs)
        with once.measured(self._recording, "construct", self._name) as recorder:
            model = factory(*args, **kwargs)
        if isinstance(model, nn.Module):
            self._built[id(model)] = weakref.ref(model), recorder
            once.scan_later(self._recording, recorder, model)
        return model

    def load(self, model: _M, source: checkpoint.Source, /, **options: Any) -> _M:
        """Read a checkpoint into the model once. `options` go to `load_state_dict`."""
        if not isinstance(model, nn.Module):
            raise TypeError(f"load takes the model first, then the source, not {model!r:.60}")
        if self._setup is not None:
            self._setup()
        if (recording := self._recording) is None:
            checkpoint.copy(model, checkpoint.read(source), options)
            return model
        tools = recording.tools
        with once.measured(recording, "load", self._name) as recorder:
            saved = checkpoint.read(source)
            with tools.clock:
                read_s = recorder.so_far()
            loaded = checkpoint.copy(model, saved, options)
        with tools.clock:
            parts_s = {
                "read_time": read_s,
                "copy_time": max(0.0, recorder.step.spent.net_s - read_s),
            }
            recorder.supply(Evidence(parts_s, loaded=loaded))
            recorder.supply(
                tools.errors.guard("weighing", checkpoint.weigh, saved.content, saved.files)
                or Evidence()
            )
            once.scan_later(recording, recorder, model)
            if (built := self._built.get(id(model))) and built[0]() is model:
                built[1].supply(Evidence(overwritten=True))
        return model

    def forward(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
        """Call `fn` many times, and return the first call's result."""
        _check_callable("forward", fn)
        if self._recording is None:
            args, kwargs = self._prepared(args, kwargs)
            return fn(*args, **kwargs)
        caller = Caller(self._recording.tools, fn, args, kwargs, self._setup)
        result: _T = measure_forward(self._recording, caller, self._name, self._calls, self._items)
        return result

    def generate(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Generate many times, measuring `prefill` and `decode`, and return the first result.

        If `fn` returns an iterator, its items are the tokens, and come back as a list.
        """
        _check_callable("generate", fn)
        if self._recording is None:
            args, kwargs = self._prepared(args, kwargs)
            return drained(fn(*args, **kwargs))
        caller = Caller(self._recording.tools, fn, args, kwargs, self._setup)
        return measure_generation(self._recording, caller, self._name, self._calls, self._items)

    def compare(
        self,
        reference: Callable[..., _T],
        candidate: Callable[..., _U],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[_T, _U]:
        """Alternate two callables on the same arguments, and return both first results."""
        variants = dict(zip(ROLES, (reference, candidate), strict=True))
        for role, fn in variants.items():
            if not callable(fn):
                raise TypeError(
                    f"compare takes two callables and then their arguments, but its {role} is a "
                    f"{type(fn).__name__}: pass `f, g, x`, not `f(x), g(x)`"
                )
        if (recording := self._recording) is None:
            with raising_as("reference"):
                first = self.forward(reference, *args, **kwargs)
            with raising_as("candidate"):
                return first, self.forward(candidate, *args, **kwargs)
        callers = [
            Caller(recording.tools, fn, args, kwargs, self._setup) for fn in variants.values()
        ]
        results: tuple[_T, _U] = measure_comparison(
            recording, callers, self._name, self._calls, self._items
        )
        return results

    def batches(self, iterable: Iterable[_T]) -> Batches[_T]:
        """Wrap a loader, or any iterable, so that each step of the loop over it is measured."""
        if not (hasattr(iterable, "__iter__") or hasattr(iterable, "__getitem__")):
            raise TypeError(f"batches takes an iterable, not a {type(iterable).__name__}")
        if self._loops is None or self._recording is None:
            return iterable  # type: ignore[return-value]
        caller = sys._getframe(1)
        return self._loops.batches(
            iterable, (caller.f_code, caller.f_lasti), self._name, self._items
        )

    def epochs(self, count: int) -> Iterable[int]:
        """0, 1, ... up to `count`, timing each epoch."""
        _check_count("the number of epochs", count, 0)
        return (
            range(count)
            if self._recording is None
            else batches.Epochs(self._recording, count, self._name, self._items)
        )

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Measure a `with` block once."""
        _check_name(name)
        if self._recording is None:
            yield
        else:
            with once.measured(self._recording, "phase", name) as recorder:
                recorder.scope.items = self._items
                yield

    def sweep(
        self,
        fn: Callable[..., Any],
        make_input: Callable[[Any], object],
        sizes: Iterable[int | tuple[int, ...]],
        predict: Iterable[int | tuple[int, ...]] = (),
    ) -> Sequence[Any]:
        """Measure `fn(make_input(size))` at each size, and trace the `predict` sizes."""
        from .._measure.sweep import measure_sweep

        _check_callable("sweep", fn)
        return measure_sweep(
            self._recording,
            fn,
            make_input,
            sizes,
            predict,
            name=self._name,
            setup=self._setup,
            calls=self._calls,
        )

    @property
    def results(self) -> Mapping[str, Measurement]:
        """The measurements so far, by name."""
        return {} if self._recorded is None else SoFar(self._recorded)
