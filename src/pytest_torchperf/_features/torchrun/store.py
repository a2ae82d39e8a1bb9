"""Where ranks post what they are doing: a key-value store, since a collective could mismatch.

No read here blocks on another rank. Waiting is polling, which can notice that the rank is gone.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from time import monotonic, sleep
from typing import Any

import psutil

from ..._model.codec import decode, encode

#: The longest wait for a rank that is alive and may yet come. NCCL's own limit is the same.
PATIENCE_S = 600.0
#: The longest wait for a rank to reach its first measured test.
JOIN_S = 120.0


@dataclass(frozen=True)
class State:
    """Where one rank stands."""

    #: The pytest process, and the one that runs the test, which differs if that is isolated.
    owner: int = 0
    process: int = 0
    #: Ranks with the same value here can see each other's processes.
    node: str = ""
    #: "running", "finishing" once its tests are over, then "left".
    stage: str = "running"
    test: str = ""
    #: The test's body is over.
    concluded: bool = False
    #: For each open measurement, a digest of the code that began it.
    sites: dict[str, str] = field(default_factory=dict)
    #: Counts the repeating measurements, and is 0 outside one.
    ticket: int = 0
    #: How many questions it has answered in that one, and the last two answers.
    asked: int = 0
    votes: tuple[bool, ...] = ()


def polls(limit_s: float) -> Iterator[float]:
    """Yields the time waited so far. Pauses stay a small share of it, to keep ranks in step."""
    began = monotonic()
    while (waited := monotonic() - began) <= limit_s:
        yield waited
        sleep(min(0.05, waited / 50))


def _alive(process: int) -> bool:
    try:
        return psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


class Board:
    def __init__(self, store: Any, rank: int, size: int, *, child: bool = False) -> None:
        """A `child` speaks for the rank that started it, for one test."""
        self._store, self.rank = store, rank
        self.others = [other for other in range(size) if other != rank]
        # The store outlives restarts, and several pytest runs in one script.
        self._prefix = f"torchperf/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '')}/"
        self._prefix += f"{self.count(f'runs/{rank}', 0 if child else 1)}/"
        self._keys = [f"{self._prefix}state/{each}" for each in range(size)]
        for key in self._keys:
            store.compare_set(key, "", "{}")
        self._opened = monotonic()
        owner = self.states()[rank].owner if child else os.getpid()
        self.state = State(owner, os.getpid(), os.environ.get("GROUP_RANK", ""))
        self.post()

    def count(self, key: str, amount: int = 1) -> int:
        return int(self._store.add(self._prefix + key, amount))

    def settle(self, key: str, text: str) -> str:
        """Write `text` unless the key has been written. Returns what it holds."""
        return bytes(self._store.compare_set(self._prefix + key, "", text)).decode()

    def read(self, key: str) -> str | None:
        key = self._prefix + key
        return bytes(self._store.get(key)).decode() if self._store.check([key]) else None

    def post(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
        self._store.set(self._keys[self.rank], json.dumps(encode(self.state)))

    def states(self) -> list[State]:
        return [decode(State, json.loads(text)) for text in self._store.multi_get(self._keys)]

    def begin(self, test_id: str) -> None:
        test = f"{test_id}/{self.count(f'attempts/{self.rank}/{test_id}')}"
        self.settle(f"begun/{self.rank}/{test}", "yes")
        self.post(test=test, concluded=False, sites={}, ticket=0, asked=0, votes=())

    def dead(self, other: State) -> bool:
        if not other.owner:
            return monotonic() - self._opened > JOIN_S
        if not other.node or other.node != self.state.node:
            return False  # that machine's launcher ends the job if it dies
        return not _alive(other.process if other.test == self.state.test else other.owner)

    def gone(self, other: State) -> bool:
        """Whether a rank will run no more of the current test's body."""
        if other.stage != "running" or self.dead(other):
            return True
        if other.test == self.state.test:
            return other.concluded
        # At a test that this rank has not begun, it is ahead, or has other tests to run.
        return bool(other.test) and self.read(f"begun/{self.rank}/{other.test}") is None
