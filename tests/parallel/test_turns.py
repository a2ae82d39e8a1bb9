import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec

import filelock
import pytest

from pytest_torchperf._features.xdist import machine_lock, plugin
from pytest_torchperf._features.xdist.machine_lock import MachineLock

TAKE = """
import os, sys
from pytest_torchperf._features.xdist.machine_lock import MachineLock
pacer = MachineLock(crowded=True)
pacer.patience_s = 600
with pacer.section("forward"):
    print("in", flush=True)
    sys.stdin.read()
    os._exit(1)
"""


@pytest.fixture
def pacer(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pacer = MachineLock(crowded=True)
    pacer.patience_s = 600
    yield pacer
    pacer.release()


def held():
    with (
        contextlib.suppress(filelock.Timeout),
        filelock.FileLock(machine_lock._folder() / "turn", 0),
    ):
        return False
    return True


def test_sections_nest_and_end_in_any_order(pacer):
    first, second = pacer.section("train"), pacer.section("eval")
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert held()
    second.__exit__(None, None, None)
    assert not held()


def test_an_unfinished_loop_does_not_outlast_its_test(pacer):
    abandoned = pacer.section("batches")
    abandoned.__enter__()
    pacer.release()
    assert not held()
    with pacer.section("forward"):
        abandoned.__exit__(None, None, None)
        assert held()


def test_the_wait_is_bounded_and_a_crash_frees_the_turn(pacer):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", TAKE], **pipes) as holder:
        assert holder.stdout.readline() == "in\n"
        pacer.patience_s, began = 0.2, time.monotonic()
        with pacer.section("forward"):
            assert time.monotonic() - began >= 0.2
        assert held()
    assert not held()


def test_a_run_started_by_the_holder_does_not_wait_for_it(pacer):
    with pacer.section("test"):
        inner = subprocess.run(
            [sys.executable, "-c", TAKE], input="", capture_output=True, text=True, timeout=120
        )
        assert (inner.stdout, held()) == ("in\n", True)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_neither_frees_the_turn_nor_keeps_it(pacer):
    fork = multiprocessing.get_context("fork")
    released, done = fork.Event(), fork.Event()
    with pacer.section("batches"):
        child = fork.Process(target=lambda: (pacer.release(), released.set(), done.wait(60)))
        child.start()
        released.wait(60)
        during = held()
    after = held()
    done.set()
    child.join()
    assert (during, after) == (True, False)


def test_without_a_usable_folder_sections_still_run(pacer):
    folder = machine_lock._folder()
    folder.rmdir()
    folder.write_text("in the way")
    with pacer.section("forward"):
        assert folder.read_text() == "in the way"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnknownMarkWarning")
@pytest.mark.parametrize(("mark", "seconds"), [("30", 3), ("timeout=30", 3), ("0", 120)])
def test_waiting_leaves_most_of_a_timeout_to_the_test(pytester, mark, seconds):
    if find_spec("pytest_timeout") is None:
        pytester.makeconftest("""
            def pytest_addoption(parser):
                parser.addoption("--timeout", type=float)
                parser.addoption("--timeout-method")
                parser.addini("timeout", "")
            """)
    pytester.makepyfile(f"import pytest\n@pytest.mark.timeout({mark})\ndef test_a(): pass")
    (item,), _ = pytester.inline_genitems()
    assert plugin._patience(item) == seconds
