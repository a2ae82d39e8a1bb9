"""Runs one test in both processes of a pair, in alternating blocks of calls, never at once."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from .._checks.paired import Round, read_rounds
from .._checks.paired_case import LEAST_ROUNDS, Case, PairRun
from .._model.codec import decode
from .._model.evidence import Snapshot
from .link import Message
from .process import Child, Patience

#: A block's first call finds the caches cold, and the median of three leaves it out.
_BLOCK_CALLS = 3
#: Quick calls come in longer blocks, so that changing sides does not dominate. Slow ones go singly.
_BLOCK_S = 0.002
_SLOW_CALL_S = 0.1
#: A pair's reading is good enough at this share of the tolerance; the rest is up to more pairs.
_PRECISION = 1 / 6
_FINEST = 0.001
#: Fewer rounds than this cannot show how precise they are.
_TRUSTED_ROUNDS = 10
#: Both sides' calls of one measurement, in one pair.
_SAMPLING_S = 1.5


@dataclass
class Side:
    """One process, and how far it is in the current test."""

    child: Child
    #: How long it may stay silent, asked anew before each wait.
    patience: Callable[[], Patience]
    #: The measurements in which it has taken turns, in this pair or an earlier one.
    known: set[str]
    #: The measurement whose next call it waits to make.
    at: str | None = None
    #: Its last message, once the test has ended.
    ending: Message | None = None
    active_s: float = 0.0

    def advance(self, **order: Any) -> list[float]:
        """Let it run until it next waits. Returns the times it took in the current measurement."""
        started, name = monotonic(), self.at
        self.child.tell(**order)
        self.child.resume()
        message = self.child.hear(self.patience())
        self.child.pause()
        self.active_s += monotonic() - started
        self.at = message.get("turn")
        if self.at is None:
            self.ending = message
        else:
            self.known.add(self.at)
        times: list[float] = message["times"].get(name, [])
        return times

    def snapshots(self) -> dict[str, Snapshot]:
        given = (self.ending or {}).get("snapshots", {})
        return {name: decode(Snapshot, data) for name, data in given.items()}


@dataclass
class _Sampling:
    rounds: list[Round] = field(default_factory=list)
    calls: int = 0
    spent_s: float = 0.0
    enough: bool = False

    def block(self) -> int:
        if not self.rounds:
            return 1 if not self.calls else _BLOCK_CALLS
        call_s = max(min(map(statistics.median, self.rounds[-1])), 1e-7)
        if call_s > _SLOW_CALL_S:
            return 1
        # A loop's length is unknown, so blocks grow only as it proves long.
        return max(_BLOCK_CALLS, min(math.ceil(_BLOCK_S / call_s), self.calls // 8))

    def review(self, wanted: float | None) -> None:
        count = len(self.rounds)
        if self.enough or wanted is None:
            self.enough = True
        elif self.spent_s > _SAMPLING_S:
            self.enough = count >= 2 * LEAST_ROUNDS or self.calls > 8 * _TRUSTED_ROUNDS
        elif count >= _TRUSTED_ROUNDS:
            self.enough = read_rounds(self.rounds).error <= max(wanted * _PRECISION, _FINEST)


def _behind(sides: tuple[Side, Side], shared: str | None) -> Side:
    """Of two sides that wait in different measurements, the one to run alone."""
    waiting = [side for side in sides if side.at is not None]
    for side in waiting:
        if side.at == shared:  # its loop is the longer one
            return side
    for side, other in (sides[::-1], sides):  # a change adds more often than it removes
        if side.at is not None and side.at not in other.known:
            return side
    return waiting[-1]


def run_test(
    sides: tuple[Side, Side], case: Case, order: Message, chance: random.Random
) -> PairRun:
    """`order` starts the test. The reference is the first side."""
    # The first time, the working tree leads: its pace shows how long the reference may take.
    for side in chance.sample(sides, 2) if case.runs else sides[::-1]:
        side.advance(**order)
    samplings: dict[str, _Sampling] = {}
    needed, shared = case.enough_after(), None
    while any(side.at is not None for side in sides):
        name = sides[0].at
        if name is None or name != sides[1].at:
            _behind(sides, shared).advance(calls=_BLOCK_CALLS, enough=True)
            continue
        shared, sampling = name, samplings.setdefault(name, _Sampling())
        done = {each for each, state in samplings.items() if state.enough}
        cut = needed is not None and needed <= done
        calls, times = sampling.block(), {}
        for index in chance.sample(range(2), 2):
            times[index] = sides[index].advance(calls=calls, enough=sampling.enough, cut=cut)
            sampling.spent_s += sum(times[index])
        sampling.calls += calls
        if times[0] and times[1]:
            sampling.rounds.append((times[0], times[1]))
        sampling.review(case.wanted(name))
    complete = not any(side.ending and side.ending.get("cut") for side in sides)
    rounds = {name: sampling.rounds for name, sampling in samplings.items()}
    return PairRun(rounds, (sides[0].snapshots(), sides[1].snapshots()), complete)
