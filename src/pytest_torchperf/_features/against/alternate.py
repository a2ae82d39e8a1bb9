"""Runs one test in both processes of a pair, in alternating blocks of calls, never at once."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from ..._children.messages import Block, Ended, Run, Turn
from ..._children.process import Child, Patience
from .verdicts.comparison import LEAST_ROUNDS, PairRun, TestComparison
from .verdicts.decision import Round, read_rounds

#: A shared machine changes speed within 10 ms, so blocks are short; but not so short that the
#: cold caches at the start of each dominate it.
_BLOCK_S = 0.004
#: Beside a call this long, cold caches and a thread pool's waking are nothing.
_SLOW_CALL_S = 0.1
#: The chance that the order changes after a round. A side then runs twice in a row, with warm
#: caches and some 15% faster, so that round is not counted.
_SWAP_CHANCE = 0.1
#: Past some point another pair is worth more than more calls in this one. Sampling ends at this
#: error, as a share of the tolerance or of a much larger change, and settles for less over time.
_PRECISION = 0.3
_PRECISION_OF_CHANGE = 0.05
#: Both sides' calls of one measurement take about as long as another pair would need to get
#: there, within these bounds. However noisy they are, they stop at the last.
_SAMPLING_S = (0.12, 0.3)
_MOST_SAMPLING_S = 1.5
#: Fewer rounds than this cannot show how precise they are.
_TRUSTED_ROUNDS = 10
#: A block of a side that has no partner for it.
_SOLO_CALLS = 8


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
    ending: Ended = field(default_factory=Ended)
    active_s: float = 0.0
    threaded: bool = False
    processor: int | None = None

    def advance(self, order: Run | Block) -> list[float]:
        """Let it run until it next waits. Returns the times it took in the current measurement."""
        started, name = monotonic(), self.at
        self.child.tell(order)
        message = self.child.hear(self.patience())
        self.child.pause()
        self.active_s += monotonic() - started
        if isinstance(message, Turn):
            self.threaded, self.processor = message.threaded, message.processor
            self.at = message.name
            self.known.add(message.name)
        else:
            assert isinstance(message, Ended)
            self.at, self.ending = None, message
        return [] if name is None else message.times.get(name, [])


@dataclass
class _Sampling:
    """One measurement, in both sides."""

    #: What the pair had cost when this measurement began.
    setup_s: float
    rounds: list[Round] = field(default_factory=list)
    calls: int = 0
    call_s: float | None = None
    spent_s: float = 0.0
    enough: bool = False

    @property
    def slow(self) -> bool:
        return self.call_s is not None and self.call_s > _SLOW_CALL_S

    def block(self, threaded: bool) -> tuple[int, int]:
        """The calls in the next block: those that only wake the threads, and those that count."""
        if self.call_s is None or self.slow:
            return 0, 1
        # A loop's length is unknown, so blocks grow only as it proves long.
        return int(threaded), max(1, min(math.ceil(_BLOCK_S / self.call_s), self.calls // 4))

    def add(self, before: list[float], after: list[float], waking: int, *, fair: bool) -> None:
        self.spent_s += sum(before) + sum(after)
        if before and after:
            self.call_s = max(min(*before, *after), 1e-7)
        if fair and before[waking:] and after[waking:]:
            self.rounds.append((before[waking:], after[waking:]))

    def review(self, wanted: float | None) -> None:
        if self.enough:
            return
        if wanted is None:  # only the warm-up may be in question, which needs a few steady calls
            self.enough = len(self.rounds) >= LEAST_ROUNDS * (1 if self.slow else 3)
        elif self.spent_s > _MOST_SAMPLING_S:
            self.enough = len(self.rounds) >= 2 * LEAST_ROUNDS
        elif len(self.rounds) >= _TRUSTED_ROUNDS and len(self.rounds) % 2 == 0:
            reading = read_rounds(self.rounds)
            goal = max(wanted * _PRECISION, abs(reading.change) * _PRECISION_OF_CHANGE)
            usual_s = min(max(self.setup_s, _SAMPLING_S[0]), _SAMPLING_S[1])
            self.enough = reading.error <= goal * max(0.5, self.spent_s / usual_s)


def _behind(sides: list[Side], shared: str | None) -> Side:
    """Of two sides that wait in different measurements, the one to run alone."""
    waiting = [side for side in sides if side.at is not None]
    longer_loop = [side for side in waiting if side.at == shared]
    # The working tree comes first, since a change adds more often than it removes.
    own = [side for side, other in (sides[::-1], sides) if side.at not in (None, *other.known)]
    return (longer_loop or own or waiting[::-1])[0]


def run_test(
    sides: list[Side], case: TestComparison, order: Run, chance: random.Random, start_s: float
) -> PairRun:
    """`order` starts the test. The reference is the first side.

    `start_s` is this test's share of the time that the processes took to start.
    """
    # The first time, the working tree leads: its pace shows how long the reference may take.
    for side in chance.sample(sides, 2) if case.runs else sides[::-1]:
        side.advance(order)
    samplings: dict[str, _Sampling] = {}
    needed, shared, first = case.enough_after(), None, chance.randrange(2)
    while any(side.at is not None for side in sides):
        name = sides[0].at
        if name is None or name != sides[1].at:
            _behind(sides, shared).advance(Block(_SOLO_CALLS, enough=True))
            continue
        if name not in samplings:
            # The first pair also inspects, so it overstates what another would cost.
            setup_s = start_s + sum(side.active_s for side in sides)
            samplings[name] = _Sampling(0.0 if order.inspects else setup_s)
        shared, sampling = name, samplings[name]
        cut = needed is not None and all(
            each in samplings and samplings[each].enough for each in needed
        )
        waking, counted = sampling.block(any(side.threaded for side in sides))
        swapped = chance.random() < _SWAP_CHANCE
        first, times = first ^ swapped, {}
        for index in (first, 1 - first):
            block = Block(waking + counted, sampling.enough, cut, sides[1 - index].processor)
            times[index] = sides[index].advance(block)
        sampling.calls += waking + counted
        sampling.add(times[0], times[1], waking, fair=not swapped or sampling.slow)
        sampling.review(case.wanted(name))
    theirs, ours = (side.ending for side in sides)
    rounds = {name: sampling.rounds for name, sampling in samplings.items()}
    return PairRun(rounds, (theirs.snapshots, ours.snapshots), not (theirs.cut or ours.cut))
