"""Evidence from a sweep: what became of each size, and what the searches around them found."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from .evidence import Work
from .footprint import Footprint
from .metrics import badness

if TYPE_CHECKING:
    from .observation import Observation

#: A limit on one of these covers the predicted sizes too.
MEMORIES = ("peak_memory", "total_memory")
FaultKind = Literal["shape error", "out of memory", "error"]


@dataclass(frozen=True)
class Fault:
    """An error as plain data: its traceback would keep the failed call's tensors alive."""

    kind: FaultKind
    text: str
    #: The innermost module's path and class, and the shapes that it was given.
    module: str = ""
    line: str = ""
    place: str = ""
    operator: str = ""
    #: The user's own code refused the size, with `raise` or `assert`.
    deliberate: bool = False
    in_input: bool = False

    def __str__(self) -> str:
        return f"{self.kind}{' in make_input' if self.in_input else ''}: {self.text}"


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


@dataclass(frozen=True)
class SizeOutcome:
    size: Size
    metrics: dict[str, float] = field(default_factory=dict)
    fault: Fault | None = None
    predicted: bool = False
    #: Why nothing can be said of this size.
    doubt: str | None = None
    input_bytes: dict[str, int] = field(default_factory=dict)
    #: The lengths of all the input's tensors along all their dimensions.
    input_lengths: tuple[int, ...] = ()
    peaks: dict[str, int] = field(default_factory=dict)
    work: Work | None = None
    footprint: Footprint | None = None
    #: The measurement of a size that really ran.
    seen: Observation | None = None
    #: A value was read while tracing, and a stand-in given.
    guessed: bool = False

    @property
    def works(self) -> bool:
        return self.fault is None and self.doubt is None

    def total(self, device: str) -> int:
        return max(
            self.footprint.devices.get(device, 0) if self.footprint else 0, self.needs(device)
        )

    def needs(self, device: str) -> int:
        """The part of its total that is not there yet, as the weights and their state are."""
        return self.peaks.get(device, 0) + self.input_bytes.get(device, 0)

    def fits(self, rooms: Mapping[str, int]) -> bool:
        return all(self.needs(device) <= free for device, free in rooms.items())


@dataclass(frozen=True)
class Found:
    """What a search found: sizes, each with its prediction if it was traced."""

    sizes: tuple[SizeOutcome, ...] = ()
    #: By axis, as "a multiple of 16".
    rules: Mapping[int, str] = field(default_factory=dict)
    gave_up: str | None = None


@dataclass(frozen=True)
class Sweep:
    #: In the order given.
    outcomes: tuple[SizeOutcome, ...]
    #: Free bytes on each device that they use.
    rooms: dict[str, int] = field(default_factory=dict)
    #: For some sizes: the nearest that work, and the largest that fit this machine or a limit.
    nearest: dict[Size, Found] = field(default_factory=dict)
    fitting: dict[Size, Found] = field(default_factory=dict)
    within_limit: dict[str, Found] = field(default_factory=dict)

    @property
    def ordered(self) -> list[SizeOutcome]:
        return sorted(self.outcomes, key=lambda each: each.size.extent)

    def ran(self, metric: str | None = None) -> list[SizeOutcome]:
        """The sizes that really ran, smallest first; only those that have `metric`, if given."""
        return [each for each in self.ordered if each.seen and metric in (None, *each.metrics)]

    def having(self, metric: str) -> list[SizeOutcome]:
        return [each for each in self.ordered if each.works and metric in each.metrics]

    def worst(self, metric: str) -> SizeOutcome | None:
        return max(
            reversed(self.ran(metric)),
            key=lambda each: badness(metric, each.metrics[metric]),
            default=None,
        )
