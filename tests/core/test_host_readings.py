"""Readings of memory and handles: under mocks, and on other systems' stand-ins."""

import multiprocessing
import os
import signal
import sys
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_torchperf._probes.growth import handles
from pytest_torchperf._probes.system import host

GIB = 2**30
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads procfs")


@pytest.fixture
def start():
    started = []

    def start(method):
        context = multiprocessing.get_context(method)
        started.append(context.Process(target=signal.pause))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.join()


@on_linux
def test_readings_pass_through_no_mock(start):
    worker = start("spawn")
    names = ("listdir", "open", "read", "close", "readlink", "waitid", "waitpid", "getpid", "stat")
    spy = mock.Mock()
    with (
        mock.patch("builtins.open", spy),
        mock.patch.multiple("os", **dict.fromkeys(names, spy)),
    ):
        assert worker.pid in host.worker_ids()
        assert host.worker_memory(worker.pid) > 0
        assert host.resident_and_record()[1] >= host.resident()["resident"] > 0
        assert handles.processes()["processes"] >= 1
        assert handles.descriptors()["descriptors"] >= sum(handles.descriptor_targets().values())
    spy.assert_not_called()


@on_linux
def test_a_fork_servers_workers_are_seen(start):
    start("forkserver")
    before = handles.processes()["processes"]
    workers = [start("forkserver") for _ in range(3)]
    assert handles.processes()["processes"] == before + 3
    assert {each.pid for each in workers} <= set(host.worker_ids())


@on_linux
def test_a_worker_that_has_ended_is_left_out(start):
    worker = start("spawn")
    worker.kill()
    os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT)  # it stays a zombie
    assert worker.pid not in host.worker_ids()
    assert host.worker_memory(worker.pid) is None


def narrow(size):
    """A size as psutil gets it from a C `int`."""
    return ((size + 2**31) % 2**32 - 2**31) % 2**64


@settings(derandomize=True)
@given(st.integers(0, 40 * GIB), st.integers(0, 40 * GIB), st.integers(-GIB, GIB))
def test_heap_counters_of_32_bits_are_unwrapped(small, large, apart):
    info = SimpleNamespace(heap_used=narrow(small), mmap_used=narrow(large))
    with (
        mock.patch.object(psutil, "heap_info", return_value=info, create=True),
        mock.patch.multiple(
            host,
            _NARROW=True,
            heap_sees_tensors=lambda: True,
            resident=lambda: {"resident": max(0, small + large + apart)},
        ),
    ):
        assert host.heap() == {"heap": small + large}


def test_psutil_8_is_asked_by_its_new_names(monkeypatch):
    class Info:
        rss, peak_rss = 5, 7
        peak_wset = property(lambda _: pytest.fail("deprecated"))

    process = SimpleNamespace(memory_info=Info, memory_footprint=lambda: SimpleNamespace(uss=5))
    monkeypatch.setattr(host, "_PROC", "/nowhere")
    monkeypatch.setattr(psutil, "Process", lambda *_: process)
    assert (host.resident_and_record(), host.worker_memory(1)) == ((5, 7), 5)
