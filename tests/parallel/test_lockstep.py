"""Ranks as threads over an in-memory store."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import torch.distributed as dist
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_torchperf._features.torchrun import pacer
from pytest_torchperf._features.torchrun import store as boards
from pytest_torchperf._features.torchrun.pacer import Lockstep
from pytest_torchperf._features.torchrun.store import Board

pytestmark = pytest.mark.skipif(not dist.is_available(), reason="needs torch.distributed")


def ranks(*bodies):
    store = dist.HashStore()
    team = [Board(store, rank, len(bodies)) for rank in range(len(bodies))]

    def run(body, board):
        board.begin("test")
        try:
            return body(Lockstep(lambda: board))
        finally:
            board.post(concluded=True)

    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(run, bodies, team))


def forward(pacer, *phases, name="forward", call=int, first=int):
    """Like the real loop: a first call, then phases that each want a number of repeats."""
    with pacer.section(name):
        first()
        calls = 1
        for wanted in phases:
            made = 0
            while pacer.agree(name, made < wanted):
                call()
                made += 1
            calls += made
    return calls


@settings(max_examples=25, deadline=None)
@given(st.lists(st.lists(st.integers(0, 6), min_size=1, max_size=3), min_size=2, max_size=4))
def test_ranks_that_want_different_things_call_equally_often(wishes):
    bodies = [lambda p, own=own: (forward(p, *own), forward(p, *own)) for own in wishes]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pacer, "GRACE_S", 60)
        counts = ranks(*bodies)
    assert len(set(counts)) == 1
    assert counts[0][0] > max(own[0] for own in wishes)


def test_a_rank_that_raises_ends_the_others_repeats():
    def raises(pacer):
        with pytest.raises(ZeroDivisionError):
            forward(pacer, 50, call=lambda: 1 / 0)

    assert ranks(lambda pacer: forward(pacer, 50), raises)[0] <= 2


def test_a_rank_that_waits_elsewhere_is_left_out_and_joins_the_next(monkeypatch):
    monkeypatch.setattr(pacer, "GRACE_S", 0.05)
    barrier, entered = Event(), [Event(), Event()]

    def body(rank, pacer):
        alone = forward(pacer, 5, name="alone") if rank == 0 else barrier.wait(60)
        barrier.set()
        collective = lambda: (entered[rank].set(), entered[1 - rank].wait(60))  # noqa: E731
        return alone, forward(pacer, 3 + 4 * rank, first=collective)

    assert ranks(lambda p: body(0, p), lambda p: body(1, p)) == [(6, 8), (True, 8)]


def test_a_slow_first_call_from_the_same_line_outlasts_the_grace(monkeypatch):
    monkeypatch.setattr(pacer, "GRACE_S", 0)
    monkeypatch.setattr(pacer, "NAMESAKE_GRACE_S", 0)
    entered = Event()
    firsts = [lambda: entered.wait(60), lambda: (entered.set(), Event().wait(0.3))]
    bodies = [lambda p, rank=rank: forward(p, 2 + rank, first=firsts[rank]) for rank in (0, 1)]
    assert ranks(*bodies) == [4, 4]


def test_a_rank_that_never_starts_is_given_up_on(monkeypatch):
    monkeypatch.setattr(boards, "JOIN_S", 0.05)
    monkeypatch.setattr(pacer, "GRACE_S", 600)
    board = Board(dist.HashStore(), 0, 2)
    board.begin("test")
    assert forward(Lockstep(lambda: board), 3) == 4


def test_a_rank_at_another_test_is_awaited_only_if_it_is_behind():
    store = dist.HashStore()
    first, second = Board(store, 0, 2), Board(store, 1, 2)
    for board, tests in ((first, "ab"), (second, "a")):
        for test in tests:
            board.begin(test)
    assert not first.gone(second.state)
    second.begin("c")
    assert first.gone(second.state)


def test_a_store_that_fails_ends_the_repeats(monkeypatch):
    board = Board(dist.HashStore(), 0, 2)

    def broken(**_):
        raise dist.DistNetworkError("connection closed")

    monkeypatch.setattr(board, "post", broken)
    assert forward(Lockstep(lambda: board), 5) == 1
