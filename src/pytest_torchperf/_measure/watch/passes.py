"""Passes over DataLoaders in a watched test, and which of them feed the work that follows."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from ..._probes.clock import Mark
from ..._probes.mistakes.loaders import Loaders
from ..._probes.timing.frames import Stack
from ..recorder import Recorder


@dataclass(eq=False)
class Source:
    """What is known of one loader."""

    #: Its own measurement, for passes that no optimizer has claimed.
    loop: Recorder | None = None
    trains: bool = False
    passes: int = 0
    #: The most batches in one pass, and whether a model has run on them without gradients.
    longest: int = 0
    evaluated: bool = False
    dataset: Callable[[], object] | None = None
    loaders: Loaders = field(default_factory=Loaders)

    @property
    def is_gone(self) -> bool:
        """Its dataset has been freed, and another may have that `id`."""
        return self.dataset is not None and self.dataset() is None


@dataclass(eq=False)
class Pass:
    source: Source
    iterator: weakref.ref[Any]
    #: When `iter` was called, and when the first batch had come.
    began: Mark
    first_batch: Mark | None = None
    starts_workers: bool = False
    #: Set while its batches are steps of their own.
    loop: Recorder | None = None
    fetched: int = 0
    #: Batches since an optimizer last stepped.
    unclaimed: int = 0
    exhausted: bool = False
    #: Its batches feed an optimizer, or are expected to.
    trains: bool = False
    claimed: bool = False
    #: Its first batch was fetched with gradients off, and no other pass came into its first step.
    evaluates: bool = False
    #: Who asked for its first batch, until a model is called or another batch is asked for.
    asker: Stack | None = None

    @property
    def over(self) -> bool:
        return self.exhausted or self.iterator() is None


_is_over = attrgetter("over")


class Feeding:
    """The passes that were advanced together, with no work between, most recently."""

    def __init__(self) -> None:
        self.passes: list[Pass] = []
        self._worked = False

    def fetched(self, current: Pass) -> None:
        if self._worked:
            self.passes, self._worked = [current], False
        elif current not in self.passes:
            self.passes = [*(each for each in self.passes[-7:] if not each.over), current]

    def worked(self) -> None:
        self._worked = True

    @property
    def open(self) -> bool:
        return not all(map(_is_over, self.passes))
