"""A sweep's sizes, and the row that each one gives."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..._model.record import Record
from ..counts import Counted
from .faults import Fault


@dataclass(frozen=True)
class Row:
    """One size of a sweep. A metric that was not measured is absent."""

    #: As it was given.
    size: Any
    metrics: Mapping[str, float]
    #: What went wrong, starting with "shape error", "out of memory" or "error".
    error: str | None = None
    predicted: bool = False


@dataclass(frozen=True)
class Size:
    dims: tuple[int, ...]
    #: What `make_input` gets.
    given: Any = field(compare=False)

    @property
    def extent(self) -> int:
        return math.prod(self.dims)

    def at(self, axis: int, value: int) -> Size:
        dims = (*self.dims[:axis], value, *self.dims[axis + 1 :])
        if not isinstance(self.given, (tuple, list)):
            return Size(dims, value)
        return Size(dims, getattr(type(self.given), "_make", type(self.given))(dims))

    def __str__(self) -> str:
        return str(self.dims if len(self.dims) > 1 else self.dims[0])


@dataclass
class Outcome:
    size: Size
    metrics: dict[str, float] = field(default_factory=dict)
    fault: Fault | None = None
    predicted: bool = False
    #: Why nothing can be said of this size.
    doubt: str | None = None
    input_bytes: dict[str, int] = field(default_factory=dict)
    #: The lengths of all the input's tensors along all their dimensions.
    input_lengths: tuple[int, ...] = ()
    #: The measurement of a size that ran; the counts of one that was traced.
    record: Record | None = None
    counted: Counted | None = None
    #: A value was read while tracing, and a stand-in given.
    guessed: bool = False

    @property
    def works(self) -> bool:
        return self.fault is None and self.doubt is None

    @property
    def peaks(self) -> dict[str, int]:
        if self.record is not None:
            return self.record.details.device_peaks
        return self.counted.peaks if self.counted else {}

    def needs(self, device: str) -> int:
        return self.peaks.get(device, 0) + self.input_bytes.get(device, 0)

    def row(self) -> Row:
        error = None if self.fault is None else str(self.fault)
        return Row(self.size.given, self.metrics if self.works else {}, error, self.predicted)


def by_device(peaks: Mapping[str, int], copies: Mapping[str, int]) -> dict[str, float]:
    """Further metrics for work that is not all on the CPU."""
    if set(peaks) <= {"cpu"} and not copies:
        return {}
    return {
        **{f"peak_memory[{device}]": peak for device, peak in sorted(peaks.items())},
        **{f"copied[{route}]": total for route, total in sorted(copies.items())},
    }


def _read(argument: str, given: Any) -> Size:
    __tracebackhide__ = True
    parts = given if isinstance(given, (tuple, list)) else (given,)
    try:
        dims = tuple(map(operator.index, parts))
    except TypeError:
        dims = ()
    if not dims or any(isinstance(part, bool) for part in parts):
        raise TypeError(
            f"sweep: {argument} holds {given!r}. A size is a whole number or a tuple of them"
        )
    if min(dims) <= 0:
        raise ValueError(f"sweep: {argument} holds {given!r}, and a size must be positive")
    return Size(dims, given)


def read_sizes(sizes: Iterable[Any], predict: Iterable[Any]) -> tuple[list[Size], list[Size]]:
    __tracebackhide__ = True
    lists: dict[str, list[Size]] = {"sizes": [], "predict": []}
    seen: dict[Size, str] = {}
    for argument, values in zip(lists, (sizes, predict), strict=True):
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(f"sweep: {argument} takes a list, such as [64, 128], not {values!r}")
        for given in values:
            size = _read(argument, given)
            if size in seen:
                where = argument if seen[size] == argument else "sizes and predict"
                raise ValueError(f"sweep: the size {size} is repeated in {where}")
            first = next(iter(seen), size)
            if len(first.dims) != len(size.dims):
                raise ValueError(f"sweep: the sizes {first} and {size} differ in length")
            seen[size] = argument
            lists[argument].append(size)
    if not lists["sizes"]:
        why = ", which predictions are checked against" if lists["predict"] else ""
        raise ValueError(f"sweep: sizes is empty. Give at least one size to run{why}")
    return lists["sizes"], lists["predict"]
