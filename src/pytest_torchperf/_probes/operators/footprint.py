"""All the memory that one step uses or makes, from moment to moment."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor

from ..._model.footprint import KINDS, Footprint, Kind, Stage
from .sites import NOWHERE, Site

#: Who did some work: the module's key or a word, the operator, and the source line.
Maker = tuple[int | str, str, Site]
NOBODY: Maker = ("", "", NOWHERE)

#: With more storages than this come and gone, only those at a peak are remembered.
_MOST_BLOCKS = 50_000
#: A view that meets none of the latest stretches is taken to be another.
_MOST_SPANS = 32
_POINTS = 60
_MODULES = 8


@dataclass(slots=True, eq=False)
class Block:
    """One storage. It is alive from the moment `born`, and no longer at `died`."""

    size: int
    device: str
    maker: Maker
    born: int
    died: int = 0
    #: An operator of this step made it.
    made: bool = False
    #: It is often known only later, as when a result becomes a gradient.
    kind: Kind = "inputs"
    #: Weights are noted before it is known whether the work needs them.
    used: bool = False
    #: The stretches of it that tensors cover, until they cover all: a batch may be a view.
    spans: list[tuple[int, int]] | None = None

    def cover(self, tensor: Tensor, whole: int) -> int:
        """Returns the bytes that this tensor adds to it."""
        before, each = self.size, tensor.element_size()
        if self.spans is None or tensor.is_nested or tensor.numel() * each >= whole:
            self.size, self.spans = max(whole, before), None
            return self.size - before
        start = int(tensor.storage_offset()) * each
        if any(low <= start < high for low, high in self.spans) and not tensor.is_contiguous():
            return 0
        end, apart, merged = start + tensor.numel() * each, [], 0
        for low, high in self.spans:
            if low <= end and start <= high:
                start, end, merged = min(start, low), max(end, high), merged + high - low
            else:
                apart.append((low, high))
        self.spans = [*apart[-_MOST_SPANS:], (start, end)]
        self.size = min(whole, before + end - start - merged)
        return self.size - before

    def is_alive(self, moment: int) -> bool:
        return self.born <= moment and not 0 < self.died <= moment


class _Top(NamedTuple):
    level: int = 0
    moment: int = 0
    maker: Maker = NOBODY
    stage: Stage = "forward"


class Ledger:
    """What was there from the start adds the same to every moment, however late it is found.

    So the moment of each device's peak is known as the step runs, and its height at the end.
    """

    def __init__(self) -> None:
        self.stage: Stage = "forward"
        self._now = 0
        self._levels: dict[str, int] = {}
        self._tops: dict[str, _Top] = {}
        self._gone: list[Block] = []
        self._room, self._complete = _MOST_BLOCKS, True

    def tick(self) -> int:
        self._now += 1
        return self._now

    def gain(self, block: Block, size: int) -> None:
        device = block.device
        if device not in self._tops:
            self._tops[device], self._levels[device] = _Top(), 0
        if block.born:
            level = self._levels[device] = self._levels[device] + size
            if level > self._tops[device].level:
                self._tops[device] = _Top(level, self._now, block.maker, self.stage)

    def lose(self, block: Block) -> None:
        block.died = self._now + 1
        if block.size:
            self._levels[block.device] -= block.size
            self._gone.append(block)
        if len(self._gone) > self._room:
            self._gone, self._complete = list(filter(self._is_at_peak, self._gone)), False
            self._room = len(self._gone) + _MOST_BLOCKS

    def _is_at_peak(self, block: Block) -> bool:
        return block.size > 0 and block.is_alive(self._tops[block.device].moment)

    def _series(self, blocks: list[Block], peak: int) -> dict[str, tuple[int, ...]]:
        """At evenly spaced moments, of which the nearest is moved to the peak."""
        points = min(_POINTS, self._now + 1)
        moments = [self._now * index // max(points - 1, 1) for index in range(points)]
        moments[min(range(points), key=lambda index: abs(moments[index] - peak))] = peak
        changes = {kind: [0] * (points + 1) for kind in KINDS}
        for block in blocks:
            changes[block.kind][bisect.bisect_left(moments, block.born)] += block.size
            if block.died:
                changes[block.kind][bisect.bisect_left(moments, block.died)] -= block.size
        return {k: tuple(itertools.accumulate(own[:-1])) for k, own in changes.items() if any(own)}

    def footprint(
        self, alive: Iterable[Block], names: Mapping[int | str, str], unit: int
    ) -> Footprint:
        """Of the device that held most. Each storage takes a whole number of `unit` bytes."""
        blocks = [block for block in (*alive, *self._gone) if block.used]
        if unit > 1:
            blocks = [replace(block, size=-(-block.size // unit) * unit) for block in blocks]
        held, totals = list(filter(self._is_at_peak, blocks)), Counter[str]()
        for block in held:
            totals[block.device] += block.size
        if not totals:
            return Footprint()
        device = max(totals, key=totals.__getitem__)
        top, kinds, modules = self._tops[device], Counter[str](), Counter[str]()
        for block in held:
            if block.device == device:
                kinds[block.kind] += block.size
                if block.kind == "activations":
                    modules[names[block.maker[0]]] += block.size
        here = [block for block in blocks if block.device == device]
        return Footprint(
            kinds={kind: kinds[kind] for kind in KINDS if kinds[kind]},
            device=device,
            devices=dict(totals),
            stage=top.stage,
            module=names[top.maker[0]],
            operator=top.maker[1],
            activations=dict(modules.most_common(_MODULES)),
            series=self._series(here, top.moment) if self._complete else {},
        )
