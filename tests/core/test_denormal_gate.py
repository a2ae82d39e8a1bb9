"""Denormals: counted exactly, named, and failed only where they are a fault."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pytest_torchperf._probes.denormals import bits


@given(st.lists(st.floats(width=32) | st.floats(-1e-37, 1e-37), min_size=1), st.integers(1, 3))
def test_bit_patterns_agree_with_comparison(values, stride):
    for dtype, scale in ((torch.float32, 1), (torch.bfloat16, 1), (torch.float64, 1e-270)):
        tensor = (torch.tensor(values, dtype=torch.float64) * scale).to(dtype)[::stride]
        exact = tensor.double()
        expected = ((exact != 0) & (exact.abs() < torch.finfo(dtype).tiny)).sum()
        assert bits.count(tensor)[:2] == (expected, tensor.numel())


def test_counting_leaves_a_storage_resizable():
    tensor = torch.ones(4)
    bits.count(tensor)
    assert tensor.resize_(1000).numel() == 1000


def test_a_freed_storage_is_not_read():
    tensor = torch.ones(1000)
    tensor.untyped_storage().resize_(0)
    assert bits.count(tensor) is None


def test_stale_integers_are_told_from_decayed_values():
    assert bits.count(torch.arange(1, 500).view(torch.float32)).leftovers
    scattered = torch.ones(500).index_fill(0, torch.arange(0, 500, 2), 1e-42)
    assert not bits.count(scattered).leftovers
    assert not bits.count(torch.randn(500) * 1e-42).leftovers
    assert not bits.count(torch.cat([torch.full((50,), 1e-43), torch.ones(450)])).leftovers


def test_where_denormals_fail_and_where_they_do_not(run):
    done = run("""
        pytestmark = pytest.mark.torchperf

        def decayed(dtype=torch.float32):
            model = net()
            model[0].weight.data.mul_(1e-39)
            return model.to(dtype)

        def test_weights(torchperf):
            torchperf.forward(decayed(), torch.ones(8))

        def test_bfloat16():
            decayed(torch.bfloat16)(torch.ones(8).bfloat16())

        def test_closure(torchperf):
            table = torch.randn(32, 32) * 1e-40
            torchperf.forward(lambda x: x @ table, torch.ones(32))

        def test_forward_method():
            layer = decayed()[0]
            layer.forward(torch.ones(8))

        def test_loaded_only(torchperf):
            torchperf.load(net(), decayed().state_dict())

        def test_training():
            model = net()
            optimizer = torch.optim.SGD(model.parameters(), lr=1, weight_decay=0.9)
            for x, y in data(41):
                model[0].bias.data.fill_(-100)
                step(model, optimizer, x, y)

        @pytest.mark.torchperf(max_denormals="1%")
        def test_activations(torchperf):
            torchperf.forward(lambda x: torch.exp(x - 100), torch.zeros(64))

        def test_cleaned_after_loading(torchperf):
            model = torchperf.load(net(), decayed().state_dict())
            model[0].weight.data.zero_()
            torchperf.forward(model, torch.ones(8))

        def test_spare_model():
            unused = decayed()
            net()(torch.ones(8))

        def test_half():
            model = net().half()
            model[0].weight.data.mul_(1e-4)
            model(torch.ones(8).half())

        @pytest.mark.torchperf(max_denormals=None, max_denormal_slowdown=None)
        def test_switched_off(torchperf):
            torchperf.forward(decayed(), torch.ones(8))

        def test_optimizer_state():
            weight = nn.Parameter(torch.ones(64))
            optimizer = torch.optim.Adam([weight], betas=(0.1, 0.999))
            for number in range(41):
                weight.grad = torch.randn(64) * (number == 0)
                optimizer.step()
    """)
    outcomes = [done.outcome(test) for test in done.tests]
    assert outcomes == ["failed"] * 7 + ["passed"] * 5
    assert "`0.weight`: 100% of 256 values" in done.message("test_weights", "denormals")
    assert "here; other processors may pay far more" in done.message("test_weights", "denormals")
    assert done.metrics("test_weights", "forward")["denormals"] == pytest.approx(
        256 / 329, abs=0.01
    )
    assert "weight decay (0.9)" in done.message("test_training", "denormals")
    assert "`exp()`" in done.message("test_activations", "denormals")
    assert "never called" in done.message("test_spare_model", "denormals")
    assert "exp_avg" in done.message("test_optimizer_state", "denormals")
    assert not bits.this_thread_flushes()


def test_slowdown_is_timed_with_and_without_flushing(run, spend):
    done = run("""
        import sys

        def test_slow(torchperf):
            def call(x):
                spend(0.03 if sys.float_info.min / len(x) else 0.01)
                return x * 1e-40
            torchperf.forward(call, torch.ones(64))
    """)
    assert done.verdicts("test_slow", "denormal_slowdown") == {"fail"}
    assert done.metrics("test_slow", "forward")["denormal_slowdown"] == pytest.approx(3)


def test_weights_that_decay_in_one_of_many_short_passes(run):
    done = run("""
        @pytest.mark.torchperf
        def test_it():
            model, loader = net(), data(2)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
            for epoch in range(6):
                if epoch == 5:
                    model[0].weight.data.mul_(1e-39)
                for x, y in loader:
                    step(model, optimizer, x, y)
    """)
    done.result.assert_outcomes(failed=1)
    assert "`0.weight`" in done.message("test_it", "denormals")
