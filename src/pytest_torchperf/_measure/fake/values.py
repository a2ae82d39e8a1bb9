"""Reads of values that do not exist. A logged number gets a stand-in, which may decide nothing."""

from __future__ import annotations

import contextlib
import dis
import linecache
import math
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy
import torch
from torch import Tensor

from ..._model.dry_runs import Refusal
from ..._probes import torch_private as private
from ..._probes.patching import Patch, Replaced
from ..._probes.timing.stacks import TORCH, is_ours
from .branches import asserting_lines, deciding_lines
from .tensors import TRACERS, lacks_values

#: Any ordinary number.
STAND_IN = 1.0
READS = "it reads a tensor's value"
_BRANCH = re.compile(r"\b(if|elif|while)\b(?!.*\bis(nan|inf|finite)\()")
#: What compares on behalf of an assertion.
_ASSERTING = ("_pytest.", "unittest.")


def _frames() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))


def _outside_torch() -> Iterator[FrameType]:
    return (
        f for f in _frames() if not (is_ours(f.f_code) or f.f_code.co_filename.startswith(TORCH))
    )


def _source(frame: FrameType | None) -> str:
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip() if frame else ""


class Untraceable(RuntimeError):
    """The code needs something that fake tensors lack. It is noted even if the code catches it."""

    def __init__(self, reason: str, operator: str = "", advice: str = "") -> None:
        frame = next(_outside_torch(), None)
        place = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""
        self.refusal = Refusal(reason, place, _source(frame)[:120], operator, advice)
        super().__init__(
            f"this cannot run on tensors without data: {self.refusal}\n{self.refusal.cure}"
        )
        if TRACERS:
            TRACERS[-1].refusal = TRACERS[-1].refusal or self.refusal


def is_importing() -> bool:
    return any(frame.f_code.co_filename == "<frozen importlib._bootstrap>" for frame in _frames())


def is_initializing() -> bool:
    return any(frame.f_globals is vars(torch.nn.init) for frame in _frames())


def is_choosing_a_token() -> bool:
    """Whether a function named `generate` is running, and no module inside it."""
    names = (frame.f_code.co_name for frame in _frames())
    return next((n for n in names if n in ("generate", private.module.call)), "") == "generate"


def current_line() -> tuple[str, int] | None:
    frame = next(_outside_torch(), None)
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


def is_on_a_branch() -> bool:
    """`float(x)` gives a plain float, whose use cannot be followed. The source has to tell."""
    if (frame := next(_outside_torch(), None)) is None:
        return False
    code = re.sub(r"([\"']).*?\1|#.*", "", _source(frame))
    return bool(_BRANCH.search(code)) or (
        "float(" in code and frame.f_lineno in deciding_lines(frame.f_code.co_filename)
    )


def names_a_stand_in() -> bool:
    """Whether the running line has a variable that holds one."""
    frame = next(_outside_torch(), None)
    variables = frame.f_locals if frame else {}
    return any(type(variables.get(name)) is StandIn for name in re.findall(r"\w+", _source(frame)))


def _steers(frame: FrameType) -> bool:
    """An assertion does not, nor does `min(best, loss)`."""
    code = frame.f_code
    if str(frame.f_globals.get("__name__")).startswith(_ASSERTING):
        return False
    if dis.opname[code.co_code[frame.f_lasti]].startswith(("CALL", "PRECALL", "CACHE")):
        return bool(_BRANCH.search(_source(frame)))
    return frame.f_lineno not in asserting_lines(code.co_filename)


def _is_finite(value: object) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def _deciding(name: str) -> Callable[..., Any]:
    def method(self: float, *other: Any) -> Any:
        # `x != x` looks for NaN. Every finite number compares alike with infinity, or with None.
        is_moot = other and (other[0] is self or not _is_finite(other[0]))
        if TRACERS and not is_moot and _steers(sys._getframe(1)):
            raise Untraceable(READS)
        return getattr(float, name)(self, *other)

    return method


def _computing(name: str) -> Callable[..., Any]:
    def method(self: float, *other: Any) -> Any:
        result = getattr(float, name)(self, *other)
        return StandIn(result) if type(result) in (float, int) else result

    return method


class StandIn(float):
    """What `item` gives for a value that does not exist. So does arithmetic on it."""

    __hash__ = float.__hash__

    def __index__(self) -> int:
        if TRACERS:
            raise Untraceable(READS)
        return float.__int__(self)

    __int__ = __index__

    def __format__(self, spec: str) -> str:
        """It stands in for counts too."""
        return format(float.__int__(self) if spec.endswith("d") else float(self), spec)

    def __reduce__(self) -> Any:
        return float, (float(self),)


for _name in ("lt", "le", "gt", "ge", "eq", "ne", "bool"):
    setattr(StandIn, f"__{_name}__", _deciding(f"__{_name}__"))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(StandIn, _method, _computing(_method))
for _method in ("__neg__", "__abs__", "__round__", "__ceil__", "__floor__", "__trunc__"):
    setattr(StandIn, _method, _computing(_method))


def _item(original: Any, tensor: Tensor) -> Any:
    if tensor.dtype is torch.bool or not TRACERS:
        return original(tensor)
    TRACERS[-1].guards_reads = True
    try:
        original(tensor)  # for the counts
    finally:
        TRACERS[-1].guards_reads = False
    return STAND_IN if TRACERS[-1].lets_steer(tensor) else StandIn(STAND_IN)


def _tolist(_: Any, tensor: Tensor) -> Any:
    if tensor.dtype is torch.bool or tensor.numel() > 2**20:
        raise Untraceable(READS)
    TRACERS[-1].guessed()
    return _nested(tensor.shape)


def _nested(shape: tuple[int, ...]) -> Any:
    return [_nested(shape[1:]) for _ in range(shape[0])] if shape else StandIn(STAND_IN)


def _numpy(_: Any, tensor: Tensor) -> Any:
    if tensor.dim() or not tensor.is_floating_point() or is_on_a_branch():
        raise Untraceable(READS)
    TRACERS[-1].guessed()
    return numpy.array(STAND_IN, numpy.float32)


def _reader(patch: Patch, without_values: Callable[[Any, Tensor], Any]) -> Any:
    original = patch.find()

    def read(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        inner = tensor.to_local() if hasattr(tensor, "placements") else tensor  # type: ignore[attr-defined]
        if TRACERS and lacks_values(inner):
            return without_values(original, tensor)
        return original(tensor, *args, **kwargs)

    return Replaced(patch, read)


@contextlib.contextmanager
def standing_in_for_values() -> Iterator[None]:
    with _reader(Patch.ITEM, _item), _reader(Patch.TOLIST, _tolist), _reader(Patch.NUMPY, _numpy):
        yield
