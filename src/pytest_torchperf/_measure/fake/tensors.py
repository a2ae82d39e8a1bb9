"""The tensor that has a shape and a device but no data, and those who are tracing with it."""

from __future__ import annotations

import copy
import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from ..._probes.operators.storages import key_of
from ..._probes.torch_private import fake

if TYPE_CHECKING:
    from .tracer import Tracer

#: The innermost is last. They serve every thread, since libraries load weights in several.
TRACERS: list[Tracer] = []
DEVICE = torch.ops.prim.device.default
CPU, _META = torch.device("cpu"), torch.device("meta")


@functools.cache
def shape_mode() -> Any:
    """It only works out shapes. A fallback kernel would allocate its arguments for real."""
    return fake.Mode(allow_non_fake_inputs=True, allow_fallback_kernels=False)


class Layout(NamedTuple):
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, t: Tensor) -> Layout:
        return cls(t.shape, t.stride(), t.storage_offset(), t.dtype, t.device)  # type: ignore[arg-type]

    def on(self, storage: torch.UntypedStorage) -> Tensor:
        """A meta tensor. A storage that FSDP has emptied stays empty."""
        size = storage.nbytes()
        meta = torch.empty_strided((0,), (1,), dtype=self.dtype, device=_META)
        meta.set_(storage, self.offset, self.shape, self.stride)
        if size != storage.nbytes():
            storage.resize_(size)
        return meta


def new_storage(size: int) -> torch.UntypedStorage:
    return torch.UntypedStorage(size, device=_META)  # type: ignore[no-untyped-call]


# Should torch drop the name, it is tracing that says so, and not this import.
class DryTensor(fake.now("Tensor", Tensor)):  # type: ignore[misc]
    """torch's fake tensor, with the manners of an ordinary one."""

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from .tracer import Tracer

        return (TRACERS[-1] if TRACERS else Tracer()).dispatch(func, types, args, kwargs or {})

    @property
    def device(self) -> torch.device:
        return self.fake_device  # type: ignore[no-any-return]

    def tolist(self) -> Any:
        return Tensor.tolist(self)

    def data_ptr(self) -> int:
        """Libraries tell tied weights by it. It is too large for compiled code to follow."""
        return ((key_of(self) or 0) << 48) + int(self.storage_offset() * self.element_size())

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if not self.dim() else repr(self)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Tensor:
        own = self.untyped_storage()
        storage = memo.setdefault(("storage", key_of(self)), new_storage(own.nbytes()))
        twin = _restored(Layout.of(self), self.requires_grad, _is_weight(self), storage)
        added = vars(self).keys() - vars(twin).keys()
        vars(twin).update({name: copy.deepcopy(vars(self)[name], memo) for name in added})
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        from .checkpoints import reduced

        plain = _restored, (Layout.of(self), self.requires_grad, _is_weight(self))
        return reduced(self) or plain


def _is_weight(tensor: Tensor) -> bool:
    return isinstance(tensor, nn.Parameter)


def _restored(layout: Layout, learns: bool, weight: bool, storage: Any = None) -> Tensor:
    tensor = new_fake(layout, storage)
    return nn.Parameter(tensor, learns) if weight else tensor.requires_grad_(learns)


def new_fake(layout: Layout, storage: torch.UntypedStorage | None = None) -> Tensor:
    with fake.no_dispatch():
        if storage is None:
            meta = torch.empty_strided(*layout[:2], dtype=layout.dtype, device=_META)
        else:
            meta = layout.on(storage)
        return DryTensor(shape_mode(), meta, layout.device)


def is_fake(value: object) -> bool:
    return type(value) is DryTensor


def lacks_values(tensor: Tensor) -> bool:
    """It is fake, or a real tensor that fake values were meant to be written to."""
    return is_fake(tensor) or any(tracer.real.is_spoiled(tensor) for tracer in TRACERS)
