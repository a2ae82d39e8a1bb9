"""Makes the ranks that are in one `forward` repeat it equally, so no collective is left waiting."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from time import time_ns

from ..._model.pacing import Pacer
from .store import PATIENCE_S, Board, State, polls

#: A first call that needed another rank has brought it here. So one that is still elsewhere after
#: this long has no part in the call, and may well be waiting at a barrier for it to end.
GRACE_S = 2.0
#: The same, for a rank in a measurement of the same name that other lines of code began.
NAMESAKE_GRACE_S = 15.0


def _site() -> str:
    """The same on ranks that got here by the same calls, wherever their files are installed."""
    calls = [(frame.f_code.co_name, line) for frame, line in traceback.walk_stack(sys._getframe())]
    return hashlib.sha256(repr(calls).encode()).hexdigest()[:16]


class Lockstep(Pacer):
    def __init__(self, board: Callable[[], Board | None]) -> None:
        self._board, self._process = board, os.getpid()
        #: When each measurement began and ended.
        self.spans: dict[str, tuple[int, int]] = {}
        self._name: str | None = None
        self._log_of: Board | None = None
        self._tickets = self._parties_read = 0
        #: The ticket of each other rank in this rank's party; and all that are in any party.
        self._party: dict[int, int] | None = None
        self._placed: set[tuple[int, int]] = set()

    @contextlib.contextmanager
    def section(self, name: str) -> Iterator[None]:
        board = self._board() if os.getpid() == self._process else None
        if board is None:
            yield
            return
        began = self.spans.get(name, (time_ns(),))[0]
        with contextlib.suppress(RuntimeError):  # the store's errors; `agree` meets them too
            board.post(sites={**board.state.sites, name: _site()})
        try:
            yield
        finally:
            self.spans[name] = began, time_ns()
            sites = {key: site for key, site in board.state.sites.items() if key != name}
            ticket = board.state.ticket
            if name == self._name:
                self._name, ticket = None, 0
            with contextlib.suppress(RuntimeError):
                board.post(sites=sites, ticket=ticket)

    def agree(self, name: str, wanted: bool) -> bool:
        """True if any rank of the party wants another call and all of them are still there."""
        board = self._board()
        if board is None:
            return wanted
        try:
            if name == self._name:
                board.post(asked=board.state.asked + 1, votes=(board.state.votes[-1], wanted))
            else:
                self._name, self._party, self._tickets = name, None, self._tickets + 1
                board.post(ticket=self._tickets, asked=1, votes=(wanted,))
                self._party = self._gather(board, name)
            votes = self._votes(board)
        except RuntimeError:  # without the store, no rank can know that the others will repeat
            votes = None
        if votes is None:
            self._party = None
            return False
        return wanted or any(votes)

    def _gather(self, board: Board, name: str) -> dict[int, int] | None:
        """Parties are written to a log, so that every rank sees the same ones."""
        own = board.rank, board.state.ticket
        if board is not self._log_of:  # the test has made a new process group
            self._log_of, self._parties_read, self._placed = board, 0, set()
        for waited in polls(PATIENCE_S):
            states = board.states()
            while text := board.read(key := f"party/{board.state.test}/{self._parties_read}"):
                self._parties_read += 1
                party = [(rank, ticket) for rank, ticket in json.loads(text)]
                self._placed.update(party)
                if own in party:
                    return {rank: ticket for rank, ticket in party if rank != board.rank}
            ready = {
                rank: state.ticket
                for rank, state in enumerate(states)
                if state.test == board.state.test
                and state.ticket
                and (rank, state.ticket) not in self._placed
            }
            missing = (states[rank] for rank in board.others if rank not in ready)
            if not any(waited < _grace(board, name, state) for state in missing):
                board.settle(key, json.dumps(list(ready.items())))
        return None

    def _votes(self, board: Board) -> list[bool] | None:
        if not self._party:
            return None if self._party is None else []
        own = board.state
        for waited in polls(PATIENCE_S):
            states, votes = board.states(), []
            for rank, ticket in self._party.items():
                state = states[rank]
                if (state.test, state.ticket) != (own.test, ticket):
                    return None
                if state.asked >= own.asked:  # it is one question ahead at most
                    votes.append(state.votes[-1 if state.asked == own.asked else 0])
                elif waited > 0.1 and board.gone(state):
                    return None
            if len(votes) == len(self._party):
                return votes
        return None


def _grace(board: Board, name: str, other: State) -> float:
    """How long to wait for a rank that has not finished a first call."""
    if board.gone(other):
        return 0.0
    if other.test != board.state.test or other.ticket:
        return GRACE_S
    if board.state.sites.get(name) in other.sites.values():
        return PATIENCE_S
    return NAMESAKE_GRACE_S if name in other.sites else GRACE_S
