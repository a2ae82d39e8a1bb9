"""FLOPs of single operators, and the memory that fused ones hold inside.

A multiply-add counts as two. Elementwise work is left out, as in torch's own counter.
"""

from __future__ import annotations

import functools
import math
import platform
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import flop_registry

from .. import torch_private as private

Arguments = tuple[Any, ...]

_X86 = platform.machine().lower() in ("x86_64", "amd64")
#: oneDNN pads channels to this with AVX-512, and to half of it with AVX2.
_BLOCK = 16

#: Operators that deserve a formula. One that has none is reported.
_HEAVY = re.compile(
    r"conv(?!ert)|attention|rnn|lstm|gru|mm$|matmul|linear$|linear_dynamic|transformer|fft"
    r"|^_?linalg_(?!vector_norm|check|cross)|dist_(forward|backward)|cholesky|solve"
)


def _rows(tensor: Tensor) -> int:
    return tensor.numel() // max(1, tensor.size(-1))


def _lengths(tokens: Tensor) -> list[int]:
    """Sequence lengths of a batch, which is ragged under a padding mask."""
    if tokens.is_nested:
        return [int(size[0]) for size in private.tensor.nested_sizes(tokens).tolist()]
    return [tokens.size(-2)] * math.prod(tokens.shape[:-2])


def _convolution(weight: Tensor, given: Tensor, made: Tensor, transposed: bool) -> int:
    return 2 * (given if transposed else made).numel() * math.prod(weight.shape[1:])


def _convolution_backward(args: Arguments, _: Any) -> int:
    # torch's formula forgets the groups in the weight gradient.
    return _convolution(args[2], args[1], args[0], args[7]) * sum(args[10][:2])


def _attention(query: Tensor, key: Tensor, value: Tensor) -> tuple[int, int]:
    """The products that give the scores and the output."""
    scores = 2 * _rows(query) * key.size(-2)
    return scores * query.size(-1), scores * value.size(-1)


def _attention_backward(args: Arguments, _: Any) -> int:
    scores, output = _attention(*args[1:4])
    return 3 * scores + 2 * output


def _multi_head(query: Tensor, key: Tensor, width: int) -> int:
    pairs = zip(_lengths(query), _lengths(key), strict=True)
    return sum(4 * (q + k) * width**2 + 4 * q * k * width for q, k in pairs)


def _encoder_layer(args: Arguments, _: Any) -> int:
    feed_forward = 2 * sum(_lengths(args[0])) * (args[14].numel() + args[16].numel())
    return _multi_head(args[0], args[0], args[1]) + int(feed_forward)


def _recurrent(tokens: Tensor, weights: Any) -> int:
    return 2 * _rows(tokens) * sum(weight.numel() for weight in weights if weight.dim() == 2)


def _trilinear(args: Arguments, _: Any) -> int:
    shapes = []
    for tensor, added in zip(args[:3], args[3:6], strict=True):
        sizes = iter(tensor.shape)
        shapes.append(
            [1 if dim in added else next(sizes) for dim in range(tensor.dim() + len(added))]
        )
    return 2 * math.prod(map(max, *shapes))


def _grouped(args: Arguments, _: Any) -> int:
    """Each row, column or slice belongs to one group, so their sizes do not matter."""
    left, right = args[:2]
    if left.dim() > right.dim():
        return int(2 * left.size(1) * right.numel())
    return int(2 * left.numel() * right.size(-1))


_PRODUCTS = ("mm", "bmm", "_int_mm")
_ADDED_PRODUCTS = ("addmm", "addmm_", "_addmm_activation", "addbmm", "baddbmm_")
_FLOPS: dict[str, Callable[[Arguments, Any], int]] = {
    "convolution": lambda args, out: _convolution(args[1], args[0], out, args[6]),
    "_convolution": lambda args, out: _convolution(args[1], args[0], out, args[6]),
    "convolution_backward": _convolution_backward,
    "_scaled_dot_product_flash_attention_for_cpu": lambda args, _: sum(_attention(*args[:3])),
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
    "_scaled_dot_product_attention_math_for_mps": lambda args, _: sum(_attention(*args[:3])),
    "_native_multi_head_attention": lambda args, _: _multi_head(args[0], args[1], args[3]),
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "mkldnn_rnn_layer": lambda args, _: _recurrent(args[0], args[1:3]),
    "mkldnn_rnn_layer_backward": lambda args, _: 2 * _recurrent(args[0], args[1:3]),
    "_cudnn_rnn": lambda args, _: _recurrent(args[0], args[1]),
    "_cudnn_rnn_backward": lambda args, _: 2 * _recurrent(args[0], args[1]),
    # torch has formulas for mm, bmm and addmm, but they are slow beside how often they are needed.
    **dict.fromkeys(_PRODUCTS, lambda args, _: 2 * args[0].numel() * args[1].size(-1)),
    **dict.fromkeys(_ADDED_PRODUCTS, lambda args, _: 2 * args[1].numel() * args[2].size(-1)),
    **dict.fromkeys(("mv", "dot"), lambda args, _: 2 * args[0].numel()),
    "addmv": lambda args, _: 2 * args[1].numel(),
    "_trilinear": _trilinear,
    "_grouped_mm": _grouped,
}


@functools.cache
def _is_heavy(name: str) -> bool:
    return _HEAVY.search(name) is not None


def flops(name: str, packet: Any, args: Arguments, kwargs: dict[str, Any], out: Any) -> int | None:
    """None for a heavy operator that has no formula, or none for these arguments."""
    try:
        if name in _FLOPS:
            return int(_FLOPS[name](args, out))
        if packet in flop_registry:
            given = {key: value for key, value in kwargs.items() if key != "out"}
            return int(flop_registry[packet](*args, **given, out_val=out))
    except (RuntimeError, TypeError, ValueError, IndexError, AssertionError):
        return None
    return None if _is_heavy(name) else 0


def _given(args: Arguments, index: int, default: Any = None) -> Any:
    """Arguments at their default are not passed on to a dispatch mode."""
    return args[index] if len(args) > index else default


def _attention_scratch(
    query: Tensor, key: Tensor, width: int, heads: int, mask: Tensor | None, weights: bool = False
) -> float:
    """In values. `weights` says that the scores are kept, to be averaged over the heads."""
    lengths = _lengths(query)
    scores = len(lengths) * heads * max(lengths) * max(_lengths(key))
    tokens = len(lengths) * max(lengths) * width
    if query.device.type == "cuda" and mask is None and not weights and width // heads % 8 == 0:
        return 5 * tokens  # flash or memory-efficient attention, which hold no scores
    # A masked softmax cannot work in place, and takes its mask as bytes.
    softmax = scores if mask is None else 2 * scores + mask.numel() / query.element_size()
    averaging = scores + max(2 * tokens, tokens + scores // heads) if weights else 0
    return 3 * tokens + max(3 * tokens, softmax, averaging)


def _multi_head_scratch(args: Arguments) -> float:
    mask, weights = _given(args, 9), _given(args, 10, True)
    return _attention_scratch(args[0], args[1], args[3], args[4], mask, weights)


def _encoder_layer_scratch(args: Arguments) -> float:
    source, width, norm_first = args[0], args[1], args[8]
    tokens = sum(_lengths(source))
    attention = _attention_scratch(source, source, width, args[2], _given(args, 18))
    feed_forward = tokens * (args[14].size(0) + 2 * width)
    return float(max(attention, feed_forward) + (tokens * width if norm_first else 0))


def _is_reordered(given: Tensor, weight: Tensor) -> bool:
    """Whether oneDNN convolves copies in a layout of its own. Channels-last needs none."""
    mkldnn: Any = torch.backends.mkldnn
    return bool(
        _X86
        and given.device.type == "cpu"
        and given.dtype is torch.float32
        and given.layout is torch.strided
        and mkldnn.is_available()
        and mkldnn.enabled
        and not any(
            t.dim() > 3 and t.stride(1) == 1 and not t.is_contiguous() for t in (given, weight)
        )
    )


def _blocked(shape: Sequence[int]) -> int:
    """Values in a copy whose channels come in blocks."""
    return shape[0] * -(-shape[1] // _BLOCK) * _BLOCK * math.prod(shape[2:])


def _convolution_scratch(args: Arguments) -> float:
    given, weight, _, stride, padding, dilation, transposed, extra, groups = args[:9]
    if not _is_reordered(given, weight):
        return 0
    shape = [given.size(0), weight.size(1) * groups if transposed else weight.size(0)]
    for axis, (side, kernel) in enumerate(zip(given.shape[2:], weight.shape[2:], strict=True)):
        step, pad, gap, more = (
            each[axis % len(each)] for each in (stride, padding, dilation, extra)
        )
        reach = gap * (kernel - 1) + 1 - 2 * pad
        shape.append((side - 1) * step + reach + more if transposed else (side - reach) // step + 1)
    copies_back = math.prod(shape) * (2 if transposed else 1)
    # Less than a block of channels is read where it lies.
    copy = _blocked(given.shape) if given.size(1) >= _BLOCK or groups > 1 else 0
    return _blocked(shape) + max(copy, copies_back)


def _convolution_backward_scratch(args: Arguments) -> float:
    made, given, weight = args[:3]
    if not _is_reordered(given, weight):
        return 0
    gradient = given.numel() if args[10][0] else 0
    for_input = _blocked(given.shape) + max(_blocked(made.shape), gradient) if gradient else 0
    copy = _blocked(given.shape) if given.size(1) >= _BLOCK else given.numel() * (given.size(1) > 3)
    for_weight = gradient + _blocked(made.shape) + copy
    return max(for_input, for_weight if args[10][1] else 0)


SCRATCH: dict[str, Callable[[Arguments], float]] = {
    "_native_multi_head_attention": _multi_head_scratch,
    "_transformer_encoder_layer_fwd": _encoder_layer_scratch,
    "convolution": _convolution_scratch,
    "_convolution": _convolution_scratch,
    "convolution_backward": _convolution_backward_scratch,
}


def scratch(name: str, args: Arguments) -> int:
    """Bytes that an operator holds at its fullest beyond its arguments, its results included.

    It goes by shapes, never by threads or processor, so that a baseline holds on other machines.
    """
    if name not in SCRATCH or not args[0].numel():
        return 0
    return int(SCRATCH[name](args) * args[0].element_size())
