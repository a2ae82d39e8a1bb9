"""What a report keeps of outcomes that are not the gate's."""

from pathlib import Path

import made_up
import pytest

from pytest_torchperf._reports import document
from pytest_torchperf._reports.document import Report

TESTS = """
import pytest

over = pytest.mark.torchperf(max_peak_ram=1)

@pytest.fixture
def work(torchperf):
    def run():
        with torchperf.phase("work"):
            sum(range(1000))
    return run

@pytest.fixture
def leaky():
    yield
    raise OSError("no room")

@over
def test_both(work):
    work()
    raise ValueError("wrong answer")

@over
def test_limit(work):
    work()

@over
def test_teardown(work, leaky):
    work()

@pytest.mark.skip(reason="needs a GPU")
def test_skipped(work): ...

@pytest.mark.xfail(reason="not yet")
def test_expected(work):
    assert False

def test_plain():
    assert False
"""


@pytest.mark.parametrize("mode", ["gate", "warn"])
def test_a_run_keeps_pytests_reasons_and_its_other_failures(pytester, mode):
    pytester.makepyfile(test_it=TESTS)
    pytester.runpytest("--torchperf-report", f"--torchperf-mode={mode}")
    place = pytester.path / "torchperf-report"
    report = document.read(place / "results.json")
    assert {test.id.partition("::")[2]: test.reason for test in report.tests} == {
        "test_both": "ValueError: wrong answer",
        "test_limit": "",
        "test_teardown": "OSError: no room",
        "test_skipped": "needs a GPU",
        "test_expected": "not yet",
    }
    assert report.other_failures == ["test_it.py::test_plain"]
    both = (place / "summary.md").read_text("utf-8").partition("test_both")[2].partition("####")[0]
    assert both.index("wrong answer") < both.index("peak_ram")


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["ci/a/report/results.json", "ci/b/c/report/results.json"], ["a", "b/c"]),
        (["ci/one.json", "ci/two.json"], ["one.json", "two.json"]),
        (["ci/results.json", "ci/a/results.json"], ["results.json", "a/results.json"]),
        (["ci/a/results.json"], [""]),
    ],
)
def test_a_shard_is_named_by_what_tells_its_path_from_the_others(files, names):
    shard = Report([made_up.passing("test_a")], other_failures=["test_b"])
    joined = document.join(dict.fromkeys(map(Path, files), shard))
    assert [test.shard for test in joined.tests] == names
    assert joined.other_failures == ["test_b"] * len(files)
