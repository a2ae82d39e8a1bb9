"""`dry_run="cuda"`: tensors stay on the CPU, and operators are chosen as on a recent GPU."""

from __future__ import annotations

import contextlib
import functools
import math
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..._probes.patching import Patch, Replaced
from ..._probes.torch_private import gpu_kernels
from .shapes import mapped
from .tensors import lacks_values

_HALVES = (torch.float16, torch.bfloat16)
_FLASH_HEAD, _MASK_ALIGNMENT = 256, 8
#: A GPU's autocast runs these in float32, and a CPU's does not.
_IN_FLOAT32 = (
    *("layer_norm", "native_layer_norm", "group_norm", "softmax.int", "log_softmax.int"),
    *("pow.Tensor_Scalar", "pow.Tensor_Tensor", "exp", "expm1", "log", "log1p", "rsqrt"),
    *("reciprocal", "softplus", "sum", "sum.dim_IntList", "cumsum", "logsumexp"),
    *("upsample_nearest2d", "upsample_bilinear2d", "cosine_similarity"),
)


def _additive(mask: Tensor, like: Tensor) -> Tensor:
    if mask.dtype is not torch.bool:
        return mask
    seen, hidden = (torch.scalar_tensor(each, dtype=like.dtype) for each in (0, -math.inf))
    return torch.where(mask, seen, hidden)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Flash attention, else the memory-efficient kernel, else plain matrix products."""
    given, switches = (query, key, value), torch.backends.cuda
    mask = None if attn_mask is None else _additive(attn_mask, query)
    fusable = lacks_values(query) and all(t.dim() == 4 and t.stride(-1) == 1 for t in given)
    fusable = fusable and len({t.size(0) for t in given}) == 1 and query.numel() > 0
    grouped = fusable and query.size(1) != key.size(1)
    if (
        fusable
        and switches.flash_sdp_enabled()  # type: ignore[no-untyped-call]
        and mask is None
        and query.dtype in _HALVES
        and query.size(3) == value.size(3) <= _FLASH_HEAD
        and (enable_gqa or not grouped)
        and not (is_causal and query.size(2) != key.size(2))
    ):
        return gpu_kernels.flash(*given, dropout_p, is_causal, scale=scale)[0]
    if (
        fusable
        and switches.mem_efficient_sdp_enabled()  # type: ignore[no-untyped-call]
        and not grouped
        and query.dtype in (*_HALVES, torch.float32)
        and not any(t.size(3) * t.element_size() % 16 for t in given)
    ):
        if mask is not None:
            if spare := -mask.size(-1) % _MASK_ALIGNMENT:
                mask = functional.pad(mask, (0, spare))[..., :-spare]
            mask = mask.expand(*query.shape[:3], key.size(2))
        learns = torch.is_grad_enabled() and any(t.requires_grad for t in given)
        return gpu_kernels.efficient(*given, mask, learns, dropout_p, is_causal, scale=scale)[0]
    options = {"scale": scale, "enable_gqa": enable_gqa}
    return gpu_kernels.unfused(*given, mask, dropout_p, is_causal, **options)[0]


def _dropout(tensor: Tensor, p: float, train: bool) -> Tensor:
    """The mask is kept as booleans."""
    return torch.native_dropout(tensor, p, True)[0] if train and p and tensor.numel() else tensor


def _in_float32(func: Any, *args: Any, **kwargs: Any) -> Any:
    with torch.autocast("cpu", enabled=False):
        return func(
            *mapped(args, Tensor, lambda t: t.float() if t.dtype in _HALVES else t), **kwargs
        )


def _is_cuda(device: object) -> bool:
    is_named = isinstance(device, (str, torch.device)) and str(device).partition(":")[0] == "cuda"
    return is_named or type(device) is int


class _OnHost(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in ("cuda", "pin_memory"):
            return args[0]
        if _is_cuda(kwargs.get("device")):
            kwargs = {**kwargs, "device": "cpu"}
        if name == "to" and args[1:] and _is_cuda(args[1]):
            args = (args[0], "cpu", *args[2:])
        if kwargs.get("pin_memory"):
            kwargs = {**kwargs, "pin_memory": False}
        return func(*args, **kwargs)


@contextlib.contextmanager
def _kernels() -> Iterator[None]:
    with Patch.KERNELS.find()("aten", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is overridden
            library.impl("scaled_dot_product_attention", _attention, "CompositeImplicitAutograd")
            library.impl("dropout", _dropout, "CompositeImplicitAutograd")
            for name in _IN_FLOAT32:
                packet, _, overload = name.partition(".")
                func = getattr(getattr(torch.ops.aten, packet), overload or "default")
                library.impl(name, functools.partial(_in_float32, func), "AutocastCPU")
        yield


@contextlib.contextmanager
def like_a_gpu() -> Iterator[None]:
    gpu_kernels.require()
    start, backward, mode = Patch.AUTOCAST_DEVICE.find(), Patch.BACKWARD.find(), _OnHost()
    devices, set_default = Patch.FOREACH.find(), Patch.DEFAULT_DEVICE.find()

    def autocast(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
        start(self, device_type, dtype, *args, **kwargs)

    def run_backward(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with mode:  # it is off inside `backward`, which runs checkpointed code again
            return backward(*args, **kwargs)

    with (
        _kernels(),
        Replaced(Patch.AUTOCAST_DEVICE, autocast),
        Replaced(
            Patch.DEFAULT_DEVICE, lambda device: set_default(None if _is_cuda(device) else device)
        ),
        Replaced(Patch.BACKWARD, run_backward),
        Replaced(Patch.FOREACH, lambda: [*devices(), "cpu"]),
        Replaced(Patch.SYNCHRONIZE, lambda *_, **__: None),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        mode,
    ):
        yield
