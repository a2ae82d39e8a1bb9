"""A sweep's sizes, and the row that each one gives."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..._model.sweeps import Size, SizeOutcome


@dataclass(frozen=True)
class Row:
    """One size of a sweep. A metric that was not measured is absent."""

    #: As it was given.
    size: Any
    metrics: Mapping[str, float]
    #: What went wrong, starting with "shape error", "out of memory" or "error".
    error: str | None = None
    predicted: bool = False


def row_of(outcome: SizeOutcome) -> Row:
    error = None if outcome.fault is None else str(outcome.fault)
    metrics = outcome.metrics if outcome.works else {}
    return Row(outcome.size.given, metrics, error, outcome.predicted)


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
