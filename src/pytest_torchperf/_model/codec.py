"""Dataclasses to and from JSON values, checked against their annotations."""

from __future__ import annotations

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

_T = TypeVar("_T")


class ShapeError(ValueError):
    """JSON that does not have the expected shape. The text says where."""


def _default(member: dataclasses.Field[Any]) -> object:
    if member.default_factory is not dataclasses.MISSING:
        return member.default_factory()
    return member.default


def _finite(value: object) -> bool:
    return not isinstance(value, float) or math.isfinite(value)


def encode(value: object) -> Any:
    """Plain JSON values. Fields at their default are left out, and so are NaN and infinity."""
    if hasattr(value, "STORED"):  # a class that has another form in files
        return encode(value.stored())  # type: ignore[attr-defined]
    if dataclasses.is_dataclass(value):
        own = ((member, getattr(value, member.name)) for member in dataclasses.fields(value))
        return {member.name: encode(item) for member, item in own if item != _default(member)}
    if isinstance(value, Mapping):
        return {str(key): encode(item) for key, item in value.items() if _finite(item)}
    if isinstance(value, (list, tuple)):
        return [encode(item) for item in value]
    return value if _finite(value) else None


@functools.cache
def _members(kind: type) -> list[tuple[str, Any, bool]]:
    hints, members = typing.get_type_hints(kind), dataclasses.fields(kind)
    return [(m.name, hints[m.name], _default(m) is dataclasses.MISSING) for m in members]


def _expect(holds: bool, what: str, data: object, where: str) -> None:
    if not holds:
        raise ShapeError(f"{where or 'the top level'} should be {what}, not {str(data)[:40]!r}")


def _decode(kind: Any, data: Any, where: str) -> Any:
    if kind is float:
        _expect(type(data) in (int, float) and _finite(data), "a number", data, where)
        return data
    if kind in (int, str, bool):
        _expect(type(data) is kind, f"of type {kind.__name__}", data, where)
        return data
    if hasattr(kind, "STORED"):
        return kind.restored(_decode(kind.STORED, data, where))
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return None if data is None else _decode(parts[0], data, where)
    if origin is typing.Literal:
        _expect(data in parts, "one of " + ", ".join(parts), data, where)
        return data
    if origin in (list, tuple):
        _expect(isinstance(data, list), "a list", data, where)
        kinds = parts[:1] * len(data) if origin is list or parts[-1] is ... else parts
        _expect(len(kinds) == len(data), f"a list of {len(kinds)}", data, where)
        return origin(_decode(kinds[i], item, f"{where}[{i}]") for i, item in enumerate(data))
    _expect(isinstance(data, dict), "an object", data, where)
    if origin is dict:
        return {key: _decode(parts[1], item, f"{where}[{key!r}]") for key, item in data.items()}
    values = {}
    for name, member, required in _members(kind):
        if name in data:
            values[name] = _decode(member, data[name], f"{where}.{name}".lstrip("."))
        elif required:
            raise ShapeError(f"{where or 'the top level'} lacks {name!r}")
    return kind(**values)


def decode(kind: type[_T], data: object) -> _T:
    """The inverse of `encode`. Unknown keys are ignored; the only unions are `X | None`."""
    return typing.cast(_T, _decode(kind, data, ""))
