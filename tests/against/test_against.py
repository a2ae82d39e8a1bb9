"""`--torchperf-against` as users meet it. Work is a sleep, so no verdict needs a quiet machine."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from repos import commit, eventually, git, gone, write

from pytest_torchperf._features.against.handover import adopt
from pytest_torchperf._features.against.verdicts.outcome import Outcome
from pytest_torchperf._model.codec import encode

SHOP = """\
import os, time, torch

PAUSE, LAYERS, BROKEN = {}

class Nap(torch.nn.Module):
    def forward(self, x):
        time.sleep(PAUSE)
        return x

def napping():
    return torch.nn.Sequential(torch.nn.Identity(), Nap())

def deep(x):
    time.sleep(0.002)
    for _ in range(LAYERS):
        x = x + 1

def build():
    time.sleep(PAUSE * 20)
    return torch.nn.Identity()
"""
TESTS = """\
import os, pathlib, time, pytest, torch, shop

X = torch.ones(2)
pytestmark = pytest.mark.torchperf(tolerance={"time": "100%", "warmup": None})

def test_slower(torchperf):
    torchperf.forward(shop.napping(), X)

def test_slower_loop(torchperf):
    for _ in torchperf.batches(range(30)):
        time.sleep(shop.PAUSE)

def test_slower_construct(torchperf):
    torchperf.construct(shop.build)

def test_same(torchperf):
    assert pathlib.Path(__file__).with_name("weights.pt").read_text() == "ignored"
    torchperf.forward(time.sleep, 0.002)

def test_more_operators(torchperf):
    torchperf.forward(shop.deep, X)

def test_mended(torchperf):
    assert not shop.BROKEN, "it was broken"
    torchperf.forward(time.sleep, 0.002)

def test_not_measured():
    pass
"""
NEW = "\ndef test_new(torchperf):\n    torchperf.forward(time.sleep, 0.002)\n"


def findings(folder):
    tests = json.loads((folder / "torchperf-report" / "results.json").read_text("utf-8"))["tests"]
    return {
        (test["id"].rpartition("::")[2], found["metric"]): (found["verdict"], found["message"])
        for test in tests
        for each in test["measurements"]
        for found in each["findings"]
        if found["verdict"] != "note"
    }


def test_each_side_runs_its_own_code_and_failures_land_on_their_tests(pytester, monkeypatch):
    tests = TESTS.replace(
        "def test_not_measured", "@pytest.mark.torchperf(mode='off')\ndef test_off"
    )
    files = {"part/src/shop.py": SHOP.format((0.001, 2, True)), "part/test_shop.py": tests}
    files |= {".gitignore": "*.pt\n", "part/pytest.ini": "[pytest]", "requirements.txt": "torch"}
    tree = commit(pytester.path / "repo", files)
    changed = {"part/src/shop.py": SHOP.format((0.02, 4, False)), "part/test_shop.py": tests + NEW}
    write(tree, {**changed, "part/weights.pt": "ignored", "requirements.txt": "torch>2"})
    monkeypatch.setenv("PYTHONPATH", str(tree / "part" / "src"))
    monkeypatch.chdir(tree / "part")
    result = pytester.runpytest_subprocess(
        "--torchperf-against=main", "--torchperf-report", tree / "part" / "test_shop.py"
    )
    result.assert_outcomes(failed=4, passed=4)
    found = findings(tree / "part")
    for test in ("test_slower", "test_slower_loop", "test_slower_construct"):
        assert found[test, "time"][0] == "fail"
    assert "`1` (Nap) takes" in found["test_slower", "time"][1]
    assert found["test_same", "time"][0] == "pass"
    assert found["test_more_operators", "ops"][0] == "fail"
    assert found["test_new", "time"][0] == "pass"
    assert found["test_mended", "time"][0] == "no_baseline"
    assert "it was broken" in found["test_mended", "time"][1]
    result.stdout.fnmatch_lines(["*forward: time *% slower (* to *) than main*"])
    result.stdout.fnmatch_lines(["*test_mended not compared: *main's side fails*it was broken*"])
    result.stdout.fnmatch_lines(["*cannot see what changed since main in requirements.txt*"])
    assert git(tree, "worktree", "list").count("\n") == 0


TROUBLE = """\
import importlib.util, os, sys, time, pytest

CRASH = {crash}

def test_crashes(torchperf):
    with torchperf.phase("risky"):
        if CRASH:
            os._exit(7)

@pytest.mark.torchperf(isolate=True, max_time=None, max_startup=None)
def test_escapes(torchperf):
    spec = importlib.util.spec_from_file_location("lib", os.environ["LIB"].removeprefix("file:"))
    sys.modules["lib"] = importlib.util.module_from_spec(spec)
    torchperf.construct(list)
"""


def test_under_xdist_a_crash_and_a_leaked_import_fail_their_tests(pytester, monkeypatch):
    pytest.importorskip("xdist")
    tree = commit(pytester.path, {"test_it.py": TROUBLE.format(crash=False), "lib.py": ""})
    write(tree, {"test_it.py": TROUBLE.format(crash=True)})
    monkeypatch.setenv("LIB", f"file:{tree / 'lib.py'}")
    result = pytester.runpytest("--torchperf-against=HEAD", "--torchperf-report", "-n2")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*exited with status 7 in `risky`*", "*compared 0 of 2 tests*"])
    verdict, message = findings(tree)["test_escapes", "time"]
    assert verdict == "fail"
    assert "`lib` from the working tree" in message


INSTALLED = """\
import pytest

@pytest.mark.torchperf
def test_gated(): pass

@pytest.mark.torchperf(mode="warn")
def test_advisory(): pass
"""


@pytest.mark.parametrize("importer", ["test_it.py", "conftest.py"])
def test_an_installed_copy_fails_the_run_even_where_the_ref_cannot_collect(
    pytester, monkeypatch, importer
):
    old, new = (
        {
            "src/shop/__init__.py": f"{name} = 1",
            "test_it.py": INSTALLED,
            importer: f"from shop import {name}\n{INSTALLED}",
        }
        for name in ("old", "new")
    )
    tree = commit(pytester.path / "repo", old)
    write(tree, new)
    write(pytester.path / "site", {"shop/__init__.py": "new = 1"})
    monkeypatch.setenv("PYTHONPATH", str(pytester.path / "site"))
    monkeypatch.syspath_prepend(pytester.path / "site")
    monkeypatch.chdir(tree)
    result = pytester.runpytest("--torchperf-against=HEAD", "--torchperf-report")
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines(["FAILED*test_gated*"])
    for test in ("test_gated", "test_advisory"):
        verdict, message = findings(tree)[test, "time"]
        assert verdict == "fail"
        assert "`shop` from an installed copy" in message
        assert "pip install -e ." in message


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C cannot be sent to one process")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_ctrl_c_or_a_kill_leaves_no_process_and_no_checkout(pytester, name):
    ending = getattr(signal, name)
    marks, temporary = pytester.mkdir("marks"), pytester.mkdir("temporary")
    source = f"""
        import os, pathlib, time, pytest
        pathlib.Path({str(marks)!r}, str(os.getpid())).touch()

        @pytest.fixture
        def endless():
            time.sleep(300)

        @pytest.mark.torchperf
        def test_it(endless):
            pass
    """
    tree = commit(pytester.path / "repo", {"test_it.py": source})
    write(tree, {"test_it.py": source + "    # changed"})
    with subprocess.Popen(
        [sys.executable, "-m", "pytest", "--torchperf-against=HEAD"],
        cwd=tree,
        env={**os.environ, "TMPDIR": str(temporary)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        started = eventually(lambda: len(list(marks.iterdir())) == 3)
        everyone = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(ending)
    assert started
    assert run.returncode == (pytest.ExitCode.INTERRUPTED if ending == signal.SIGINT else -ending)
    assert {int(mark.name) for mark in marks.iterdir()} < {run.pid, *(p.pid for p in everyone)}
    assert eventually(lambda: all(gone(each.pid) for each in everyone))
    assert eventually(lambda: not list(Path(temporary).glob("torchperf-run-*")))


@pytest.mark.parametrize(("mode", "outcome"), [("gate", "failed"), ("warn", "skipped")])
def test_a_test_that_hung_in_a_pair_is_not_run_again(pytester, mode, outcome):
    hung = Outcome(verdict="inconclusive", reason="the working tree's side hung", hung=True)

    class AfterAHang:
        def pytest_itemcollected(self, item):
            adopt(item, encode(hung))

    pytester.makepyfile("def test_it(torchperf): open('ran', 'w').close()")
    result = pytester.runpytest(f"--torchperf-mode={mode}", "-rs", plugins=[AfterAHang()])
    result.assert_outcomes(**{outcome: 1})
    assert hung.reason in result.stdout.str()
    assert not (pytester.path / "ran").exists()
