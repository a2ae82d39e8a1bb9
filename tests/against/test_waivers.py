"""`--torchperf-accept` with `--torchperf-against`, in real repositories."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from repos import commit, git, write

from pytest_torchperf._features.against import comparing
from pytest_torchperf._features.against.handover import adopt
from pytest_torchperf._features.against.verdicts.comparison import PairRun, TestComparison
from pytest_torchperf._features.against.verdicts.findings import conclude
from pytest_torchperf._features.against.verdicts.outcome import Outcome
from pytest_torchperf._model.codec import decode, encode
from pytest_torchperf._model.evidence import Environment
from pytest_torchperf._model.observation import Observation
from pytest_torchperf._model.results import Finding, finding
from pytest_torchperf._model.settings import Settings
from pytest_torchperf._model.topics import about, topic_of

ACCEPT, UPDATE, MAIN = "--torchperf-accept", "--torchperf-update", "--torchperf-against=main"
MACHINE = Environment("2.13.0", "3.11", "Linux", "x86_64", "some", 2, ())
BASELINE = Path(".torchperf/test_net.py.json")
TEST = """\
import json, pathlib, pytest, torch

@pytest.mark.torchperf(tolerance={"saved_time": None})
def test_a(torchperf):
    width = json.loads(pathlib.Path("costs").read_text()).get("flops", 8)
    torchperf.using(calls=3).forward(torch.nn.Linear(1, width), torch.ones(1))
"""


class Scripted:
    """In place of the pairs of processes, each side measures what its file `costs` says."""

    def __init__(self, config, ref):
        self.ref = ref

    def pytest_runtest_setup(self, item):
        texts = git(".", "show", f"{self.ref}:costs"), Path("costs").read_text()
        sides = [json.loads(text) for text in texts]
        rounds = {"forward": [tuple([side["time"]] for side in sides)] * 9}
        seen = (Observation(s, name="forward", kind="forward", environment=MACHINE) for s in sides)
        run, case = PairRun(rounds, tuple({"forward": s} for s in seen)), TestComparison(Settings())
        for _ in range(5):
            case.add(run)
            case.look(0.01, 0.01)
        adopt(item, encode(Outcome(conclude(case, self.ref, "", ()))))


def costs(time=1.0, **others):
    return {"costs": json.dumps({"time": time, **others})}


@pytest.fixture
def repo(pytester, monkeypatch):
    """On a branch that has just left `main`."""
    monkeypatch.setattr(comparing, "Against", Scripted)
    ignored = "__pycache__\n.pytest_cache\nstd*\n"
    commit(pytester.path, {"test_net.py": TEST, ".gitignore": ignored, **costs()})
    git(pytester.path, "switch", "-qc", "change")
    return pytester.path


def merge(repo):
    git(repo, "switch", "-q", "main")
    git(repo, "merge", "--squash", "change")
    commit(repo, {})


def test_a_waiver_holds_with_room_until_it_is_merged(repo, pytester):
    write(repo, costs(1.5))
    failed = pytester.runpytest(MAIN)
    failed.assert_outcomes(failed=1)
    command = next(line for line in failed.outlines if "To accept it: pytest " in line)
    accepted = pytester.runpytest(*shlex.split(command.partition(": pytest ")[2]))
    accepted.assert_outcomes(passed=1)
    accepted.stdout.fnmatch_lines(["*added *test_a (forward: time waived, 1 s -> 1.5 s)"])
    recorded = BASELINE.read_text()
    assert "flops" not in recorded

    commit(repo, costs(1.7))
    waived = pytester.runpytest(MAIN, ACCEPT)
    waived.stdout.fnmatch_lines(["1 waived rise in 1 test: time."])
    assert BASELINE.read_text() == recorded
    pytester.runpytest(MAIN).assert_outcomes(passed=1)
    write(repo, costs(1.9))
    pytester.runpytest(MAIN).stdout.fnmatch_lines(["*90.0% slower*; its waiver ends at +78%"])

    write(repo, costs(1.5))
    pytester.runpytest("--torchperf-strict").stdout.fnmatch_lines(["*no baseline for*"])
    pytester.runpytest(UPDATE).stdout.fnmatch_lines(["*1 added*", "*Kept 1 waiver, not yet*"])
    commit(repo, {})
    pytester.runpytest(MAIN).assert_outcomes(passed=1)

    merge(repo)
    write(repo, costs(1.65))
    pytester.runpytest(MAIN).assert_outcomes(failed=1)
    pytester.runpytest(UPDATE).stdout.fnmatch_lines(["*Removed 1 waiver*"])
    assert "waiver" not in BASELINE.read_text()


@pytest.fixture
def merged(repo, pytester):
    """On a later branch. Its waiver was made against a commit, and not a branch."""
    write(repo, costs(1.5))
    pytester.runpytest(f"--torchperf-against={git(repo, 'rev-parse', 'main')}", ACCEPT)
    commit(repo, {})
    pytester.runpytest(UPDATE).stdout.fnmatch_lines(["*Kept 1 waiver*"])
    commit(repo, {})
    merge(repo)
    git(repo, "switch", "-qc", "later")
    return repo


def test_neither_a_move_nor_its_removal_from_the_ref_revives_it(merged, pytester):
    git(merged, "switch", "-q", "main")
    pytester.runpytest(UPDATE).stdout.fnmatch_lines(["*Removed 1 waiver*"])
    commit(merged, {})
    git(merged, "switch", "-q", "later")
    git(merged, "mv", "test_net.py", "test_model.py")
    git(merged, "mv", BASELINE, BASELINE.with_name("test_model.py.json"))
    write(merged, costs(2.0))
    pytester.runpytest(MAIN).assert_outcomes(failed=1)


def test_the_same_slowdown_again_gets_a_waiver_of_its_own(merged, pytester):
    write(merged, costs(2.25))
    pytester.runpytest(MAIN, ACCEPT)
    assert BASELINE.read_text().count('"id"') == 1
    pytester.runpytest(MAIN).assert_outcomes(passed=1)


def test_one_command_satisfies_both_gates(repo, pytester):
    before = {"flops": 8, "syncs": 0, "warmup": 0.0, "memory_exponent": 1.0}
    after = {"flops": 16, "syncs": 2, "warmup": 0.4, "memory_exponent": 1.987}
    write(repo, costs(**before))
    pytester.runpytest(UPDATE)
    ref = f"--torchperf-against={git(commit(repo, {}), 'rev-parse', 'HEAD')}"
    write(repo, costs(**after))
    pytester.runpytest(ref, ACCEPT).stdout.fnmatch_lines(["*; 3 counts waived; *flops 16 -> 32*"])
    pytester.runpytest(ref).stdout.fnmatch_lines(["4 waived rises in 1 test*", "*1 passed*"])
    pytester.runpytest("--torchperf-strict").assert_outcomes(passed=1)
    write(repo, costs(**after | {"syncs": 3}))
    pytester.runpytest(ref).stdout.fnmatch_lines(["*syncs 3*its waiver ends at +2", "*1 failed*"])


def test_a_leak_is_known_against_a_ref_but_is_not_accepted_there(repo, pytester):
    leak = "def test_a(torchperf, kept=[]):\n"
    leak += "    torchperf.using(calls=30).forward(lambda: kept.append(bytearray(2**18)))\n"
    write(repo, {"test_net.py": leak})
    pytester.runpytest(MAIN, ACCEPT).assert_outcomes(failed=1)
    pytester.runpytest(ACCEPT).assert_outcomes(passed=1)
    pytester.runpytest(MAIN).stdout.fnmatch_lines(["1 known finding*", "*1 passed*"])


def test_a_broken_baseline_is_named_and_left_as_it_is(repo, pytester):
    write(repo, {BASELINE: "<<<<<<< HEAD\n"})
    result = pytester.runpytest(MAIN)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*waivers were not applied", "*merge-conflict markers*"])
    write(repo, costs(1.5))
    assert pytester.runpytest(MAIN, ACCEPT).ret == pytest.ExitCode.TESTS_FAILED
    assert BASELINE.read_text() == "<<<<<<< HEAD\n"


def test_real_pairs_of_processes_give_a_waiver(pytester):
    test = "import time\ndef test_a(torchperf): torchperf.forward(time.sleep, {})\n"
    commit(pytester.path, {"test_net.py": test.format(0.001)})
    write(pytester.path, {"test_net.py": test.format(0.02)})
    pytester.runpytest(MAIN, ACCEPT).assert_outcomes(passed=1)
    [entry] = json.loads(BASELINE.read_text())["tests"]["test_a"]["forward"]
    waiver = entry["waivers"]["time"]
    assert waiver["ref"] == "main"
    assert waiver["before"] * (1 + waiver["relative"]) > waiver["after"] > waiver["before"]


def test_the_causes_of_a_rise_keep_their_topics_on_the_way_to_the_test():
    found = finding("flops", "fail", "flops rose", about("line", "words", "net.py:3"), value=2)
    arrived = decode(Finding, encode(replace(found, before=1)))
    assert list(map(topic_of, arrived.body)) == ["line net.py:3"]
