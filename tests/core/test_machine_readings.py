"""Readings of the machine: under control groups, on other systems, and past a test's mocks."""

import os
import threading
import warnings
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, seed
from hypothesis import strategies as st

from pytest_torchperf._model.settings import Settings
from pytest_torchperf._probes import dynamo
from pytest_torchperf._probes.environment import environment
from pytest_torchperf._probes.instruments import Instruments
from pytest_torchperf._probes.system import (
    capacity,
    debuggers,
    forks,
    machine_load,
    procfs,
    unpatched,
)
from pytest_torchperf._probes.timing.stacks import Profile


@pytest.fixture
def groups(tmp_path, monkeypatch):
    def write(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(capacity, "_ROOT", str(tmp_path))
    monkeypatch.setattr(capacity, "_MEMBERSHIP", str(tmp_path / "membership"))
    capacity.quota.cache_clear()
    yield write
    capacity.quota.cache_clear()


@pytest.mark.parametrize("limited", ["", "slurm/", "slurm/job:7/"])
def test_limits_of_version_2_hold_at_any_level(groups, limited):
    files = {"slurm/job:7/memory.max": "max", "slurm/job:7/cpu.max": "max 100000"}
    files |= {"other/memory.max": 5, "other/memory.current": 0}
    files[f"{limited}memory.max"], files[f"{limited}memory.current"] = 1000, 990
    files[f"{limited}memory.stat"] = "anon 290\nactive_file 300\ninactive_file 400"
    files[f"{limited}cpu.max"] = "50000 100000"
    groups("0::/slurm/job:7", files)
    assert (capacity.of_host(), capacity.quota(), machine_load.usable_cores()) == (
        (710, 1000),
        0.5,
        1,
    )


@pytest.mark.parametrize("limited", ["", "job/"], ids=["container", "batch job"])
def test_limits_of_version_1(groups, limited):
    files = {
        f"memory/{limited}memory.limit_in_bytes": 1000,
        f"memory/{limited}memory.usage_in_bytes": 990,
        f"memory/{limited}memory.stat": "active_file 0\ntotal_active_file 700",
        f"cpu/{limited}cpu.cfs_quota_us": 150,
        f"cpu/{limited}cpu.cfs_period_us": 100,
        "cpu/job/step/cpu.cfs_quota_us": -1,
        "cpu/job/step/cpu.cfs_period_us": 100,
    }
    groups("4:memory:/job/step\n2:cpu,cpuacct:/job/step\n0::/", files)
    assert (capacity.of_host(), capacity.quota()) == ((710, 1000), 1.5)


@seed(0)
@given(st.text() | st.text("0:/.,cpu\n").map("0::{}".format))
def test_any_membership_gives_whole_chains_of_folders_under_the_root(membership):
    found = capacity.folders("cpu", membership)
    assert found >= {"", "/cpu"}
    for folder in found:
        assert ".." not in folder.split("/")
        assert folder.rpartition("/")[0] in found


@seed(0)
@given(st.dictionaries(st.text("abc_()", min_size=1), st.integers(0, 2**64)), st.text())
def test_tables_read_back_and_no_text_breaks_a_parser(rows, junk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(procfs, "read", lambda path: path)
        assert procfs.table("\n".join(f"{k}:  {v} kB" for k, v in rows.items())) == rows
        assert min(procfs.table(junk).values(), default=0) >= 0
        assert procfs.queued_s(junk) >= 0


@pytest.mark.parametrize(("others_s", "stalled_s"), [(0.0, 0.0), (4.0, 1.0), (12.0, 2.9)])
def test_without_schedstat_a_wait_is_a_stall_only_on_a_full_machine(
    monkeypatch, others_s, stalled_s
):
    monkeypatch.setattr(machine_load, "usable_cores", lambda: 4)
    start, end = (
        machine_load.Usage(0, 0, None, 0, 50),
        machine_load.Usage(3, 0.1, None, 0, 50.1 + others_s),
    )
    assert machine_load.used(start, end)[1] == pytest.approx(stalled_s, abs=0.02)


def test_without_procfs_psutil_answers(monkeypatch):
    expected = machine_load._machine_s(), capacity._of_machine()[1]
    monkeypatch.setattr(procfs, "read", lambda path: None)
    usage = machine_load.usage()
    assert (usage.stalled_s, capacity.of_host().total) == (None, expected[1])
    assert usage.machine_s >= (expected[0] or 0) - 1


@pytest.mark.parametrize(
    "process",
    [
        SimpleNamespace(memory_info=lambda: SimpleNamespace(num_page_faults=7)),
        SimpleNamespace(page_faults=lambda: (5, 2)),
    ],
    ids=["psutil 7", "psutil 8"],
)
def test_page_faults_on_windows(monkeypatch, process):
    monkeypatch.setattr(machine_load, "_resource", None)
    monkeypatch.setattr(unpatched, "psutil", lambda: SimpleNamespace(Process=lambda pid: process))
    assert machine_load._faults_and_switches() == (7, None)


def test_mocks_that_precede_the_first_import_see_and_bend_nothing(pytester):
    script = pytester.makepyfile(
        """
        import contextlib, os, platform, psutil, sys, time, torch
        from unittest import mock

        truth, before = (platform.system(), platform.python_version()), time.perf_counter()
        names = '''builtins.open io.FileIO pathlib.Path.read_text os.listdir os.open os.read
            os.cpu_count os.getpid time.perf_counter time.thread_time platform.system
            platform.machine platform.processor platform.python_version psutil.virtual_memory
            psutil.Process'''.split()
        with contextlib.ExitStack() as stack:
            mocks = {name: stack.enter_context(mock.patch(name)) for name in names}
            from pytest_torchperf._features.against import placement
            from pytest_torchperf._probes import environment
            from pytest_torchperf._probes.system import capacity, machine_load
            start, here = machine_load.usage(), environment.environment({})
            placement.move_to(placement.processor())
            assert placement.queued_s() >= 0 < capacity.of_host().total
        assert before < start.wall_s <= machine_load.usage().wall_s <= time.perf_counter()
        assert (here.system, here.python) == truth
        print([name for name, each in mocks.items() if each.called])
        """
    )
    assert pytester.runpython(script).outlines == ["[]"]


def test_rocm_is_another_environment_than_cuda(monkeypatch):
    card = {"cuda:0": "a card"}
    monkeypatch.setattr(torch.version, "hip", None)
    cuda, host = environment(card).backends, environment({}).backends
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert (environment(card).backends, environment({}).backends) == ((*cuda, "rocm"), host)


def test_fx_tracing_is_recognized():
    seen = []
    torch.fx.symbolic_trace(lambda x: seen.append(dynamo.is_tracing()) or x)
    assert [*seen, dynamo.is_tracing()] == [True, False]


@pytest.mark.parametrize(
    ("tools", "tracer"),
    [({1: "coverage.py"}, None), ({2: "coverage.py"}, None), ({2: "cProfile"}, "a profiler")],
)
def test_coverage_on_monitoring_excuses_nothing(monkeypatch, tools, tracer):
    python = SimpleNamespace(monitoring=SimpleNamespace(get_tool=tools.get), gettrace=lambda: None)
    python.getprofile = python.gettrace
    monkeypatch.setattr(debuggers, "sys", python)
    assert debuggers.active() == tracer
    assert debuggers.could_explain(tracer, 1.0, 0.5) == (0.45 if tracer else 0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_sampler_is_away_during_a_fork_and_then_goes_on(monkeypatch):
    monkeypatch.setattr(forks, "_WARNS", True)
    sampler, profile, filters = (
        Instruments(Settings(), announce=print).sampler,
        Profile("t"),
        [*warnings.filters],
    )
    others, sampled = set(machine_load.own_threads), threading.Event()
    profile.merge = lambda *_: sampled.set()
    sampler.open(profile, quiet=True)
    try:
        for _ in range(2):
            sampled.wait()
            if not (child := os.fork()):
                os._exit(len(machine_load.own_threads - others))
            sampled.clear()
            assert os.waitpid(child, 0)[1] == 0
    finally:
        sampler.stop()
    assert (warnings.filters, machine_load.own_threads) == (filters, others)


@pytest.mark.parametrize(("switches", "stalled_s"), [((7, 7), 1), ((7, 8), 2), ((None, None), 2)])
def test_waits_are_read_again_only_after_a_thread_has_left_its_processor(
    monkeypatch, switches, stalled_s
):
    counts, waits = iter(switches), iter([1, 2])
    monkeypatch.setattr(machine_load, "_faults_and_switches", lambda: (0, next(counts)))
    monkeypatch.setattr(machine_load, "_stalled_s", lambda: next(waits))
    assert machine_load.usage(machine_load.usage()).stalled_s == stalled_s
