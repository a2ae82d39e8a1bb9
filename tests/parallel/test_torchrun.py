"""Two gloo ranks on the loopback interface."""

import json
import os
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import torch.distributed as dist

pytestmark = pytest.mark.skipif(
    sys.platform == "win32" or not dist.is_available(), reason="needs torchrun and gloo"
)

CONFTEST = """
import datetime, os
import pytest, torch.distributed as dist

def pytest_configure(config):
    config.option.xmlpath = f"rank{os.environ['RANK']}.xml"

@pytest.fixture(scope="session", autouse=True)
def group():
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=200))
"""

PRELUDE = """
import os, time
import pytest, torch, torch.distributed as dist

RANK = int(os.environ["RANK"])

def training(extra=lambda: None):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    def step():
        step.calls += 1
        extra()
        optimizer.zero_grad()
        model(torch.ones(4, 8)).sum().backward()
        optimizer.step()
    step.calls = 0
    return step

def equal(number):
    numbers = [None, None]
    dist.all_gather_object(numbers, number)
    return numbers[0] == numbers[1]
"""

SPEEDS = """
def test_speeds(torchperf):
    step = training(lambda: time.sleep(0.04 * RANK))
    torchperf.forward(step)
    assert equal(step.calls) and step.calls >= 20
"""

SUITE = """
def test_leak(torchperf):
    history = []
    torchperf.forward(training(lambda: RANK and history.append(torch.ones(100_000))))

@pytest.mark.torchperf
def test_watched():
    step = training()
    for _ in range(60):
        step()

def test_first_rank_only(torchperf):
    if RANK == 0:
        torchperf.using(name="alone").forward(torch.ones, 4)
    dist.barrier()
    torchperf.using(name="step").forward(training())

def test_raises_on_one(torchperf):
    torchperf.forward(training())
    assert RANK == 0, "only the first may"

def test_skips_on_one(torchperf):
    if RANK:
        pytest.skip()
    torchperf.forward(torch.ones, 4)

@pytest.mark.skipif(RANK == 1, reason="")
def test_marked_to_skip_on_one(torchperf):
    torchperf.forward(torch.ones, 4)

def test_late_start(torchperf):
    step = training()
    time.sleep(1.5 * RANK)
    torchperf.forward(step)

def test_variants(torchperf):
    def reduce(length, late_s):
        summed = torch.ones(length)
        dist.all_reduce(summed)
        assert summed.tolist() == [2] * length
        time.sleep(late_s * RANK)
    torchperf.compare(lambda: reduce(1, 0), lambda: reduce(3, 0.022))

def test_after(torchperf):
    torchperf.forward(training())
"""


@pytest.fixture
def port(pytester, monkeypatch):
    pytester.makeconftest(CONFTEST)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    monkeypatch.setenv("TORCH_FR_BUFFER_SIZE", "2000")  # the default, except on torch 2.10
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def torchrun(pytester, port, source, *args):
    pytester.makepyfile(test_ddp=PRELUDE + source)
    launcher = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2")
    address = ("--master-addr=127.0.0.1", f"--master-port={port}")
    return pytester.run(
        *launcher, *address, "-m", "pytest", "--torchperf-report", *args, timeout=180
    )


def results(pytester):
    tests = json.loads((pytester.path / "torchperf-report/results.json").read_text())["tests"]
    return {test["id"].rpartition("::")[2]: test for test in tests}


def said(test, metric, verdict):
    findings = [found for each in test["measurements"] for found in each["findings"]]
    return "\n".join(
        f["message"] for f in findings if (f["metric"], f["verdict"]) == (metric, verdict)
    )


def failures(pytester, rank):
    cases = ElementTree.parse(pytester.path / f"rank{rank}.xml").iter("testcase")
    return {
        case.get("name"): fault.get("message") for case in cases for fault in case.iter("failure")
    }


def test_two_ranks_share_one_report_and_one_verdict(pytester, port):
    done = torchrun(pytester, port, SPEEDS + SUITE, "--torchperf-update")
    tests, first, second = results(pytester), failures(pytester, 0), failures(pytester, 1)

    assert set(first) == set(second) == {"test_leak", "test_raises_on_one"}
    assert "rank 1 is the slowest" in said(tests["test_speeds"], "time", "note")
    assert first["test_leak"] == second["test_leak"]
    for words in ("on rank 1", "history", "Not on rank 0"):
        assert words in said(tests["test_leak"], "ram_growth", "fail")
    assert "rank 1 failed: AssertionError: only the first may" in first["test_raises_on_one"]
    assert [each["name"] for each in tests["test_first_rank_only"]["measurements"]] == [
        "alone",
        "step",
    ]
    (baseline,) = (pytester.path / ".torchperf").rglob("*.json")
    assert "test_speeds" in baseline.read_text()
    assert "test_raises_on_one" not in baseline.read_text()
    assert done.stdout.str().count("torchperf-report") == 1


def test_a_rank_that_raises_inside_a_step_does_not_hang_the_other(pytester, port):
    source = """
def test_raises(torchperf):
    step = training(lambda: 1 / (RANK == 0 or step.calls < 5))
    torchperf.forward(step)
"""
    hurry = "from pytest_torchperf._features.torchrun import exchange; exchange.STUCK_S = 2"
    pytester.makeconftest(CONFTEST + hurry)
    assert torchrun(pytester, port, source).ret == 1
    assert "ZeroDivisionError" in failures(pytester, 1)["test_raises"]


def test_isolated_ranks_are_joined_and_a_rank_that_dies_fails_its_test(pytester, port):
    pytester.makeconftest(CONFTEST.replace("autouse=True", "autouse=False"))
    source = """
@pytest.mark.torchperf(isolate=True, max_time="500ms")
def test_isolated(torchperf):
    with torchperf.phase("work"):
        time.sleep(0.6 * RANK)

def test_dies(torchperf):
    calls = []
    torchperf.forward(lambda: os._exit(0) if RANK and len(calls) == 5 else calls.append(0))
"""
    torchrun(pytester, port, source)
    assert "on rank 1" in failures(pytester, 0)["test_isolated"]
    assert "rank 1 failed: its process died" in failures(pytester, 0)["test_dies"]


def test_another_launcher_uses_the_process_groups_store(pytester, port):
    pytester.makepyfile(test_ddp=PRELUDE + SPEEDS)
    place = {**os.environ, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    ranks = [
        subprocess.Popen([sys.executable, "-m", "pytest"], env={**place, "RANK": rank})
        for rank in "01"
    ]
    try:
        assert [each.wait(180) for each in ranks] == [0, 0]
    finally:
        for each in ranks:
            each.kill()


@pytest.mark.parametrize("rank", ["1", "seven"])
def test_a_rank_in_the_environment_alone_is_a_plain_run(run, monkeypatch, rank):
    monkeypatch.setenv("RANK", rank)
    monkeypatch.setenv("WORLD_SIZE", "8")
    done = run("def test_plain(torchperf): torchperf.forward(torch.ones, 4)")
    assert done.outcome("test_plain") == "passed"
    assert "rank" not in json.dumps(done.tests["test_plain"]["measurements"])


def test_against_is_refused_under_torchrun(pytester, monkeypatch):
    for key, value in {"RANK": "0", "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "none"}.items():
        monkeypatch.setenv(key, value)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    pytester.run(*git, "init")
    pytester.run(*git, "commit", "--allow-empty", "-m", "first")
    done = pytester.runpytest("--torchperf-against=HEAD")
    done.stderr.fnmatch_lines(["*--torchperf-against cannot run under torchrun*"])
