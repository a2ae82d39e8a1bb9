"""One operator call, and what its schema says about it."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..torch_private import dispatcher

#: These appear only because a dispatch mode is listening, or do no work.
_BOOKKEEPING = frozenset(
    ("detach", "alias", "lift_fresh", "sym_size", "sym_stride", "sym_numel", "sym_storage_offset")
)
#: These never read the values of their first argument, which may be memory not yet written.
_WRITES_ONLY = (
    *("copy_", "fill_", "zero_", "uniform_", "normal_", "random_", "bernoulli_", "exponential_"),
    *("index_copy", "index_put", "_index_put", "index_fill", "scatter", "masked_fill", "put_"),
    *("resize_", "set_", "new_", "slice_scatter", "select_scatter"),
    *("_foreach_copy", "_foreach_zero"),
)
_COLLECTIVE = re.compile(
    r"(\w*c10d\w*|symm_mem|_dtensor)::\w*(gather|reduce|scatter|to_?all|broadcast|barrier|send|recv|p2p)"
)
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
_PACKED = re.compile(r"classes\.[\w.]*(Params|OpContext).*->")


@dataclass(frozen=True)
class Operator:
    name: str
    packet: Any
    counted: bool
    composite: bool
    #: Its arguments' values are read, and its result's are computed.
    computes: bool
    #: The size of its result depends on values.
    dynamic: bool
    random: bool
    #: Runs one key's kernel. `decompose` prefers Python's, whose results differ in the last bits.
    call_kernel: Any = None
    #: It takes the packed weights of a quantized layer, which are no tensors.
    takes_packed: bool = False
    #: It is a collective, or sends or receives.
    communicates: bool = False


@dataclass(slots=True)
class Call:
    operator: Operator
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Tensor]
    out: Any
    #: The collectives that ran inside it.
    inner: Sequence[Call] = ()


def has_kernel(func: Any, key: Any) -> bool:
    try:
        return bool(dispatcher.has_kernel(func.name(), key))
    except RuntimeError:
        return False


@functools.cache
def describe(func: Any) -> Operator:
    packet = getattr(func, "overloadpacket", func)
    name, namespace = packet.__name__, getattr(func, "namespace", "")
    if not hasattr(func, dispatcher.schema):  # a higher-order operator
        return Operator(name, packet, True, False, False, False, False)
    idle = getattr(func, "is_view", False) or name == "_unsafe_view"
    blind = "empty" in name or name.endswith("_like") or name.startswith(_WRITES_ONLY)
    counted = namespace not in ("prim", "profiler") and name not in _BOOKKEEPING
    return Operator(
        name=name if namespace == "aten" else f"{namespace}::{name}",
        packet=packet,
        counted=counted,
        composite=counted and has_kernel(func, "CompositeImplicitAutograd"),
        computes=counted and not idle and not blind,
        dynamic=torch.Tag.dynamic_output_shape in func.tags,
        random=torch.Tag.nondeterministic_seeded in func.tags,
        call_kernel=getattr(func, dispatcher.call_kernel),
        communicates=bool(_COLLECTIVE.match(f"{namespace}::{name}")),
        takes_packed=bool(_PACKED.search(str(getattr(func, dispatcher.schema)))),
    )


@functools.cache
def _places_of_tensors(func: Any) -> tuple[int, ...]:
    """The arguments at which a call from Python refuses a number."""
    schema = getattr(func, dispatcher.schema, None)
    if schema is None or dispatcher.takes_numbers(func.overloadpacket.__name__):
        return ()
    kinds = (str(each.type) for each in schema.arguments)
    return tuple(at for at, kind in enumerate(kinds) if kind in ("Tensor", "Optional[Tensor]"))


def as_called(func: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """A mode gets a number for a tensor that was made of one, such as a traced model's constant."""
    for at in _places_of_tensors(func):
        if at < len(args) and (dtype := _NUMBERS.get(type(args[at]))):
            tensor = torch.scalar_tensor(args[at], dtype=dtype, device="cpu")
            args = (*args[:at], tensor, *args[at + 1 :])
    return args


@functools.cache
def _has_own_kernel(func: Any, device_type: str) -> bool:
    keys = (dispatcher.key_for_device(device_type), "CompositeExplicitAutograd")
    return any(has_kernel(func, key) for key in keys)


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested and not tensor.is_quantized


def decomposes(func: Any, types: tuple[type, ...], inputs: list[Tensor]) -> bool:
    """Whether torch itself would run this composite operator as its parts."""
    if any(kind.__name__ not in ("FakeTensor", "DryTensor") for kind in types) or not all(
        map(is_dense, inputs)
    ):
        return False
    return not _has_own_kernel(func, inputs[0].device.type if inputs else "cpu")


def tensors(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    found: list[Tensor] = []
    for item in value if isinstance(value, (list, tuple)) else ():
        if (kind := type(item)) is Tensor:
            found.append(item)
        elif kind not in _SCALARS:
            found += tensors(item)
    return found


_SCALARS = frozenset((int, float, bool, type(None), str, torch.dtype))
