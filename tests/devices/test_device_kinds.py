"""XPU, MPS, and which builds serve which CUDA cards."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from standin import GIB, Card, Driver, one_test, timed

from pytest_torchperf._probes.devices.binaries import support

pytestmark = pytest.mark.skipif(torch.cuda._is_compiled(), reason="the stand-in needs a CPU build")


def test_xpu_is_timed_even_where_its_events_are_not(monkeypatch):
    driver = Driver(monkeypatch, Card(), Card())
    monkeypatch.setattr(torch._C, "_has_cuda", False)
    monkeypatch.setattr(torch._C, "_has_xpu", True)
    monkeypatch.setattr(torch, "xpu", torch.cuda)
    driver.init_s = 0.02
    with one_test() as (devices, booked):
        driver.allocate(8, 1)
        assert timed(devices, lambda: driver.launch(0.03, 1))[1] >= 0.03

        def unsupported(*_):
            raise RuntimeError("the device does not support profiling")

        monkeypatch.setattr(torch.xpu.Event, "elapsed_time", unsupported)
        wall, on_device = timed(devices, lambda: driver.launch(0.03, 1))
        assert (wall >= 0.03, on_device) == (True, None)
        assert devices.describe() == {"xpu:1": "Stand-in 1"}
    assert [what for what, _ in booked] == ["initializing XPU"]


def test_mps_is_awaited_only_while_it_holds_tensors(monkeypatch):
    state = SimpleNamespace(held=0, waits=0)
    monkeypatch.setattr(torch._C, "_has_mps", True)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    for name, value in {
        "_mps_currentAllocatedMemory": lambda: state.held,
        "_mps_recommendedMaxMemory": lambda: GIB,
        "_mps_deviceSynchronize": lambda: setattr(state, "waits", state.waits + 1),
    }.items():
        monkeypatch.setattr(torch._C, name, value, raising=False)
    with one_test() as (devices, _):
        timed(devices, int)
        assert (state.waits, devices.allocated()) == (0, {})
        timed(devices, lambda: setattr(state, "held", 512))
        assert (state.waits, devices.allocated()) == (1, {"mps:0": 512})
        assert devices.free("mps") == GIB - 512
    with one_test() as (devices, _):
        timed(devices, int)
        assert (state.waits, devices.allocated()) == (3, {})


@pytest.mark.parametrize(
    ("card", "built", "expected"),
    [
        ((8, 9), "sm_86", "binary"),
        ((8, 0), "sm_86 compute_86", "none"),
        ((8, 7), "sm_80 sm_86 compute_80", "compiled"),
        ((12, 0), "sm_86 sm_90 compute_90", "compiled"),
        ((12, 0), "sm_86 sm_90", "none"),
        ((10, 3), "sm_100a compute_100a", "none"),
        ((10, 3), "sm_100f", "binary"),
        ((9, 4), "gfx90a gfx942", "binary"),
    ],
)
def test_support(card, built, expected):
    assert support(card, built.split()) == expected


@given(st.integers(3, 15), st.integers(0, 9), st.lists(st.text()), st.sampled_from(["", "a", "f"]))
def test_a_card_runs_its_own_binary_whatever_else_is_listed(major, minor, others, suffix):
    assert support((major, minor), [*others, f"sm_{major}{minor}{suffix}"]) == "binary"
