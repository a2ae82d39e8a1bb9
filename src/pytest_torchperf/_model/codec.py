"""Dataclasses to and from JSON values, checked against their annotations."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

_T = TypeVar("_T")
_Reader = Callable[[Any], Any]
_PLAIN = (str, int, bool, type(None))


class ShapeError(ValueError):
    """JSON that does not have the expected shape. The text says where."""


def _default(member: dataclasses.Field[Any]) -> object:
    if member.default_factory is not dataclasses.MISSING:
        return member.default_factory()
    return member.default


def _finite(value: object) -> bool:
    return not isinstance(value, float) or math.isfinite(value)


@functools.cache
def _defaults(kind: type) -> list[tuple[str, object]]:
    return [(member.name, _default(member)) for member in dataclasses.fields(kind)]


def _members(value: Any) -> dict[str, Any]:
    if hasattr(value, "STORED"):  # a class that has another form in files
        value = value.stored()
    members = _defaults(typing.cast(type, type(value)))
    return {name: item for name, usual in members if (item := getattr(value, name)) != usual}


def encode(value: Any) -> Any:
    """Plain JSON values. Fields at their default are left out, and so are NaN and infinity."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, (list, tuple)):
        return [encode(item) for item in value]
    if dataclasses.is_dataclass(value):
        return {name: encode(item) for name, item in _members(value).items()}
    if isinstance(value, Mapping):
        return {str(key): encode(item) for key, item in value.items() if _finite(item)}
    return value


def to_text(value: Any) -> str:
    """The JSON of what `encode` gives; by `json`'s own walk, unless a number must be left out."""
    try:
        return json.dumps(value, default=_members, allow_nan=False, check_circular=False)
    except ValueError:
        return json.dumps(encode(value))


class _Misfit(Exception):
    """Its place is filled in on the way out, so sound data pays nothing for it."""

    where = ""

    def inside(self, step: str) -> _Misfit:
        self.where = step + self.where
        return self


def _not(what: str, data: object) -> _Misfit:
    return _Misfit(f"should be {what}, not {str(data)[:40]!r}")


def _scalar(kind: Any) -> _Reader:
    kinds = (int, float) if kind is float else (kind,)

    def read(data: Any) -> Any:
        if type(data) in kinds and _finite(data):
            return data
        raise _not("a number" if kind is float else f"of type {kind.__name__}", data)

    return read


def _choice(words: tuple[str, ...]) -> _Reader:
    def read(data: Any) -> Any:
        if data in words:
            return data
        raise _not("one of " + ", ".join(words), data)

    return read


def _sequence(origin: Any, parts: tuple[Any, ...]) -> _Reader:
    any_length = origin is list or parts[-1] is ...
    given = [_reader(part) for part in parts if part is not ...]

    def read(data: Any) -> Any:
        if not isinstance(data, list):
            raise _not("a list", data)
        readers, items = given * len(data) if any_length else given, []
        if len(readers) != len(data):
            raise _not(f"a list of {len(readers)}", data)
        try:
            for each, item in zip(readers, data, strict=True):
                items.append(each(item))
        except _Misfit as misfit:
            raise misfit.inside(f"[{len(items)}]") from None
        return origin(items)

    return read


def _table(each: _Reader) -> _Reader:
    def read(data: Any) -> Any:
        if not isinstance(data, dict):
            raise _not("an object", data)
        table = {}
        try:
            for key, item in data.items():
                table[key] = each(item)
        except _Misfit as misfit:
            raise misfit.inside(f"[{key!r}]") from None
        return table

    return read


def _record(kind: Any) -> _Reader:
    hints = typing.get_type_hints(kind)
    required = dict.fromkeys(name for name, own in _defaults(kind) if own is dataclasses.MISSING)
    # They are made at first use, since a class may hold others of its kind.
    readers: dict[str, _Reader] = {}

    def read(data: Any) -> Any:
        if not isinstance(data, dict):
            raise _not("an object", data)
        if not readers:
            readers.update({name: _reader(hints[name]) for name, _ in _defaults(kind)})
        values = {}
        try:
            for name, item in data.items():
                if name in readers:
                    values[name] = readers[name](item)
        except _Misfit as misfit:
            raise misfit.inside(f".{name}") from None
        if not required.keys() <= values.keys():
            raise _Misfit(f"lacks {next(name for name in required if name not in data)!r}")
        return kind(**values)

    return read


@functools.cache
def _reader(kind: Any) -> _Reader:
    """Every test's results pass through here, so each annotation is taken apart only once."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind in (float, int, str, bool):
        return _scalar(kind)
    if hasattr(kind, "STORED"):
        return lambda data: kind.restored(_reader(kind.STORED)(data))
    if origin in (typing.Union, types.UnionType):
        present = _reader(parts[0])
        return lambda data: None if data is None else present(data)
    if origin is typing.Literal:
        return _choice(parts)
    if origin in (list, tuple):
        return _sequence(origin, parts)
    return _table(_reader(parts[1])) if origin is dict else _record(kind)


def decode(kind: type[_T], data: object) -> _T:
    """The inverse of `encode`. Unknown keys are ignored; the only unions are `X | None`."""
    try:
        return typing.cast(_T, _reader(typing.cast(Any, kind))(data))
    except _Misfit as misfit:
        raise ShapeError(f"{misfit.where.lstrip('.') or 'the top level'} {misfit}") from None
