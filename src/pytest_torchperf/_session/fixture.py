"""The `torchperf` fixture."""

from __future__ import annotations

import contextlib
import copy
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ParamSpec, Protocol, TypeVar

from torch import nn

from .._measure import batches
from .._measure import once as oneoff
from .._measure.caller import spread
from .._measure.checkpoint import loading as checkpoint
from .._measure.forward import measure_forward
from .._measure.loop import Loop
from .._measure.meter import Meter
from .._model.record import Measurement

_P = ParamSpec("_P")
_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)
_M = TypeVar("_M", bound=nn.Module)


class _SizedIterable(Protocol[_T_co]):
    def __iter__(self) -> Iterator[_T_co]: ...

    def __len__(self) -> int: ...


def _check_name(name: object) -> None:
    __tracebackhide__ = True
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"a measurement's name must be text that is not empty, not {name!r}")


def _check_count(label: str, value: object, least: int) -> None:
    __tracebackhide__ = True
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise ValueError(f"{label} must be a whole number of at least {least}, not {value!r}")


def _check_callable(label: str, value: object) -> None:
    __tracebackhide__ = True
    if not callable(value):
        raise TypeError(
            f"{label} takes a callable and then its arguments, not a {type(value).__name__}: "
            "pass `f, x`, not `f(x)`"
        )


class TorchPerf:
    """Measures the work that it wraps. In mode "off", each method just runs it once."""

    def __init__(self, meter: Meter | None) -> None:
        self._meter = meter
        self._loops = batches.Loops(meter) if meter else None
        #: By the model's `id`, which a later object may reuse.
        self._built: dict[int, tuple[weakref.ref[nn.Module], oneoff.OneOff]] = {}
        #: What `results` last gave, and each loop's steps then. A test may read it very often.
        self._given: dict[str, Measurement] = {}
        self._settled: dict[Loop, int] = {}
        self._name: str | None = None
        self._setup: Callable[[], object] | None = None
        self._calls: int | None = None

    def using(
        self,
        *,
        name: str | None = None,
        setup: Callable[[], object] | None = None,
        calls: int | None = None,
    ) -> TorchPerf:
        """The same methods, with a name, an untimed `setup` before each call, or a cap on calls."""
        __tracebackhide__ = True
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
        return other

    def _prepared(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        __tracebackhide__ = True
        return spread(self._setup() if self._setup else None, args, kwargs)

    def construct(self, factory: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Build a model once, and return it."""
        __tracebackhide__ = True
        _check_callable("construct", factory)
        args, kwargs = self._prepared(args, kwargs)
        if self._meter is None:
            return factory(*args, **kwargs)
        with oneoff.measured(self._meter, "construct", self._name) as once:
            model = factory(*args, **kwargs)
        if isinstance(model, nn.Module):
            self._meter.models.add(model)
            self._built[id(model)] = weakref.ref(model), once
            oneoff.LateScan(self._meter, once.record, model)
        return model

    def load(self, model: _M, source: checkpoint.Source, /, **options: Any) -> _M:
        """Read a checkpoint into the model once. `options` go to `load_state_dict`."""
        __tracebackhide__ = True
        if not isinstance(model, nn.Module):
            raise TypeError(f"load takes the model first, then the source, not {model!r:.60}")
        if self._setup is not None:
            self._setup()
        meter = self._meter
        if meter is None:
            checkpoint.copy(model, checkpoint.read(source), options)
            return model
        with oneoff.measured(meter, "load", self._name) as once:
            saved = checkpoint.read(source)
            read_s = once.so_far()
            remark = checkpoint.copy(model, saved, options)
        with meter.clock:
            once.record.metrics.update(read_time=read_s, copy_time=max(0.0, once.net_s - read_s))
            checkpoint.explain(once.record)
            checkpoint.remark_on_copy(meter, once.record, remark)
            meter.errors.guard(
                "weighing", checkpoint.weigh, meter, once.record, saved.content, saved.files
            )
            meter.models.add(model)
            oneoff.LateScan(meter, once.record, model)
            if (built := self._built.get(id(model))) and built[0]() is model:
                built[1].note_overwritten()
        return model

    def forward(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
        """Call `fn` many times, and return the first call's result."""
        __tracebackhide__ = True
        _check_callable("forward", fn)
        if self._meter is None:
            args, kwargs = self._prepared(args, kwargs)
            return fn(*args, **kwargs)
        result: _T = measure_forward(
            self._meter, fn, args, kwargs, name=self._name, setup=self._setup, calls=self._calls
        )
        return result

    def batches(self, iterable: Iterable[_T]) -> _SizedIterable[_T]:
        """Wrap a loader, or any iterable, so that each step of the loop over it is measured."""
        __tracebackhide__ = True
        if not (hasattr(iterable, "__iter__") or hasattr(iterable, "__getitem__")):
            raise TypeError(f"batches takes an iterable, not a {type(iterable).__name__}")
        if self._loops is None:
            return iterable  # type: ignore[return-value]
        caller = sys._getframe(1)
        return self._loops.batches(iterable, (caller.f_code, caller.f_lasti), self._name)

    def epochs(self, count: int) -> Iterable[int]:
        """0, 1, ... up to `count`, timing each epoch."""
        __tracebackhide__ = True
        _check_count("the number of epochs", count, 0)
        return (
            range(count) if self._meter is None else batches.epochs(self._meter, count, self._name)
        )

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Measure a `with` block once."""
        __tracebackhide__ = True
        _check_name(name)
        if self._meter is None:
            yield
        else:
            with oneoff.measured(self._meter, "phase", name):
                yield

    def sweep(
        self,
        fn: Callable[..., Any],
        make_input: Callable[[Any], object],
        sizes: Iterable[int | tuple[int, ...]],
        predict: Iterable[int | tuple[int, ...]] = (),
    ) -> Sequence[Any]:
        """Measure `fn(make_input(size))` at each size, and trace the `predict` sizes."""
        __tracebackhide__ = True
        from .._measure.sweep import measure_sweep

        _check_callable("sweep", fn)
        return measure_sweep(
            self._meter,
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
        meter = self._meter
        if meter is None:
            return {}
        with meter.clock:
            for loop in meter.unfinished:
                if isinstance(loop, Loop) and self._settled.get(loop) != loop.steps:
                    self._settled[loop] = loop.steps
                    meter.errors.guard("completing a loop", loop.settle)
            given = self._given
            for record in meter.records:
                if record.name not in given or given[record.name].metrics != record.metrics:
                    metrics = MappingProxyType(dict(record.metrics))
                    given[record.name] = Measurement(record.name, metrics)
            return {record.name: given[record.name] for record in meter.records}
