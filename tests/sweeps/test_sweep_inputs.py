"""Inputs and lookups that a trace could get wrong."""

import pytest
import torch

from pytest_torchperf._measure.sweep.faults import classify


def test_a_trace_neither_uses_up_inputs_nor_believes_a_short_slice(run):
    run("""
        def test_iterator(torchperf):
            batches = (torch.ones(n) for n in (8, 16, 32, 64))
            found = torchperf.sweep(torch.relu, lambda n: next(batches), [8, 16, 32], predict=[64])
            assert [row.metrics.get("peak_memory") for row in found] == [32, 64, 128, None]
            assert len(next(batches)) == 64

        def test_slice(torchperf):
            data = torch.ones(64)
            found = torchperf.sweep(torch.relu, lambda n: data[:n], [8, 16], predict=[64, 9000])
            assert [row.metrics.get("peak_memory") for row in found] == [32, 64, 256, None]
    """).result.assert_outcomes(passed=2)


def test_positions_are_followed_to_their_table(run):
    run("""
        table = nn.Embedding(50, 8)
        lookups = {
            "shifted": (48, lambda at: table(at + 2)),
            "repeated": (50, lambda at: table(at[None].repeat(2, 1).int())),
            "indexed": (50, lambda at: table.weight[at]),
            "selected": (50, lambda at: table.weight.index_select(0, at)),
        }

        @pytest.mark.torchperf(max_failed_sizes=1)
        @pytest.mark.parametrize("way", lookups)
        def test_too_long(torchperf, way):
            most, look_up = lookups[way]
            found = torchperf.sweep(look_up, torch.arange, [8], predict=[most, most + 1])
            assert found[1].metrics and found[2].error.startswith("shape error")

        @pytest.mark.parametrize("kept", [lambda at: at % 50, lambda at: at[:40].clone() + 2])
        def test_kept_within(torchperf, kept):
            found = torchperf.sweep(lambda at: table(kept(at)), torch.arange, [8], predict=[900])
            assert found[1].metrics
    """).result.assert_outcomes(passed=6)


def test_a_size_found_by_one_search_serves_the_next(run):
    done = run("""
        def test_none_runs(torchperf):
            torchperf.sweep(nn.Linear(28, 2), torch.ones, [32, 100])
    """)
    assert "No size near it" not in done.result.stdout.str()
    assert "must be exactly 28" in done.result.stdout.str()


def test_lengths_and_top_k_are_about_shapes():
    with pytest.raises(RuntimeError) as caught:
        torch.ones(5).topk(10)
    assert classify(caught.value) == "shape error"
    assert classify(AssertionError(), "assert len(x) % 5 == 0") == "shape error"
    assert classify(IndexError("list index out of range")) == "error"


def test_numbers_that_work_alone_but_not_together(run):
    done = run("""
        table = nn.Embedding(100, 4)

        def test_patches(torchperf):
            torchperf.sweep(table, lambda it: torch.arange(it[0] * it[1]), [(4, 4), (20, 20)])
    """)
    assert "Nearest that work: (5, 20)" in done.message("test_patches", "failed_sizes")
