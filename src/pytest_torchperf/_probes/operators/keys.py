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
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .. import dynamo
from .calls import has_kernel

_C: Any = torch._C
_excluded, _included = _C._dispatch_tls_local_exclude_set, _C._dispatch_tls_local_include_set
_key_set = _C.DispatchKeySet.from_raw_repr


def _bits(names: Iterable[str]) -> int:
    """Of the keys that this torch has."""
    keys = filter(None, map(_C._parse_dispatch_key, names))
    return functools.reduce(operator.or_, (_C.DispatchKeySet(key).raw_repr() for key in keys), 0)


#: These are excluded until autocast is switched on, and no other key is.
_AUTOCAST = {
    name: _bits([name])
    for name in (f"Autocast{kind}" for kind in (
        "CPU", "CUDA", "XPU", "MPS", "HPU", "IPU", "XLA", "MTIA", "MAIA", "PrivateUse1"
    ))
    if _bits([name])
}  # fmt: skip
_ANY_AUTOCAST = sum(_AUTOCAST.values())
#: Properties of single tensors. Their kernels switch nothing off, and may run twice.
_LAZY = _bits(("Conjugate", "Negative", "ZeroTensor", "Named"))
_VERSIONS = _bits(["ADInplaceOrView"])
_AUTOGRAD = _bits(["AutogradOther", "AutogradNestedTensor"])
_AUTOGRAD |= _C.DispatchKeySet(_C.DispatchKey.AutogradFunctionality).raw_repr()


class _Enclosing(threading.local):
    #: The autocast keys whose kernels have run for the composite operators under way.
    cast = 0


_ENCLOSING = _Enclosing()
UNCHANGED = contextlib.nullcontext()


def autocast_keys(func: Any) -> int:
    """The keys for which it has a kernel, which casts and then switches its own key off."""
    return sum(bit for name, bit in _AUTOCAST.items() if has_kernel(func, name))


@functools.cache
def unspent(func: Any) -> int:
    """The keys that nothing switches off on this operator's way to its kernel."""
    if not hasattr(func, "_schema"):  # a higher-order operator, for which torch changes no key
        return 0
    keys = _LAZY | _ANY_AUTOCAST & ~autocast_keys(func)
    composite = has_kernel(func, "CompositeImplicitAutograd")
    # A custom operator with no derivative of its own leaves autograd to the operators inside.
    bare = func.namespace != "aten" and not any(
        has_kernel(func, key) for key in ("Autograd", "AutogradCPU", "AutogradCUDA")
    )
    if (composite or bare or func._schema.is_mutable) and not has_kernel(func, "ADInplaceOrView"):
        keys |= _VERSIONS
    return keys | _AUTOGRAD if bare and not composite and func.namespace != "prim" else keys


def restored(func: Any) -> Any:
    """Call it in a dispatch mode, and carry on with `func` inside the context that it returns."""
    keys = unspent(func)
    if not keys:
        return UNCHANGED
    with _C._RestorePythonTLSSnapshot():
        keys &= ~(_excluded().raw_repr() | _ENCLOSING.cast)
    return _C._ForceDispatchKeyGuard(_included(), _key_set(_excluded().raw_repr() & ~keys))


def autocast_is_on() -> bool:
    return bool(_ANY_AUTOCAST & ~_excluded().raw_repr())


@functools.cache
def _cast_composites() -> list[Any]:
    listed = map(_C._dispatch_get_registrations_for_dispatch_key, _AUTOCAST)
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
    with torch.library._scoped_library("aten", "IMPL") as library:
        for func in _cast_composites():
            library.impl(func, _noting(func), "PythonTLSSnapshot", with_keyset=True)
        yield
