"""CUDA's other allocators, and devices that only `torch.accelerator` knows."""

import os
from types import SimpleNamespace

import pytest
import torch
from standin import GIB, Driver, one_test, timed

pytestmark = pytest.mark.skipif(torch.cuda._is_compiled(), reason="the stand-in needs a CPU build")


def test_a_pluggable_allocator_costs_only_device_growth(run, monkeypatch):
    driver = Driver(monkeypatch)
    driver.allocator = "pluggable"
    driver.allocate(GIB)
    monkeypatch.setattr(os, "standin", driver, raising=False)
    done = run("""
        from os import standin

        def test_card(torchperf):
            for _ in torchperf.batches(range(30)):
                standin.launch(0.004)

        def test_host(torchperf):
            torchperf.using(calls=3).forward(net(), torch.ones(8))
    """)
    done.result.assert_outcomes(passed=2)
    assert "device_growth" not in done.metrics("test_card", "batches")
    assert "cuda:0 keeps no statistics" in done.message("test_card", "device_growth")
    assert not done.findings("test_host", "device_growth")
    with one_test() as (devices, _):
        assert devices.free("cuda:0") == 7 * GIB


def test_cuda_malloc_async_shows_use_without_running_totals(monkeypatch):
    driver = Driver(monkeypatch)
    driver.allocator = "cudaMallocAsync"
    driver.allocate(1024)
    with one_test() as (devices, _):
        assert devices.in_use() == []
        wall, _ = timed(devices, lambda: (driver.allocate(8), driver.launch(0.05, stream="side")))
        assert (wall >= 0.05, devices.allocated()) == (True, {"cuda:0": 1032})


@pytest.mark.parametrize("keeps_statistics", [True, False])
def test_another_accelerator_is_waited_for(monkeypatch, keeps_statistics):
    waits, module = [], SimpleNamespace(is_initialized=lambda: False, device_count=lambda: 2)

    def statistics(index):
        if not keeps_statistics:
            raise NotImplementedError
        return {f"{name}_bytes.all.current": 64 * index for name in ("allocated", "reserved")}

    monkeypatch.setattr(torch, "hpu", module, raising=False)
    monkeypatch.setattr(torch._C, "_accelerator_getAccelerator", lambda: torch.device("hpu"))
    monkeypatch.setattr(torch._C, "_accelerator_getDeviceIndex", lambda: 1)
    monkeypatch.setattr(torch._C, "_accelerator_synchronizeDevice", waits.append)
    monkeypatch.setattr(torch.accelerator, "memory_stats", statistics)
    with one_test() as (devices, _):
        timed(devices, int)
        assert waits == []
        timed(devices, lambda: setattr(module, "is_initialized", lambda: True))
        assert (waits, devices.describe()) == ([1], {"hpu:1": "hpu"})
        assert devices.allocated() == ({"hpu:1": 64} if keeps_statistics else {})
    with one_test() as (devices, _):
        timed(devices, int)
    assert waits == [1, 1, 1]
