import sys
import tempfile

import pytest

SUITE = """
import os

kept = []

def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass

@pytest.mark.parametrize("number", range(4))
def test_turn(torchperf, number):
    with torchperf.phase("work"):
        began = time.time()
        time.sleep(0.3)
        with open(os.path.join(os.environ["SPANS"], str(number)), "w") as file:
            print(began, time.time(), file=file)

@pytest.mark.torchperf(max_time="2ms")
def test_own_work(torchperf):
    torchperf.forward(spin, 0.01)

def test_leak(torchperf):
    torchperf.forward(lambda: kept.append(torch.ones(100_000)))
"""

CRASHES = """
import os

@pytest.fixture
def dies():
    os._exit(1)

def test_dies_in_setup(dies, torchperf):
    pass

def test_dies_in_its_turn(torchperf):
    with torchperf.phase("work"):
        os._exit(1)

def test_unmarked_dies():
    os._exit(1)

def test_after(torchperf):
    torchperf.forward(torch.ones, 4)
"""


@pytest.fixture(autouse=True)
def own_lock(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_gateways_with_their_own_files_take_turns_and_write_nothing(
    run, pytester, monkeypatch, tmp_path
):
    spans, *remote = (tmp_path / name for name in ("spans", "far1", "far2"))
    spans.mkdir()
    monkeypatch.setenv("SPANS", str(spans))
    pytester.makeini("[pytest]\nfilterwarnings = ignore:.*rsyncdir:DeprecationWarning")
    gateways = [part for folder in remote for part in ("--tx", f"popen//chdir={folder}")]
    copy = (f"--rsyncdir={pytester.path}", str(pytester.path))
    done = run(SUITE, *gateways, *copy, "--dist=load", "--torchperf-update")

    assert done.result.parseoutcomes()["failed"] == 2
    assert done.verdicts("test_own_work", "time") == {"fail"}
    assert "kept" in done.message("test_leak", "ram_growth")
    times = sorted(tuple(map(float, each.read_text().split())) for each in spans.iterdir())
    edges = [edge for span in times for edge in span]
    assert (len(edges), edges) == (8, sorted(edges))
    assert list((pytester.path / ".torchperf").rglob("*.json"))
    for folder in remote:
        assert list(folder.rglob("test_user.py"))
        assert not list(folder.rglob("*torchperf*"))


def test_a_crash_loses_its_own_test_only(run):
    done = run(CRASHES, "-n", "1")
    done.result.assert_outcomes(passed=1, failed=3)
    assert {name: test["outcome"] for name, test in done.tests.items()} == {
        "test_dies_in_setup": "failed",
        "test_dies_in_its_turn": "failed",
        "test_after": "passed",
    }


@pytest.mark.skipif(sys.platform != "linux", reason="needs processor affinity")
def test_only_what_other_workers_could_have_cost_is_inconclusive(run):
    done = run(
        """
        import os, pathlib, subprocess, sys

        CORE = min(os.sched_getaffinity(0))
        BUSY = f"import os\\nos.sched_setaffinity(0, [{CORE}])\\nprint(flush=True)\\nwhile 1: pass"

        def wait_for(name):
            deadline = time.monotonic() + 120
            while not os.path.exists(name) and time.monotonic() < deadline:
                time.sleep(0.05)

        @pytest.mark.xdist_group("rival")
        def test_rival():
            wait_for("ready")
            busy = [subprocess.Popen([sys.executable, "-c", BUSY], stdout=-1) for _ in range(3)]
            try:
                for each in busy:
                    each.stdout.readline()
                pathlib.Path("busy").touch()
                wait_for("done")
            finally:
                for each in busy:
                    each.kill()
                    each.communicate()

        torch.set_num_threads(1)  # more on one core would earn a note

        @pytest.mark.xdist_group("timed")
        @pytest.mark.torchperf(max_time="150ms")
        def test_timed(torchperf):
            os.sched_setaffinity(0, [CORE])
            pathlib.Path("ready").touch()
            wait_for("busy")
            for name, seconds in (("jostled", 0.1), ("slow", 0.2)):
                with torchperf.phase(name):
                    until = time.thread_time() + seconds
                    while time.thread_time() < until:
                        pass
            pathlib.Path("done").touch()
        """,
        *("-n", "2", "--dist=loadgroup"),
    )
    (test,) = done.tests
    verdicts = [found["verdict"] for found in done.findings(test, "time")]
    assert verdicts == ["inconclusive", "fail"]
