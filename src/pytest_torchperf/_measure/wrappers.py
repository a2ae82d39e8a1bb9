"""Stand-ins for the user's iterables and iterators, which differ only in how they are iterated."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar, cast

#: Python looks these up on the type, and code asks whether an object has them.
_SPECIAL = (
    *("__len__", "__length_hint__", "__contains__", "__reversed__", "__call__"),
    *("__getitem__", "__setitem__", "__delitem__", "__add__", "__mul__", "__enter__", "__exit__"),
)

_T_co = TypeVar("_T_co", covariant=True)


class Batches(Protocol[_T_co]):
    def __iter__(self) -> Iterator[_T_co]: ...

    def __len__(self) -> int: ...


class Passes(Protocol):
    def begin(self, iterable: Any) -> tuple[Any, Callable[[], Iterator[Any]]]:
        """The iterable's own iterator, and a way to go on through it."""

    def through(self, iterator: Any) -> Iterator[Any]: ...


def _applied(function: Any) -> Any:
    return lambda self, *args: function(self.__wrapped__, *args)


class Wrapper:
    """Its own attributes have mangled names, so that they hide none of the wrapped object's."""

    __slots__ = ("__go_on", "__items", "__passes", "__weakref__", "__wrapped__")

    def __init__(
        self, wrapped: Any, passes: Passes, go_on: Callable[[], Iterator[Any]] | None = None
    ) -> None:
        self.__wrapped__, self.__passes, self.__go_on = wrapped, passes, go_on
        self.__items: Iterator[Any] | None = None

    def __iter__(self) -> Any:
        __tracebackhide__ = True
        if self.__go_on is not None:
            return self
        # Always a new object, whose end of life shows that a loop has been left by `break`.
        self.__items = None
        iterator, go_on = self.__passes.begin(self.__wrapped__)
        return _kind(type(iterator))(iterator, self.__passes, go_on)

    def __next(self) -> Any:
        __tracebackhide__ = True
        if self.__items is None:
            go_on = self.__go_on
            self.__items = go_on() if go_on else self.__passes.through(self.__wrapped__)
        try:
            return next(self.__items)
        except StopIteration:
            self.__items = self.__wrapped__  # asking again is no new pass
            raise
        except BaseException:
            self.__items = None  # unlike a generator, a loader goes on after a bad batch
            raise

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Libraries tell a DataLoader from other iterables with `isinstance`."""
        return type(self.__wrapped__)

    def __setattr__(self, name: str, value: object) -> None:
        if name == "__wrapped__" or name.startswith("_Wrapper__"):
            object.__setattr__(self, name, value)
        else:
            setattr(self.__wrapped__, name, value)

    __getattr__ = _applied(getattr)
    __delattr__ = _applied(delattr)
    __dir__ = _applied(dir)
    __bool__ = _applied(bool)
    __repr__ = _applied(repr)
    __eq__ = _applied(operator.eq)
    __hash__ = _applied(hash)

    def __copy__(self) -> Any:
        return wrap(copy.copy(self.__wrapped__), self.__passes)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return wrap(copy.deepcopy(self.__wrapped__, memo), self.__passes)

    def __reduce_ex__(self, protocol: object) -> Any:
        """It is loaded as the wrapped object, also where the plugin is not installed."""
        return operator.getitem, ((self.__wrapped__,), 0)


def _lent(name: str) -> Callable[..., Any]:
    def method(self: Wrapper, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        result = getattr(self.__wrapped__, name)(*args, **kwargs)
        return self if result is self.__wrapped__ else result

    return method


@functools.cache
def _with(names: tuple[str, ...], is_iterator: bool) -> type[Wrapper]:
    methods: dict[str, Any] = {name: _lent(name) for name in names}
    if is_iterator:
        methods["__next__"] = vars(Wrapper)["_Wrapper__next"]
    return type("Batches", (Wrapper,), {**methods, "__slots__": ()})


def _kind(kind: type) -> type[Wrapper]:
    has = {name for base in kind.__mro__ for name, each in vars(base).items() if each is not None}
    return _with(tuple(name for name in _SPECIAL if name in has), "__next__" in has)


def wrap(iterable: Iterable[_T_co], passes: Passes) -> Batches[_T_co]:
    return cast("Batches[_T_co]", _kind(type(iterable))(iterable, passes))
