"""The dispatch keys that an operator's kernel would find switched on without a dispatch mode.

torch switches off every key above the mode's before it calls a mode. A kernel that calls other
operators would then go without autocast, lazy conjugation and version counting. torch keeps only
the state on entry to the outermost operator, so what was used up since has to be worked out.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import threading
from collections.abc import Iterator
from typing import Any

import torch

from .. import dynamo
from ..patching import Patch
from ..torch_private import dispatcher
from .calls import has_kernel

#: These are excluded until autocast is switched on, and no other key is.
_AUTOCAST = [
    f"Autocast{kind}"
    for kind in ("CPU", "CUDA", "XPU", "MPS", "HPU", "IPU", "XLA", "MTIA", "MAIA", "PrivateUse1")
]
#: Properties of single tensors. Their kernels switch nothing off, and may run twice.
_LAZY = ("Conjugate", "Negative", "ZeroTensor", "Named")


@functools.cache
def bits(*names: str) -> int:
    """Of the keys that this torch has."""
    keys = filter(None, map(dispatcher.parse_key, names))
    return functools.reduce(operator.or_, (dispatcher.KeySet(key).raw_repr() for key in keys), 0)


class _Enclosing(threading.local):
    #: The autocast keys whose kernels have run for the composite operators under way.
    cast = 0


_ENCLOSING = _Enclosing()
UNCHANGED = contextlib.nullcontext()


def autocast_keys(func: Any) -> int:
    """The keys for which it has a kernel, which casts and then switches its own key off."""
    return bits(*(name for name in filter(bits, _AUTOCAST) if has_kernel(func, name)))


@functools.cache
def unspent(func: Any) -> int:
    """The keys that nothing switches off on this operator's way to its kernel."""
    schema = getattr(func, dispatcher.schema, None)
    if schema is None:  # a higher-order operator, for which torch changes no key
        return 0
    composite = has_kernel(func, "CompositeImplicitAutograd")
    if func.namespace == "aten" and func.is_view and not composite:  # it computes nothing
        return 0
    keys = bits(*_LAZY) | bits(*_AUTOCAST) & ~autocast_keys(func)
    # A custom operator with no derivative of its own leaves autograd to the operators inside.
    bare = func.namespace != "aten" and not any(
        has_kernel(func, key) for key in ("Autograd", "AutogradCPU", "AutogradCUDA")
    )
    if (composite or bare or schema.is_mutable) and not has_kernel(func, "ADInplaceOrView"):
        keys |= bits("ADInplaceOrView")
    if bare and not composite and func.namespace != "prim":
        keys |= bits("AutogradOther", "AutogradNestedTensor")
        keys |= dispatcher.KeySet(dispatcher.Key.AutogradFunctionality).raw_repr()
    return keys


@functools.cache
def _key_set(keys: int) -> Any:
    return dispatcher.KeySet.from_raw_repr(keys)


def restored(func: Any) -> Any:
    """Call it in a dispatch mode, and carry on with `func` inside the context that it returns."""
    keys = unspent(func)
    if not keys:
        return UNCHANGED
    with dispatcher.as_on_entry():
        keys &= ~(dispatcher.excluded().raw_repr() | _ENCLOSING.cast)
    excluded = _key_set(dispatcher.excluded().raw_repr() & ~keys)
    return dispatcher.forced(dispatcher.included(), excluded)


def autocast_is_on() -> bool:
    return bool(bits(*_AUTOCAST) & ~dispatcher.excluded().raw_repr())


@functools.cache
def _cast_composites() -> list[Any]:
    listed = map(dispatcher.registered_for, filter(bits, _AUTOCAST))
    found = []
    for name in sorted({name for names in listed for name in names if name.startswith("aten::")}):
        packet, _, overload = name.removeprefix("aten::").partition(".")
        found.append(getattr(getattr(torch.ops.aten, packet), overload or "default"))
    return [func for func in found if has_kernel(func, "CompositeImplicitAutograd")]


@functools.cache
def _noting(func: Any) -> Any:
    original: Any = torch.library.get_kernel(func, "PythonTLSSnapshot")
    cast = autocast_keys(func)

    @dynamo.hidden
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        before = _ENCLOSING.cast
        _ENCLOSING.cast = before | cast & keys.raw_repr()
        try:
            return original.call_boxed(keys, *args, **kwargs)
        finally:
            _ENCLOSING.cast = before

    return kernel


@contextlib.contextmanager
def following_autocast() -> Iterator[None]:
    """Notes composite operators that autocast has dealt with, such as `pinverse` and `cdist`.

    A mode sees only their parts, which must not be cast again. The key that is listened on is
    used only for calls on their way to Python.
    """
    with Patch.KERNELS.find()("aten", "IMPL") as library:
        for func in _cast_composites():
            library.impl(func, _noting(func), "PythonTLSSnapshot", with_keyset=True)
        yield
