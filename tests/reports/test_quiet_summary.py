"""The closing summary of a large run is short, and never hides an error of the plugin's own."""

from types import SimpleNamespace

import made_up
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_torchperf._model.metrics import METRICS
from pytest_torchperf._model.results import finding
from pytest_torchperf._reports import github, terminal
from pytest_torchperf._reports.document import Report
from pytest_torchperf._reports.markdown import to_markdown
from pytest_torchperf._reports.page import to_html
from pytest_torchperf._session import reporting

MOST_LINES = 53


def said(lines):
    return "\n".join(line.text for line in lines)


def internal(verdict="inconclusive", error="IndexError: out of range"):
    return finding("internal_error", verdict, "it broke while judging", error)


def crowded(*extra):
    """Every list is far too long."""
    found = [
        finding(metric, verdict, "headline " * 12, "cause", "cure")
        for metric in list(METRICS)[:8]
        for verdict in ("fail", "inconclusive", "note", "no_baseline", "not_comparable")
    ]
    each = made_up.measured("train", *found, time=1.0, peak_memory=5)
    tests = [
        made_up.result(f"test_{n}", each, outcome=("passed", "failed")[n % 2]) for n in range(40)
    ]
    reasons = [f"test_{n}.py could not be collected" for n in range(30)]
    return Report([*tests, *extra], incomplete=reasons, unjudged=[test.id for test in tests])


FINDINGS = st.builds(
    lambda metric, verdict, words, causes: finding(
        metric, verdict, "word " * words, *["cause"] * causes
    ),
    st.sampled_from(["time", "ops", "ram_growth", "warmup", "internal_error"]),
    st.sampled_from(["fail", "inconclusive", "note", "pass", "no_baseline", "not_comparable"]),
    st.integers(1, 80),
    st.integers(0, 12),
)
TESTS = st.tuples(
    st.sampled_from(["passed", "failed", "skipped"]),
    st.sampled_from(["forward", "train", "test"]),
    st.lists(FINDINGS, max_size=6),
)


@given(st.lists(TESTS, min_size=1, max_size=8), st.integers(11, 40))
@settings(max_examples=40, derandomize=True, deadline=None)
def test_many_tests_take_one_screen(shapes, number):
    tests = [
        made_up.result(f"test_{n}", made_up.measured(kind, *found, time=n + 1), outcome=outcome)
        for n, (outcome, kind, found) in zip(range(number), shapes * number, strict=False)
    ]
    report = Report(tests)
    broke = any(found.metric == "internal_error" for _, _, each in shapes for found in each)
    for lines in (terminal.full(report, 80, causes=True), terminal.closing(report, 80)):
        assert len(lines) <= MOST_LINES
        assert ("Errors inside torchperf" in said(lines)) == broke


def test_like_findings_are_counted_whatever_their_wording():
    def short(kind, steps):
        return made_up.measured(kind, finding("ram_growth", "inconclusive", f"had {steps} steps"))

    tests = [made_up.result(f"test_{n}", short("train", n)) for n in range(30)]
    busy = made_up.measured("train", finding("time", "inconclusive", "busy", "Run it again."))
    tests += [made_up.result("test_eval", short("eval", 3)), made_up.result("test_busy", busy)]
    assert said(terminal.closing(Report(tests), 80)).splitlines() == [
        "Inconclusive (32 tests):",
        "test_model.py::test_0 and 29 more tests",
        "  train: had 0 steps",
        "test_model.py::test_busy",
        "  train: busy",
        "    Run it again.",
        "test_model.py::test_eval",
        "  eval: had 3 steps",
        "",
        "pytest -v lists every finding.",
    ]
    assert said(terminal.closing(Report(tests), 80, verbose=True)).count(" steps") == 31


def test_the_table_of_many_tests_has_the_worst_then_the_slowest():
    tests = [made_up.passing(f"test_{n}", time=n) for n in range(1, 200)]
    tests.insert(90, made_up.failing("test_bad"))
    lines = said(terminal.full(Report(tests), 80, causes=False)).splitlines()
    names = [line.partition("::")[2] for line in lines if "::" in line]
    assert names[:3] == ["test_bad (failed)", "test_199", "test_198"]
    assert lines[0] == f"The worst measurement of {len(names) - 1} of 200 tests:"
    assert lines[-1] == "1 failed, 199 passed."
    empty = made_up.measured("test", made_up.over(value=9))
    tests.insert(0, made_up.result("test_no_figures", empty, outcome="failed"))
    lines = said(terminal.full(Report(tests), 80, causes=False)).splitlines()
    assert next(line for line in lines if "::" in line).endswith("test_bad (failed)")


@pytest.mark.parametrize(
    ("verdict", "outcome"),
    [("inconclusive", "passed"), ("inconclusive", "xfailed"), ("fail", "failed")],
)
def test_an_internal_error_is_in_every_format_however_crowded(verdict, outcome):
    broken = made_up.measured("eval", internal(verdict))
    report = crowded(made_up.result("test_broke", broken, outcome=outcome))
    full = terminal.full(report, 80, causes=True)
    assert len(full) <= MOST_LINES
    commands = github.annotate(report)
    assert sum(command.startswith("::warning") for command in commands) == 10
    formats = [said(full), said(terminal.closing(report, 80)), "\n".join(commands)]
    for shown in (*formats, to_markdown(report, 5000), to_html(report)):
        after = shown.partition("Errors inside torchperf (1 test)")[2]
        assert "test_broke" in after
        assert "IndexError: out of range" in after


def test_unlike_internal_errors_are_not_taken_for_one():
    errors = ["IndexError"] * 20 + ["KeyError"]
    tests = [
        made_up.result(f"test_{n}", made_up.measured("test", internal(error=error)))
        for n, error in enumerate(errors)
    ]
    shown = said(terminal.closing(Report(tests), 80))
    assert (shown.count("IndexError"), shown.count("KeyError")) == (1, 1)
    assert "Inconclusive" not in shown


def test_junit_counts_internal_errors(monkeypatch):
    payload = SimpleNamespace(measurements=[made_up.measured("test", internal(), time=2)])
    monkeypatch.setattr(reporting, "payload_of", lambda r: payload if r.when == "call" else None)
    properties = reporting.JUnitProperties()
    for when in ("call", "teardown"):
        report = SimpleNamespace(nodeid="test_a", when=when, user_properties=[])
        properties.pytest_runtest_logreport(report)
    expected = [("torchperf.test.time", 2), ("torchperf.test.internal_error", 1)]
    assert report.user_properties == expected


@pytest.mark.parametrize(("option", "everything"), [("-q", False), ("-v", True)])
def test_verbose_shows_every_row(run, option, everything):
    source = """
        @pytest.mark.parametrize("n", range(30))
        def test_many(torchperf, n):
            with torchperf.phase("work"):
                pass
    """
    section = run(source, option).result.stdout.str().partition("= torchperf =")[2]
    assert (section.count("\n  work ") == 30) == everything
    assert everything or len(section.splitlines()) <= MOST_LINES
