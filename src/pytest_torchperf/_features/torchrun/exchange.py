"""One rank's dealings with the others: finding their store, sharing results, leaving together."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Generator
from dataclasses import replace
from datetime import timedelta
from typing import Any

import pytest
import torch.distributed as dist

from ..._model.codec import decode, encode
from ..._model.results import Judged
from ..._probes.growth.collectives import arrivals
from ..._probes.torch_private import distributed
from ..._session.gate import GATE
from ..._session.results import attach, payload_of
from .pacer import Lockstep
from .store import PATIENCE_S, Board, polls
from .verdicts import Share, join, note_silence

#: torchrun's store is up before its ranks are, so a connection either works at once or never.
_CONNECT = timedelta(seconds=10)
#: After an error here, how long another rank may take to finish before it is presumed to be stuck
#: in a collective with this one, which only this one's leaving can end.
STUCK_S = 10.0


def _launcher_store() -> Any:
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True" or not dist.is_available():
        return None
    try:
        host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        return dist.TCPStore(host, port, timeout=_CONNECT)  # type: ignore[attr-defined]
    except (KeyError, ValueError, RuntimeError) as error:
        print(f"torchperf: cannot reach torchrun's store: {error}", file=sys.stderr)
        return None


def _group_store(rank: int, size: int) -> Any:
    """The default group's, if that group is the one that the environment describes."""
    if not (dist.is_available() and dist.is_initialized()):
        return None
    find = distributed.now("store", None)
    return find() if find and (dist.get_rank(), dist.get_world_size()) == (rank, size) else None


class Team:
    def __init__(self, rank: int, size: int, *, child: bool) -> None:
        self._rank, self._size, self._child = rank, size, child
        self._board: Board | None = None
        #: Set while the board lives in a process group's store, which a test may destroy.
        self._borrowed: Any = None
        self._test: str | None = None
        self._judged: list[Judged] = []
        self._shared = True
        self._erred = False
        self._pacer: Lockstep | None = None
        #: Of other ranks, in the current test.
        self._errors: list[str] = []
        self._launched = _launcher_store()
        self.board()

    def board(self) -> Board | None:
        store = self._launched or _group_store(self._rank, self._size)
        if store is not self._borrowed:
            self._board, self._borrowed = None, store
            with contextlib.suppress(RuntimeError):
                if store is not None:
                    self._board = Board(store, self._rank, self._size, child=self._child)
                    if self._test is not None:
                        self._board.begin(self._test)
        return self._board

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if item.config.stash[GATE].measures(item):
            self._test, self._judged, self._errors, self._shared = item.nodeid, [], [], False
            self._pacer, before = Lockstep(self.board), self._board
            if (board := self.board()) is not None and board is before:
                with contextlib.suppress(RuntimeError):
                    board.begin(item.nodeid)
        return (yield)

    def pytest_torchperf_pacer(self) -> Lockstep | None:
        return self._pacer

    def _share(self, error: str | None = None) -> None:
        self._shared = True
        if (board := self.board()) is not None and self._pacer is not None:
            # Already judged, so the evidence that only the checks read stays here.
            records = [replace(each, seen=each.seen.portable()) for each in self._judged]
            share = Share(records, arrivals(self._pacer.spans), error)
            board.settle(f"share/{board.state.test}/{self._rank}", json.dumps(encode(share)))
            board.post(concluded=True, ticket=0)

    def _collect(self, board: Board) -> dict[int, Share]:
        shares: dict[int, Share] = {}
        awaited = set(range(self._size))
        for _ in polls(PATIENCE_S):
            states = board.states()
            for rank in sorted(awaited):
                gone = board.gone(states[rank])  # asked first: it shares, then goes
                if text := board.read(f"share/{board.state.test}/{rank}"):
                    shares[rank] = decode(Share, json.loads(text))
                elif gone and states[rank].test == board.state.test and board.dead(states[rank]):
                    shares[rank] = Share(error="its process died")
                if text or gone:
                    awaited.remove(rank)
            if not awaited:
                break
        return shares

    def pytest_torchperf_join(self, judged: list[Judged], body_passed: bool) -> list[Judged]:
        """The measurements of all ranks. A rank that raised waits for nobody."""
        self._judged, board = judged, self.board()
        if not body_passed:
            return judged
        shares: dict[int, Share] = {}
        with contextlib.suppress(RuntimeError, ValueError):
            self._share()
            shares = {} if board is None else self._collect(board)
        if self._rank in shares:
            # This rank's share as the others read it, with the evidence that did not travel.
            own = shares[self._rank]
            full = [replace(a, seen=b.seen) for a, b in zip(own.records, judged, strict=True)]
            judged = join({**shares, self._rank: replace(own, records=full)})
        self._errors = [
            f"rank {rank} failed: {share.error}"
            for rank, share in sorted(shares.items())
            if share.error
        ]
        silent = [rank for rank in range(self._size) if rank not in {self._rank, *shares}]
        return note_silence(judged, silent) if silent and judged and board is not None else judged

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        yield
        if self._errors and item.config.stash[GATE].settings(item).mode == "gate":
            pytest.fail("\n".join(self._errors), pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Tell the others of a skip or an error, which only the report tells apart."""
        report = yield
        payload = payload_of(report)
        if payload is not None and self._errors:
            attach(report, replace(payload, body_passed=False))
        # A subtest's report has no payload.
        if not self._shared and (payload is not None or report.when == "teardown"):
            error = call.excinfo.exconly()[:1000] if call.excinfo else "see its output"
            self._erred = self._erred or report.failed
            with contextlib.suppress(RuntimeError):
                self._share(error if report.failed else None)
        if report.when == "teardown":
            self._errors, self._pacer = [], None
            if self._launched is None:
                self.board()  # lets go of the store of a group that has been destroyed
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if self._board is not None and not self._child:
            with contextlib.suppress(RuntimeError):
                self._board.post(stage="finishing")

    def leave(self) -> None:
        """torchrun kills every rank when one exits with a failure, so none does before all may."""
        board = self._board
        if board is None or self._child or self._launched is None:
            return
        with contextlib.suppress(RuntimeError):
            board.post(stage="left")
            # An interrupted run shared nothing of its last test, and should end promptly.
            troubled = self._erred or not self._shared
            if not _outstay(board, STUCK_S if troubled else PATIENCE_S) and self._erred:
                if dist.is_initialized():
                    dist.destroy_process_group()  # ends the collectives that wait for this rank
                _outstay(board, STUCK_S)


def _outstay(board: Board, running_s: float) -> bool:
    """Wait until the others have left; for those still at their tests, `running_s` at most."""
    for waited in polls(PATIENCE_S):
        states = board.states()
        staying = [each for each in states if each.stage != "left" and not board.dead(each)]
        if not staying:
            return True
        if waited > running_s and any(each.stage == "running" for each in staying):
            break
    return False
