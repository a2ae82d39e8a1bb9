"""Children that die or hang are reported, and none outlives its parent."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from repos import eventually, gone

from pytest_torchperf._children import process
from pytest_torchperf._children.messages import Reported
from pytest_torchperf._children.process import Child, Launch, LostError, Patience
from pytest_torchperf._children.scratch import Scratch

PRELUDE = """import os, subprocess, sys, time
from pytest_torchperf._children.link import Link
from pytest_torchperf._children.messages import Reported
def say(*words): Link().say(Reported(" ".join(map(str, words))))
"""
WORKER = "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(300)'])"


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(contextlib.closing(Scratch()))

        def start(source):
            launch = Launch([sys.executable, "-c", PRELUDE + source], scratch.path, os.environ)
            return stack.enter_context(contextlib.closing(Child(launch, scratch)))

        yield start


def test_a_death_is_noticed_while_a_worker_holds_the_pipe(start):
    child = start(f"worker = {WORKER}\nsay(worker.pid)\nprint('bye', flush=True)\nos._exit(3)")
    worker = int(child.hear(Patience(60)).text)
    with pytest.raises(LostError, match="exited with status 3") as lost:
        child.hear(Patience(60))
    assert lost.value.output == "bye"
    child.close()
    assert sys.platform == "win32" or eventually(lambda: gone(worker))


@pytest.mark.parametrize(
    ("source", "patience"),
    [("while True: pass", Patience(total_s=0.2)), ("time.sleep(300)", Patience(idle_s=0.2))],
)
def test_a_hang_ends_the_wait(start, source, patience):
    with pytest.raises(LostError, match="hung") as lost:
        start(source).hear(patience)
    assert lost.value.hung


def test_time_that_the_parent_spent_suspended_is_no_hang(start, monkeypatch):
    clock = itertools.chain([0.0], itertools.count(3600.0, 0.001))  # as after Ctrl-Z and `fg`
    monkeypatch.setattr(process, "monotonic", lambda: next(clock))
    monkeypatch.setattr(process, "_POLL_S", 0.01)
    child = start("time.sleep(0.2)\nsay('awake')")
    assert child.hear(Patience(total_s=600, idle_s=120)) == Reported("awake")


def test_a_killed_parent_leaves_no_process_and_no_folder():
    source = f"""if True:
        import os, sys, time
        from pytest_torchperf._children.process import Child, Launch, Patience
        from pytest_torchperf._children.scratch import Scratch
        scratch = Scratch()
        code = {PRELUDE + f"say(os.getpid(), {WORKER}.pid); time.sleep(300)"!r}
        child = Child(Launch([sys.executable, "-c", code], ".", os.environ), scratch)
        pids = child.hear(Patience(60)).text
        child.pause()
        print(pids, scratch.path, flush=True)
        time.sleep(300)
    """
    with subprocess.Popen(
        [sys.executable, "-c", source], stdout=subprocess.PIPE, text=True
    ) as parent:
        try:
            child, worker, folder = parent.stdout.readline().strip().split(" ", 2)
            assert Path(folder).is_dir()
        finally:
            parent.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
    assert eventually(lambda: gone(int(child)) and gone(int(worker)))
    assert eventually(lambda: not Path(folder).exists())


def test_an_abandoned_folder_is_swept_and_a_live_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    abandoned = tmp_path / "torchperf-run-old"
    abandoned.mkdir()
    (abandoned / "owned").touch()
    with contextlib.closing(Scratch()) as first, contextlib.closing(Scratch()):
        assert first.path.exists()
        assert not abandoned.exists()
    assert list(tmp_path.iterdir()) == []
