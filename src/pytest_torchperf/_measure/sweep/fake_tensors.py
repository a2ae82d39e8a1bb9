"""Runs code on fake tensors, which have shapes and devices but take no memory."""

from __future__ import annotations

import contextlib
import logging
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..._model.sweeps import Fault, SizeOutcome
from ..._probes import dynamo
from ..._probes.operators.calls import describe, is_dense, tensors
from ..._probes.operators.stack import new_mode
from ..._probes.operators.storages import key_of
from ..._probes.patching import Thread
from ..._probes.torch_private import fake, tree

_READS = ("item", "_local_scalar_dense")
#: Operators whose result holds the values that they were given.
_COPIES = ("repeat", "clone", "_to_copy", "to", "contiguous")
#: Any ordinary number: a loss that is only logged.
_STAND_IN = 1.0


class Untraceable(RuntimeError):
    """The code needs something that fake tensors do not have."""


class Shadows:
    """Gives each operator fake twins of the real tensors, which are thus never written to.

    The fake mode's own conversion really runs `step += 1`, and hides a view's base from counting.
    """

    def __init__(self, mode: Any, on_real: Callable[[Tensor], None], thread: Thread) -> None:
        self._mode, self._on_real, self._thread = mode, on_real, thread
        self._twins: dict[int, tuple[Tensor, Tensor]] = {}
        #: By storage, the values of each `arange`: positions, which are known without data.
        self._ranges: dict[int | None, range] = {}
        #: Bytes that were really allocated, outside torch, and then made into tensors.
        self.real_bytes = 0
        #: Floats that were read and given a stand-in.
        self.guesses = 0
        #: Operators ran after such a read; backward ran.
        self.went_on = self.trained = False
        #: The operator that raised, and the shapes that it was given.
        self._failed = ""

    def mode(self) -> Any:
        return new_mode(self._dispatch)

    def stopped(self, outcome: SizeOutcome, error: Exception, fault: Fault) -> SizeOutcome:
        """The trace has raised: through the size's fault, or through tracing's own."""
        if isinstance(error, Untraceable):
            doubt = str(error)
        elif isinstance(error, fake.ReadsValue):
            doubt = "it reads a tensor's value"
        elif isinstance(error, fake.SizedByValues):
            doubt = f"the shape that {describe(error.func).name} gives depends on values"
        elif isinstance(error, fake.Unsupported):
            doubt = f"{describe(error.func).name} has no fake implementation"
        elif fault.kind != "shape error" and not fault.deliberate:
            doubt = f"tracing {'make_input ' * fault.in_input}raised {fault.text}"
        else:
            return replace(outcome, fault=replace(fault, operator=self._failed))
        return replace(outcome, doubt=doubt + (f". {fault.line}" if fault.line else ""))

    def _twin(self, tensor: Tensor) -> Any:
        if isinstance(tensor, fake.Tensor):
            return tensor
        if id(tensor) not in self._twins:
            if not is_dense(tensor) or type(tensor).__torch_dispatch__ != Tensor.__torch_dispatch__:
                raise Untraceable("it uses a sparse, quantized, nested or subclassed tensor")
            self._on_real(tensor)
            with fake.no_modes():
                self._twins[id(tensor)] = tensor, self._make(tensor)
        return self._twins[id(tensor)][1]

    def _make(self, tensor: Tensor) -> Any:
        if tensor.numel() == 1 and not tensor.requires_grad and not tensor.is_meta:
            # Step counters and flags keep their value, in a copy.
            convert = self._mode.fake_tensor_converter.from_real_tensor
            return convert(self._mode, tensor.detach().clone(), make_constant=True)
        meta = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
        return fake.Tensor(self._mode, meta, tensor.device)

    def _positions(self, indices: object) -> range | None:
        """The values of a tensor that holds all of an `arange`, and not just a slice of it."""
        if not self._ranges or not isinstance(indices, Tensor):
            return None
        known = self._ranges.get(key_of(indices))
        whole = known and (len(known), 1) in zip(indices.shape, indices.stride(), strict=True)
        return known if whole else None

    def _check_positions(self, rows: int, indices: object) -> None:
        """Fake lookups check no index, so a length beyond a position table would seem to work."""
        known = self._positions(indices)
        if known and known.stop > rows:
            raise IndexError(f"index out of range: {known.stop} positions in a table of {rows}")

    def _check_lookup(self, name: str, args: Any) -> None:
        if name == "embedding":
            self._check_positions(len(args[0]), args[1])
        elif name == "index_select" and args[0].dim():
            self._check_positions(args[0].size(args[1]), args[2])
        elif name == "index" and not any(each.dtype == torch.bool for each in tensors(args[1])):
            for rows, indices in zip(args[0].shape, args[1], strict=False):
                self._check_positions(rows, indices)

    def _follow_positions(self, name: str, func: Any, args: Any, kwargs: Any, out: Any) -> None:
        known = self._positions(args[0]) if args else None
        if name == "arange" and args[2:] in ((), (1,)) and all(type(n) is int for n in args):
            self._ranges[key_of(out)] = range(*args)
        elif known and name == "add" and type(args[1]) is int and len(args) == 2 and not kwargs:
            self._ranges[key_of(out)] = range(known.start + args[1], known.stop + args[1])
        elif known and name in _COPIES and out.dtype in (torch.int32, torch.int64):
            self._ranges[key_of(out)] = known
        elif self._ranges and not getattr(func, "is_view", False):
            for tensor in tensors(out):
                self._ranges.pop(key_of(tensor), None)

    def _dispatch(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        operator = describe(func)
        name = operator.name
        if name.startswith("prim::"):
            return func(*args, **kwargs)
        if self._thread.importing:  # a module's constants outlive the trace
            with fake.no_modes():
                return func(*args, **kwargs)
        if "c10d" in name:
            raise Untraceable("it communicates with other ranks")
        if name.startswith("lift_fresh"):
            self.real_bytes += args[0].numel() * args[0].element_size()
            return func(*args)
        args, kwargs = tree.map_only(Tensor, self._twin, (args, kwargs))
        self.went_on |= self.guesses > 0 and operator.counted and name not in _READS
        self.trained |= dynamo.in_backward()
        try:
            self._check_lookup(name, args)
            out = func(*args, **kwargs)
        except fake.ReadsValue:
            if name not in _READS or not args[0].is_floating_point():
                raise
            self.guesses += 1
            return _STAND_IN
        except Exception:
            shapes = " ".join(str(list(each.shape)) for each in tensors(args)[:6])
            self._failed = f"`{name}` was given {shapes}"
            raise
        self._failed = ""
        self._follow_positions(name, func, args, kwargs, out)
        return out


@contextlib.contextmanager
def faking(on_real: Callable[[Tensor], None], thread: Thread) -> Iterator[Shadows]:
    """New tensors are fake. Enter the result's `mode` too, inside any mode that counts."""
    fake.require(), tree.require()
    # A fallback kernel would allocate its arguments for real.
    mode = fake.Mode(allow_non_fake_inputs=True, allow_fallback_kernels=False)
    log = logging.getLogger(fake.Mode.__module__)
    disabled, log.disabled = log.disabled, True
    try:
        with warnings.catch_warnings(), torch.compiler.set_stance("force_eager"), mode:
            warnings.simplefilter("ignore")
            yield Shadows(mode, on_real, thread)
    finally:
        log.disabled = disabled
        # An enclosing autocast would hand its fake casts of the weights to the next real call.
        torch.clear_autocast_cache()
