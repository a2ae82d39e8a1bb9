"""Reports as a user meets them: through a pytest run."""

import json
import re
from xml.etree import ElementTree

import pytest

TESTS = """
    @pytest.mark.torchperf(max_flops=1)
    def test_heavy(torchperf):
        torchperf.using(calls=25).forward(net(), torch.ones(4, 8))

    def test_fine(torchperf):
        torchperf.using(calls=25).forward(net(), torch.ones(4, 8))

    def test_plain():
        pass
"""
TIMED = """
import pytest

@pytest.mark.torchperf(max_time="1ns")
def test_slow(torchperf):
    with torchperf.phase("work"):
        sum(range(1000))
"""


def stored(pytester, place="torchperf-report"):
    return json.loads((pytester.path / place / "results.json").read_text("utf-8"))


def section(result):
    return result.stdout.str().partition("= torchperf =")[2].partition("short test summary")[0]


def test_a_run_prints_the_table_writes_three_files_and_tells_github(run, pytester, monkeypatch):
    step = pytester.path / "step.md"
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(step))
    monkeypatch.setenv("GITHUB_WORKSPACE", str(pytester.path.parent))
    done = run(TESTS)
    assert list(done.tests) == ["test_heavy", "test_fine"]
    done.result.stdout.re_match_lines(
        [
            r" +time .*flops +verdict",
            r"test_user.py::test_heavy \(failed\)",
            r"  forward .* FAIL",
            r"  forward .* pass",
            r"Report: torchperf-report.index.html",
            rf"::error file={re.escape(pytester.path.name)}/test_user.py,line=\d+,.*flops",
        ]
    )
    folder = pytester.path / "torchperf-report"
    assert step.read_text("utf-8").strip() == (folder / "summary.md").read_text("utf-8").strip()
    assert "Time per call" in (folder / "index.html").read_text("utf-8")
    assert stored(pytester)["environment"]["torch"]


def test_without_a_report_warn_mode_still_speaks_and_nothing_is_written(pytester):
    pytester.makepyfile(TIMED.replace("max_time=", "max_peak_ram=1, max_time="))
    result = pytester.runpytest("--torchperf-mode=warn")
    assert result.ret == 0
    assert "Would fail, but only reported (1 test)" in section(result)
    assert "work: peak_ram" in section(result)
    assert not (pytester.path / "torchperf-report").exists()


@pytest.mark.parametrize(
    ("given", "cause"), [("file", "in the way"), ("file/below", "in the way"), ("", "is empty")]
)
def test_an_unusable_folder_is_refused_before_any_test_runs(pytester, given, cause):
    (pytester.path / "file").write_text("mine")
    pytester.makepyfile("def test_a(): open('ran', 'w').close()")
    result = pytester.runpytest(f"--torchperf-report-dir={given}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert cause in result.stderr.str()
    assert not (pytester.path / "ran").exists()


def test_the_folder_does_not_follow_a_test_that_changes_directory(pytester):
    pytester.makepyfile("import os\ndef test_a(tmp_path): os.chdir(tmp_path)")
    pytester.runpytest("--torchperf-report-dir=out/perf")
    assert stored(pytester, "out/perf")["tests"] == []


def test_a_folder_lost_during_the_run_fails_it_in_words(pytester):
    pytester.makepyfile("def test_a(): open('out', 'w').close()")
    result = pytester.runpytest("--torchperf-report-dir=out")
    assert result.ret != 0
    assert "cannot write the report" in section(result)


@pytest.mark.parametrize(
    ("ending", "option"), [("assert False", "-x"), ("raise KeyboardInterrupt", "-q")]
)
def test_a_stopped_run_reports_what_finished(pytester, ending, option):
    pytester.makepyfile(
        test_stop=TIMED.replace("1ns", "1min")
        + f"\ndef test_stop(): {ending}\n\ndef test_never(torchperf): pass"
    )
    result = pytester.runpytest("--torchperf-report", option, no_reraise_ctrlc=True)
    assert [test["id"] for test in stored(pytester)["tests"]] == ["test_stop.py::test_slow"]
    assert "stopped early" in stored(pytester)["incomplete"][0]
    assert "Incomplete" in section(result)


def test_a_file_that_cannot_be_collected_makes_the_report_incomplete(pytester):
    pytester.makepyfile(test_broken="import no_such_module")
    pytester.runpytest("--torchperf-report", "--continue-on-collection-errors")
    assert stored(pytester)["incomplete"] == ["test_broken.py could not be collected"]


def test_a_run_that_measures_nothing_by_mistake_keeps_the_last_report(pytester):
    pytester.makepyfile(TIMED)
    pytester.runpytest("--torchperf-report")
    for mistake in ("--collect-only", "no_such_file.py"):
        pytester.runpytest("--torchperf-report", mistake)
        assert len(stored(pytester)["tests"]) == 1


@pytest.mark.parametrize("options", [(), ("-n1",)], ids=["alone", "xdist"])
def test_metrics_are_junit_properties(pytester, options):
    pytester.makepyfile(
        """
        def test_a(torchperf, record_property):
            record_property("mine", 1)
            with torchperf.phase('<a "b">\\x1b'):
                pass
        """
    )
    arguments = ("--junitxml=junit.xml", "--torchperf-report", "-o", "junit_family=xunit1")
    pytester.runpytest(*arguments, *options).assert_outcomes(passed=1)
    found = [
        (each.get("name"), float(each.get("value")))
        for each in ElementTree.parse(pytester.path / "junit.xml").iter("property")
    ]
    metrics = stored(pytester)["tests"][0]["measurements"][0]["metrics"]
    assert "time" in metrics
    expected = [(f'torchperf.<a "b">\\x1b.{name}', value) for name, value in metrics.items()]
    assert sorted(found) == sorted([("mine", 1), *expected])


def test_a_session_that_only_collects_one_item_ends_cleanly(pytester):
    assert pytester.getitem("def test_func(): pass").name == "test_func"
