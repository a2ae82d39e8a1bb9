"""The dispatch mode that decides, for each operator, whether it really runs.

Weights, and all that is computed from them, are fake. What code reads back stays real: integers
and booleans such as token ids and masks, scalars, and small tables that depend on no weight.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ..._model.dry_runs import Refusal
from ..._probes import dynamo
from ..._probes.operators import keys, stack
from ..._probes.operators.calls import Operator, decomposes, describe, is_dense, tensors
from ..._probes.torch_private import dispatcher, fake, modes
from . import known_results
from .real_tensors import RealTensors
from .rebinding import rebinding
from .shapes import Question, has_fractions
from .tensors import DEVICE, TRACERS, DryTensor, is_fake
from .values import (
    READS,
    STAND_IN,
    Untraceable,
    current_line,
    is_importing,
    is_on_a_branch,
    names_a_stand_in,
    standing_in_for_values,
)

if TYPE_CHECKING:
    from .rollback import Journal

_TOO_MUCH_IMPORTED = "an import builds more than 1 GiB of tensors, and those have to be real"
_BUILD_LATER = "Fix: build the model in a function that the test calls."


@functools.cache
def _written(func: Any) -> list[tuple[int, str]]:
    """Place and name of the arguments that it writes to. Batch norm does not declare its own."""
    norms = "batch_norm" in describe(func).name and "backward" not in describe(func).name
    return [
        (place, each.name)
        for place, each in enumerate(getattr(func, dispatcher.schema).arguments)
        if (each.alias_info and each.alias_info.is_write) or (norms and "running" in each.name)
    ]


def _is_foreign(kind: type) -> bool:
    return kind is not DryTensor and kind.__torch_dispatch__ != Tensor.__torch_dispatch__  # type: ignore[attr-defined]


class Tracer:
    def __init__(
        self, journal: Journal | None = None, before: Callable[[], None] = lambda: None
    ) -> None:
        """`journal` gets the older tensors that may change. `before` precedes each fake result."""
        self._journal, self._before, self._is_paused = journal, before, False
        self.mode = stack.new_mode(self._in_mode, transparent=True)
        #: The first thing that could not be done, and the last operator if it raised.
        self.refusal: Refusal | None = None
        self.failed = ""
        #: Bytes that were really allocated, outside torch, and then made into tensors.
        self.real_bytes = 0
        #: Values that were read and given a stand-in; operators ran after that; backward ran.
        self.guesses, self.went_on, self.trained = 0, False, False
        #: The line that last read one.
        self.guessed_at: tuple[str, int] | None = None
        #: A dry run may communicate, and has no real run to be checked against.
        self.is_dry = False
        self.guards_reads = False
        self.real = RealTensors()

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Afterwards, every tensor that was there before holds what it did."""
        fake.require(), modes.require()
        with contextlib.ExitStack() as undo:
            undo.enter_context(torch.compiler.set_stance("force_eager"))
            undo.enter_context(standing_in_for_values())
            undo.enter_context(rebinding())
            # An enclosing autocast would hand its fake casts of the weights to the next real call.
            undo.callback(torch.clear_autocast_cache)
            undo.callback(self.real.put_back)
            TRACERS.append(self)
            undo.callback(TRACERS.remove, self)
            modes.push(self.mode)
            undo.callback(stack.remove, self.mode)
            yield

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        TRACERS.remove(self)
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False
            TRACERS.append(self)

    def on_weight(self, tensor: Tensor) -> None:
        """This real tensor may be given a fake gradient, or fake data."""
        if self._journal is None:
            return
        if nn.parameter.is_lazy(tensor):
            if self._journal.knows(tensor):
                raise Untraceable("it would fill a shared model's lazy modules with fake weights")
        elif not self.real.is_own(tensor):
            self._journal.note_tensor(tensor)

    def guessed(self) -> None:
        self.guesses, self.guessed_at = self.guesses + 1, current_line()

    def lets_steer(self, tensor: Tensor) -> bool:
        """A sweep's step may branch on its loss, since the sizes that ran show if that matters."""
        return not self.is_dry and has_fractions(tensor.dtype)

    def _in_mode(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if func is DEVICE and is_fake(args[0]):
            return args[0].fake_device
        # DTensor works out shapes under a fake mode of its own.
        if self._is_paused or fake.mode_at(fake.slot) is not None:
            return func(*args, **kwargs)
        return self.dispatch(func, types, args, kwargs, in_mode=True)

    def dispatch(
        self, func: Any, types: Any, args: Any, kwargs: dict[str, Any], in_mode: bool = False
    ) -> Any:
        __tracebackhide__ = True
        if func is DEVICE and is_fake(args[0]):
            return args[0].fake_device
        if any(map(_is_foreign, types)):
            return NotImplemented
        operator = describe(func)
        if operator.call_kernel is None:
            raise Untraceable(f"`{operator.name}` has no fake version", operator.name)
        inputs = tensors(args) + tensors(list(kwargs.values())) if kwargs else tensors(args)
        if operator.composite and decomposes(func, (), inputs):
            with keys.restored(func), stack.pushed(self.mode) if in_mode else keys.UNCHANGED:
                return operator.call_kernel(
                    dispatcher.Key.CompositeImplicitAutograd, *args, **kwargs
                )
        if operator.name.startswith("lift_fresh"):
            self.real_bytes += args[0].nbytes
            return self.real.own(func(*args))
        for tensor in inputs:
            if tensor.requires_grad and not is_fake(tensor) and tensor.is_leaf:
                self.on_weight(tensor)
        has_fakes = any(map(is_fake, inputs))
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        if not has_fakes and (is_view or operator.name.startswith(("prim::", "profiler::"))):
            return func(*args, **kwargs)
        self.went_on |= self.guesses > 0 and operator.computes and not _reads(func)
        self.trained = self.trained or dynamo.in_backward()
        self.failed = ""
        try:
            return self._compute(func, operator, args, kwargs, inputs, has_fakes)
        except (fake.ReadsValue, fake.SizedByValues, fake.Unsupported) as error:
            raise _refusal(operator.name, error) from None
        except Exception as error:
            if "no fake impl registered" in str(error):  # `custom_op` has no class for it
                raise _refusal(operator.name, error) from None
            shapes = " ".join(str(list(each.shape)) for each in inputs[:6])
            self.failed = f"`{operator.name}` was given {shapes}"
            raise

    def _compute(
        self,
        func: Any,
        operator: Operator,
        args: Any,
        kwargs: dict[str, Any],
        inputs: list[Tensor],
        has_fakes: bool,
    ) -> Any:
        __tracebackhide__ = True
        if "c10d" in operator.name and not self.is_dry:
            raise Untraceable("it communicates with other ranks")
        if _reads(func):
            readable = not has_fakes and not any(map(self.real.is_spoiled, inputs))
            return func(*args, **kwargs) if readable else self._read(operator.name, args[0])
        if operator.name == "arange" and self._is_guessed(args[:2]):
            raise Untraceable("the shape that `arange` gives depends on values")
        written = tensors([args[n] if n < len(args) else kwargs.get(k) for n, k in _written(func)])
        if not has_fakes and self._can_run(func, args, kwargs, inputs, written):
            return self.real.run(func, args, kwargs, written)
        if not has_fakes and is_importing():  # a module's constants outlive the trace
            out = func(*args, **kwargs)
            if self.is_dry and not written and not self.real.has_room_in_imports(out):
                raise Untraceable(_TOO_MUCH_IMPORTED, advice=_BUILD_LATER)
            return out
        self._before()
        if (out := known_results.of(self, func, args, kwargs)) is not known_results.UNKNOWN:
            return out
        out = Question(func, args, kwargs).faked()
        self.real.spoil(written)
        return out

    def _can_run(
        self, func: Any, args: Any, kwargs: Any, inputs: list[Tensor], written: list[Tensor]
    ) -> bool:
        operator, device = describe(func), kwargs.get("device")
        if (device.type == "meta") if device else any(each.is_meta for each in inputs):
            return True
        if not all(map(self.real.is_known, inputs)):
            return False
        if not all(map(is_dense, inputs)) or "c10d" in operator.name:
            return True
        if written:
            return all(map(self.real.may_write, written))
        try:
            answer = Question(func, args, kwargs).answer
        except Exception:
            if not inputs:
                raise
            return True  # the real operator may do what its fake version cannot, or says why not
        if answer.floats and (operator.random or "empty" in operator.name):
            is_blank = not inputs or operator.name.endswith("_like") or "new_" in operator.name
            if is_blank and known_results.has_dimensions(answer):
                return False
        return self.real.has_room(answer.floats, answer.others)

    def _is_guessed(self, numbers: Any) -> bool:
        """Torch takes a stand-in as any float, so the line has to tell."""
        if not self.guesses or float not in map(type, numbers):
            return False
        return self.guessed_at == current_line() or names_a_stand_in()

    def _read(self, name: str, tensor: Tensor) -> float:
        __tracebackhide__ = True
        if name != "_local_scalar_dense" or not (
            self.guards_reads
            or self.lets_steer(tensor)
            or (has_fractions(tensor.dtype) and not is_on_a_branch())
        ):
            raise Untraceable(READS)
        self.guessed()
        return STAND_IN if has_fractions(tensor.dtype) else int(STAND_IN)


def _reads(func: Any) -> bool:
    return torch.Tag.data_dependent_output in func.tags


def _refusal(name: str, error: Exception) -> Untraceable:
    if isinstance(error, fake.ReadsValue):
        return Untraceable(READS)
    if isinstance(error, fake.SizedByValues):
        return Untraceable(f"the shape that `{name}` gives depends on values")
    return Untraceable(f"`{name}` has no fake version", name)
