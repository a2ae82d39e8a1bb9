"""Operators whose results are known, or can be chosen, though their arguments have no values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..._probes.operators.calls import describe, tensors
from ..._probes.torch_private import fake
from .shapes import Answer, Placed, Question, mapped
from .tensors import Layout, lacks_values, new_fake
from .values import is_choosing_a_token, is_initializing

if TYPE_CHECKING:
    from .tracer import Tracer

UNKNOWN = object()
_PAGE = 4096
_Rule = Callable[["Tracer", Any, Any, dict[str, Any]], Any]


def has_dimensions(answer: Answer) -> bool:
    """Whether its result is neither a scalar nor empty."""
    return isinstance(answer.out, Placed) and bool(answer.out.layout.shape) and any(answer.sizes)


def _filled(tracer: Tracer, func: Any, args: Any, kwargs: Any, value: float) -> Any:
    answer = Question(func, args, kwargs).answer
    if (
        answer.floats
        or not isinstance(answer.out, Placed)
        or not tracer.real.has_room(0, answer.others)
    ):
        return UNKNOWN
    shape, stride, _, dtype, device = answer.out.layout
    return tracer.real.own(
        torch.empty_strided(shape, stride, dtype=dtype, device=device).fill_(value)
    )


def _constant(value: Callable[[Any], float | None]) -> _Rule:
    def rule(tracer: Tracer, func: Any, args: Any, kwargs: Any) -> Any:
        known = value(args)
        return UNKNOWN if known is None else _filled(tracer, func, args, kwargs, known)

    return rule


def _equality(args: Any) -> bool | None:
    """The parts of `isfinite`. The numbers of a healthy run are finite."""
    if args[0] is args[1]:
        return True
    return False if isinstance(args[1], float) and math.isinf(args[1]) else None


def _token(args: Any) -> int | None:
    """One from the middle of the vocabulary, which ends no generation."""
    return args[0].size(-1) // 2 if args[0].dim() and is_choosing_a_token() else None


def _check_rows(rows: int, indices: object) -> None:
    """Fake lookups check no index, so a length beyond a position table would seem to work."""
    if not isinstance(indices, Tensor) or indices.dtype not in (torch.int32, torch.int64):
        return
    is_known = indices.numel() and not (lacks_values(indices) or indices.is_meta)
    if is_known and (last := int(indices.max())) >= rows:
        raise IndexError(f"index out of range: {last + 1} positions in a table of {rows}")


def _lookup(_: Tracer, func: Any, args: Any, __: Any) -> Any:
    name = describe(func).name
    if name == "embedding":
        _check_rows(len(args[0]), args[1])
    elif name == "index_select" and args[0].dim():
        _check_rows(args[0].size(args[1]), args[2])
    return UNKNOWN


def _index(_: Tracer, func: Any, args: Any, __: Any) -> Any:
    """A real mask says how many rows it picks."""
    indices: list[Tensor | None] = []
    for each in args[1]:
        is_mask = each is not None and each.dtype is torch.bool and not lacks_values(each)
        indices += each.nonzero().unbind(1) if is_mask else [each]
    for rows, each in zip(args[0].shape, indices, strict=False):
        _check_rows(rows, each)
    return Question(func, (args[0], indices), {}).faked()


def _grouped(_: Tracer, func: Any, args: Any, kwargs: Any) -> Any:
    """Its fake version takes only bfloat16, but the real one takes any floats."""
    if not args[0].is_floating_point() or args[0].dtype is not args[1].dtype:
        return UNKNOWN
    narrow = [new_fake(Layout.of(each)._replace(dtype=torch.bfloat16)) for each in args[:2]]
    layout = Question(func, (*narrow, *args[2:]), kwargs).answer.out.layout
    return new_fake(layout._replace(dtype=args[0].dtype))


@functools.cache
def _lstm_parts() -> int:
    """Versions of oneDNN differ in this. In the smallest layer, each part takes one page."""
    with fake.no_dispatch():
        ones = functools.partial(torch.ones, dtype=torch.float32, device="cpu")
        given = (ones(1, 1, 1), ones(4, 1), ones(4, 1), ones(4), ones(4), ones(1, 1), ones(1, 1))
        out = torch.mkldnn_rnn_layer(*given, False, [], 2, 1, 1, True, False, False, True)
    return out[3].numel() // _PAGE


def _lstm_workspace(steps: int, batch: int, inputs: int, hidden: int) -> int:
    """The bytes that oneDNN keeps for backward in float32: gates, outputs and several of states."""

    def padded(width: int) -> int:
        width += -width % 16
        return width + 16 * (width % 256 == 0)

    states = [padded(max(inputs, hidden))] * (_lstm_parts() - 4) + [hidden] * 2
    parts = [steps * padded(4 * hidden), steps * padded(hidden)]
    parts += [2 * (steps + 1) * width for width in states]
    return sum(size + -size % _PAGE for size in (4 * batch * part for part in parts))


def _lstm(_: Tracer, func: Any, args: Any, kwargs: Any) -> Any:
    """Its fake version keeps nothing for backward."""
    if not torch.is_grad_enabled():
        return UNKNOWN
    size = _lstm_workspace(*args[0].shape, args[10])  # type: ignore[call-arg]
    workspace = new_fake(Layout((size,), (1,), 0, torch.uint8, args[0].device))
    return (*Question(func, args, kwargs).faked()[:3], workspace)


def _collective(tracer: Tracer, func: Any, args: Any, kwargs: Any) -> Any:
    """The group is given empty tensors, and its own handle on the work comes back."""
    originals: dict[int, Tensor] = {}

    def emptied(tensor: Tensor) -> Tensor:
        empty = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        originals[id(empty)] = tensor
        return empty

    given = mapped(args, Tensor, emptied)
    if describe(func).name == "c10d::alltoall_base_":
        given = (*given[:3], [], [], *given[5:])
    tracer.real.spoil(tensors(args[0]))
    return mapped(func(*given, **kwargs), Tensor, lambda each: originals.get(id(each), each))


_RULES: dict[str, _Rule] = {
    **dict.fromkeys(("zeros_like", "new_zeros", "isnan", "isinf"), _constant(lambda _: 0)),
    **dict.fromkeys(("ones_like", "new_ones"), _constant(lambda _: 1)),
    **dict.fromkeys(("full_like", "new_full"), _constant(lambda args: args[-1])),
    # `trunc_normal_` draws again while any value is out of bounds.
    "any": _constant(lambda _: False if is_initializing() else None),
    "eq": _constant(_equality),
    "ne": _constant(lambda args: None if (equal := _equality(args)) is None else not equal),
    **dict.fromkeys(("argmax", "multinomial"), _constant(_token)),
    **dict.fromkeys(("embedding", "index_select"), _lookup),
    "index": _index,
    "_grouped_mm": _grouped,
    "mkldnn_rnn_layer": _lstm,
    # GradScaler's flag stays at "no overflow".
    "_amp_foreach_non_finite_check_and_unscale_": lambda *_: None,
    "_c10d_functional::wait_tensor": lambda _, __, args, ___: args[0],
}


def of(tracer: Tracer, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = describe(func).name
    rule = _collective if name.startswith("c10d::") else _RULES.get(name)
    return UNKNOWN if rule is None or "out" in kwargs else rule(tracer, func, args, kwargs)
