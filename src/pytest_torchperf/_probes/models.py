"""The models that a test has shown, and names for their parts."""

from __future__ import annotations

import contextlib
import functools
import gc
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from . import torch_private as private

_MOST_OBJECTS = 2000


def clean(path: str) -> str:
    """A path without the wrapper that torch.compile adds."""
    if private.COMPILED_CHILD not in path:
        return path
    return ".".join(part for part in path.split(".") if part != private.COMPILED_CHILD)


def label(model: nn.Module) -> str:
    children = vars(model)[private.module.children] if is_built(model) else {}
    inner = dict(children.items()).get(private.COMPILED_CHILD, model)
    scripted = isinstance(inner, torch.jit.ScriptModule)
    return (
        str(getattr(inner, "original_name", "ScriptModule")) if scripted else type(inner).__name__
    )


def is_built(module: nn.Module) -> bool:
    try:
        return private.module.children in vars(module)
    except private.MissingName:  # too much asks this for each caller to guard it
        return False


def own_tensors(module: nn.Module) -> list[tuple[str, Tensor]]:
    """Its parameters and buffers, without the public methods, which wrappers override."""
    tables = getattr(module, private.module.parameters), getattr(module, private.module.buffers)
    return [item for table in tables for item in table.items() if item[1] is not None]


def _parts(model: nn.Module) -> set[int]:
    """The `id` of all under it. `modules` spends most of its time on their names."""
    found, pending, children = set[int](), [model], private.module.children
    while pending:
        for part in getattr(pending.pop(), children, {}).values():
            if part is not None and part is not model and id(part) not in found:
                found.add(id(part))
                pending.append(part)
    return found


def roots(modules: Iterable[nn.Module]) -> list[nn.Module]:
    """Those of the modules that are not part of another of them, in their order."""
    distinct = list({id(each): each for each in modules if is_built(each)}.values())
    inner: set[int] = set()
    for module in distinct if len(distinct) > 1 else ():
        if id(module) not in inner:
            inner |= _parts(module)
    return [module for module in distinct if id(module) not in inner]


def prefixes(models: list[nn.Module]) -> list[str]:
    """What goes before each model's paths: nothing, unless several models have parts."""
    has_parts = [bool(getattr(model, private.module.children)) for model in models]
    if sum(has_parts) <= 1:
        alone = len(models) == 1
        return ["" if has_parts[i] or alone else f"{label(m)}." for i, m in enumerate(models)]
    labels = [label(model) for model in models]
    ranks = [labels[: index + 1].count(name) for index, name in enumerate(labels)]
    return [f"{n}{f'#{rank}' if rank > 1 else ''}." for n, rank in zip(labels, ranks, strict=True)]


def holding(used: Iterable[nn.Module], known: Iterable[nn.Module]) -> list[nn.Module]:
    """The models that the used modules are part of."""
    wanted = {id(module): module for module in used}
    models = roots([*wanted.values(), *known])
    return [model for model in models if id(model) in wanted or _parts(model) & wanted.keys()]


def paths(used: Iterable[nn.Module], known: Iterable[nn.Module]) -> dict[int, str]:
    """A dotted path by `id` for each used module; a root goes by its class."""
    models = holding(used, known)
    # A slice of a Sequential is a root too, so the largest model names what they share.
    owners, taken = list(models), set[int]()
    with_parts = ((model, _parts(model)) for model in models if len(models) > 1)
    for model, parts in sorted(with_parts, key=lambda pair: -len(pair[1])):
        if parts and parts <= taken:
            owners = [owner for owner in owners if owner is not model]
        taken |= parts
    named = {id(model): label(model) for model in models}
    for model, prefix in zip(owners, prefixes(owners), strict=True):
        named[id(model)] = prefix.rstrip(".") or label(model)
        for path, part in model.named_modules():
            named.setdefault(id(part), prefix + clean(path) if clean(path) else named[id(model)])
    return named


def numbered(used: Iterable[nn.Module], paths: dict[int, str]) -> dict[str, str]:
    """The class of each module whose path ends in a number."""
    named = ((paths.get(id(module), ""), module) for module in used)
    return {path: label(each) for path, each in named if path.rpartition(".")[2].isdecimal()}


def _leads(value: Any) -> Iterator[Any]:
    kind = type(value)
    if kind is types.MethodType:
        yield from (value.__self__, value.__func__)
    elif kind is functools.partial:
        yield from (value.func, *value.args, *value.keywords.values())
    elif kind is types.FunctionType:
        yield from gc.get_referents(*value.__closure__ or ())
        yield from (value.__globals__.get(name) for name in value.__code__.co_names)
        yield from (*(value.__defaults__ or ()), vars(value).get("__wrapped__"))
    elif kind in (list, tuple):
        yield from value[:32]
    elif kind is dict:
        yield from list(value.values())[:32]
    elif kind.__dictoffset__ and not issubclass(kind, (type, types.ModuleType)):
        with contextlib.suppress(AttributeError):
            yield from list(object.__getattribute__(value, "__dict__").values())[:64]


def reachable(*values: Any) -> list[nn.Module]:
    """The models that a callable or its arguments lead to, within a few references."""
    found, seen, level = [], set(), list(values)
    for _ in range(4):
        following: list[Any] = []
        for value in level[:_MOST_OBJECTS]:
            if gc.is_tracked(value) and id(value) not in seen:
                seen.add(id(value))
                if issubclass(type(value), nn.Module):
                    found.append(value)
                else:
                    following.extend(_leads(value))
        level = following
    return roots(found)


class Models:
    """Holds its models weakly, and by identity: a module may define `__eq__`."""

    def __init__(self) -> None:
        self._references: dict[int, weakref.ref[nn.Module]] = {}

    def add(self, module: nn.Module) -> bool:
        """Returns whether it is new."""
        if module in self:
            return False
        references, key = self._references, id(module)
        references[key] = weakref.ref(module, lambda _: references.pop(key, None))
        return True

    def __contains__(self, module: nn.Module) -> bool:
        return id(module) in self._references

    def alive(self) -> list[nn.Module]:
        found = (reference() for reference in list(self._references.values()))
        return [module for module in found if module is not None and is_built(module)]

    def roots(self) -> list[nn.Module]:
        return roots(self.alive())

    def parts(self) -> Iterator[nn.Module]:
        return (part for model in self.roots() for part in model.modules())
