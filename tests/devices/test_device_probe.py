"""The device probe against the stand-in. Lower bounds rest on sleeps, so load cannot break them."""

import ctypes
import functools
import multiprocessing
import operator
import os
import sys
import threading
import time
from types import SimpleNamespace

import pynvml
import pytest
import torch
from standin import GIB, Card, Driver, one_test, timed

from pytest_torchperf._checks import cuda

pytestmark = pytest.mark.skipif(torch.cuda._is_compiled(), reason="the stand-in needs a CPU build")


def test_a_cpu_test_starts_nothing_and_leaves_no_patch(monkeypatch):
    Driver(monkeypatch)
    before = torch.cuda._lazy_init, torch.cuda.memory._lazy_init, torch._C._cuda_getDeviceCount
    threads = threading.active_count()
    with one_test() as (devices, booked):
        devices.touch([torch.device("cpu"), torch.device("cuda:0")])
        assert timed(devices, lambda: None)[1] is None
        assert threading.active_count() == threads
        assert (devices.allocated(), devices.describe(), devices.free("cuda:0")) == ({}, {}, None)
        assert (devices.disturbances(), devices.evidence().cuda, booked) == ((), None, [])
    assert not torch.cuda.is_initialized()
    after = torch.cuda._lazy_init, torch.cuda.memory._lazy_init, torch._C._cuda_getDeviceCount
    assert after == before


def test_a_cpu_test_after_a_cuda_test_waits_for_nothing(monkeypatch):
    driver = Driver(monkeypatch)
    driver.allocate(1024)
    driver.launch(60)
    with one_test() as (devices, _):
        began = time.perf_counter()
        for _ in range(1000):
            timed(devices, devices.allocated)
        scans = 70 + (time.perf_counter() - began) / 0.05
        assert driver.statistics_read <= scans
        assert (driver.cards[0].waits, devices.describe()) == (0, {})


def test_a_device_that_an_earlier_test_broke_does_not_fail_a_cpu_test(monkeypatch):
    driver = Driver(monkeypatch)
    driver.allocate(1024)
    driver.broken = True
    with one_test() as (devices, _):
        assert timed(devices, lambda: None)[1] is None


def test_time_covers_each_device_that_works_and_no_other(monkeypatch):
    driver = Driver(monkeypatch, Card(), Card(), Card(), Card())
    driver.allocate(1024, 3)

    def work():
        driver.launch(0.01, 1)
        driver.launch(0.05, 2)

    with one_test() as (devices, _):
        assert timed(devices, work)[0] >= 0.05
        wall, on_device = timed(devices, work)
        assert 0.05 <= on_device <= wall
        assert list(devices.allocated()) == ["cuda:1", "cuda:2"]
    assert not driver.cards[0].has_context
    assert driver.cards[3].waits == 0


def test_work_that_allocates_nothing_or_runs_on_a_side_stream_is_awaited(monkeypatch):
    driver = Driver(monkeypatch)
    driver.allocate(1024)
    with one_test() as (devices, _):
        assert timed(devices, lambda: driver.launch(0.05))[0] >= 0.05
    with one_test() as (devices, _):
        wall, _ = timed(devices, lambda: (driver.allocate(8), driver.launch(0.05, stream="side")))
        assert wall >= 0.05


def test_work_queued_before_a_call_is_finished_before_its_clock(monkeypatch):
    driver = Driver(monkeypatch)
    driver.allocate(1024)
    with one_test() as (devices, _):
        driver.launch(0.1)
        devices.start()
        assert driver.cards[0].ends["default"] <= time.perf_counter()


@pytest.mark.parametrize("index", [0, 1])
def test_the_runtime_and_the_context_are_booked_and_the_work_is_not(monkeypatch, index):
    driver = Driver(monkeypatch, Card(context_s=0.3), Card(context_s=0.3), init_s=0.05)
    with one_test() as (devices, booked):
        wall, _ = timed(devices, lambda: driver.launch(0.2, index))
    seconds = dict(booked)
    assert seconds["initializing CUDA"] >= 0.05
    assert seconds[f"creating the CUDA context on cuda:{index}"] >= 0.2
    assert wall - sum(seconds.values()) >= 0.1
    assert not driver.cards[1 - index].has_context


@pytest.mark.parametrize("how", ["operator", "thread", "holding the interpreter's lock"])
def test_a_further_device_is_booked_without_what_came_before(monkeypatch, how):
    driver = Driver(monkeypatch, Card(), Card(context_s=0.4))
    driver.launch(0)
    if how.startswith("holding") and sys.platform == "win32":
        pytest.skip("needs usleep")

    def work():
        time.sleep(0.3)
        if how == "operator":
            driver.launch(0, 1)
        elif how == "thread":
            thread = threading.Thread(target=driver.launch, args=(0, 1))
            thread.start()
            thread.join()
        else:
            # Both calls are made from C, so no other thread runs between them.
            sleep = functools.partial(ctypes.PyDLL(None).usleep, 400_000)
            mark = functools.partial(setattr, driver.cards[1], "has_context", True)
            list(map(operator.methodcaller("__call__"), [sleep, mark]))

    with one_test() as (devices, booked):
        wall, _ = timed(devices, work)
    ((what, seconds),) = booked
    assert what == "creating the CUDA context on cuda:1"
    assert 0.25 <= seconds <= wall - 0.15


def test_the_driver_started_by_is_available_is_booked_once(monkeypatch):
    Driver(monkeypatch)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", lambda: time.sleep(0.02) or 1)
    with one_test() as (_, booked):
        assert torch.cuda.is_available()
        assert torch.cuda.is_available()
    assert [what for what, _ in booked] == ["starting the CUDA driver"]


def test_a_start_from_cpp_is_booked(pytester):
    script = pytester.makepyfile(
        f"""
        import sys; sys.path.insert(0, {os.path.dirname(__file__)!r})
        import contextlib, pytest, standin, torch
        from pytest_torchperf._probes.devices import Devices
        standin.Driver(pytest.MonkeyPatch(), init_s=0.02)
        with Devices(lambda seconds, what: print(what)).watching(), contextlib.suppress(Exception):
            torch.empty(1, device="cuda")  # starts CUDA, then finds that this build has no kernel
        """
    )
    assert pytester.runpython(script).outlines == ["initializing CUDA"]


def test_compiled_kernels_are_booked_and_explained(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_CACHE_PATH", str(tmp_path))
    driver = Driver(monkeypatch, Card(capability=(12, 0)))
    driver.launch(0)
    with one_test() as (devices, booked):
        timed(devices, lambda: (driver.allocate(8), driver.compile_kernel(0.3, tmp_path)))
        causes = "\n".join(cuda.startup_causes(devices.evidence().cuda))
    assert dict(booked)["compiling CUDA kernels"] >= 0.2
    assert "no binary for Stand-in 0 (sm_120; it was built for sm_80, sm_86, compute_86)" in causes
    assert str(tmp_path) in causes


def test_an_error_leaves_no_thread_and_no_patch(monkeypatch):
    driver = Driver(monkeypatch, Card(), Card())
    original, threads = torch.cuda._lazy_init, threading.active_count()

    def body():
        with one_test():
            driver.launch(0)
            assert threading.active_count() == threads + 1
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        body()
    assert (torch.cuda._lazy_init, threading.active_count()) == (original, threads)


def test_a_graph_capture_is_left_alone(monkeypatch):
    driver = Driver(monkeypatch)
    with one_test() as (devices, _):
        timed(devices, lambda: driver.allocate(64))
        devices.start()
        driver.capturing = True
        assert devices.stop() is None
        assert timed(devices, devices.synchronize)[1] is None
        assert (devices.allocated(), devices.free("cuda:0")) == ({"cuda:0": 64}, None)
        driver.capturing = False
        assert timed(devices, lambda: driver.launch(0.01))[1] >= 0.01


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_leaves_the_devices_alone(monkeypatch):
    driver = Driver(monkeypatch)
    with one_test() as (devices, _):
        timed(devices, lambda: driver.allocate(64))
        child = multiprocessing.get_context("fork").Process(target=timed, args=(devices, int))
        child.start()
        child.join()
    assert child.exitcode == 0


def test_without_the_private_context_probe_the_allocator_finds_devices(monkeypatch):
    driver = Driver(monkeypatch, Card(), Card())
    monkeypatch.delattr(torch._C, "_cuda_hasPrimaryContext")
    with one_test() as (devices, _):
        assert timed(devices, lambda: (driver.allocate(8, 1), driver.launch(0.05, 1)))[0] >= 0.05
    assert not driver.cards[0].has_context


def test_free_memory_counts_the_cache_and_the_cap_and_creates_no_context(monkeypatch):
    driver = Driver(monkeypatch, Card(), Card(prefix="MIG-"))
    driver.allocate(3 * GIB)
    driver.allocate(-GIB)
    with one_test() as (devices, _):
        assert devices.free("cuda:0") == devices.free("cuda") == 6 * GIB
        driver.fraction = 0.5
        assert devices.free("cuda:0") == 2 * GIB
        assert devices.free("cuda:1") == 7 * GIB
        assert devices.free("cuda:2") is devices.free("cpu") is None
    assert not driver.cards[1].has_context


def beside(*others, **card):
    return Card(processes=[(pid, GIB) for pid in (os.getpid(), *others)], **card)


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        (Card(throttle=0x3), {}),
        (Card(throttle=0x4, clock=2000), {}),
        (Card(throttle=0x4, clock=1600), {"throttled by its power cap": 1.25}),
        (Card(throttle=0x5, clock=200), {"throttled by its power cap": 2}),
        (Card(throttle=0x64, clock=500), {"throttled by its power cap and its temperature": 4}),
        (Card(prefix="MIG-", throttle=0x8), {"throttled by a hardware slowdown": 2}),
        (beside(-1), {"shared with 1 other process": 2}),
        (beside(*range(-30, 0)), {"shared with 30 other processes": 4}),
        (beside(-1, use={}), {}),
        (beside(-1, -2, use={os.getpid(): 99, -1: 0}), {}),
        (beside(-1, -2, use={-1: 20}), {"shared with 1 other process": 1.25}),
        (beside(-1, -2, use={-1: 100}), {"shared with 1 other process": 2}),
        (beside(os.getppid()), {}),
        (Card(processes=[(-1, GIB)]), {}),
        (Card(processes=[(-1, None)] * 3), {"shared with 2 other processes": 3}),
    ],
)
def test_disturbances(monkeypatch, card, expected):
    driver = Driver(monkeypatch, Card(throttle=0x4), card)
    with one_test() as (devices, _):
        driver.allocate(8, 1)
        found = {each.what: each.slowdown for each in devices.disturbances()}
    assert found == pytest.approx({f"cuda:1 is {what}": by for what, by in expected.items()})
    assert driver.nvml_users == 0


@pytest.mark.parametrize("library", [None, pynvml], ids=["not installed", "no driver"])
def test_without_nvml_nothing_is_claimed(monkeypatch, library):
    driver = Driver(monkeypatch, Card(throttle=0x4), Card())
    monkeypatch.setitem(sys.modules, "pynvml", library)
    with one_test() as (devices, _):
        driver.allocate(8)
        assert (devices.disturbances(), devices.free("cuda:1")) == ((), None)


@pytest.mark.parametrize(
    ("tuning", "enabled", "shapes_change", "words"),
    [
        (True, True, True, "shapes change"),
        (True, False, False, "cuDNN is disabled"),
        (True, True, False, None),
        (False, True, True, None),
    ],
)
def test_cudnn_advice_needs_a_card_in_use(monkeypatch, tuning, enabled, shapes_change, words):
    driver = Driver(monkeypatch)
    monkeypatch.setattr(torch.backends, "cudnn", SimpleNamespace(benchmark=tuning, enabled=enabled))
    with one_test() as (devices, _):
        assert devices.evidence().cuda is None
        driver.allocate(8)
        notes = cuda.advice(devices.evidence().cuda, shapes_change=shapes_change)
    assert [words in note for note in notes] == ([True] if words else [])
