"""FLOPs of single operators, and the memory that fused ones hold inside.

A multiply-add counts as two. Elementwise work is left out, as in torch's own counter.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.utils.flop_counter import flop_registry

Arguments = tuple[Any, ...]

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
        return [int(size[0]) for size in tokens._nested_tensor_size().tolist()]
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
    "mv": lambda args, _: 2 * args[0].numel(),
    "addmv": lambda args, _: 2 * args[1].numel(),
    "dot": lambda args, _: 2 * args[0].numel(),
    "addbmm": lambda args, _: 2 * args[1].numel() * args[2].size(-1),
    "_int_mm": lambda args, _: 2 * args[0].numel() * args[1].size(-1),
    "_addmm_activation": lambda args, _: 2 * args[1].numel() * args[2].size(-1),
    "addmm_": lambda args, _: 2 * args[1].numel() * args[2].size(-1),
    "baddbmm_": lambda args, _: 2 * args[1].numel() * args[2].size(-1),
    "_trilinear": _trilinear,
}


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
    return None if _HEAVY.search(name) else 0


def _attention_scratch(query: Tensor, key: Tensor, width: int, heads: int, masked: bool) -> int:
    lengths = _lengths(query)
    scores = len(lengths) * heads * max(lengths) * max(_lengths(key))
    tokens = len(lengths) * max(lengths) * width
    # A masked softmax cannot work in place.
    return max(6 * tokens, 3 * tokens + scores * (2 if masked else 1))


def scratch(name: str, args: Arguments) -> int:
    """Bytes that a fused operator holds at its fullest, beyond its arguments."""
    if name == "_native_multi_head_attention":
        masked = len(args) > 9 and args[9] is not None
        values = _attention_scratch(args[0], args[1], args[3], args[4], masked)
    elif name == "_transformer_encoder_layer_fwd":
        source, width, norm_first = args[0], args[1], args[8]
        masked = len(args) > 18 and args[18] is not None
        tokens = sum(_lengths(source))
        attention = _attention_scratch(source, source, width, args[2], masked)
        feed_forward = tokens * (args[14].size(0) + 2 * width)
        values = max(attention, feed_forward) + (tokens * width if norm_first else 0)
    else:
        return 0
    return int(values * args[0].element_size())
