"""`isolate=True`: a fresh process, whose outcome comes back as any test's does."""

import importlib.util
import os
import signal
import sys

import pytest

from pytest_torchperf._session.configuration import timeout_of


def test_a_cold_start_is_cold_again_and_a_crash_fails_only_its_test(run):
    ran = run(
        f"""
        import functools, os

        @functools.cache
        def kernels():
            time.sleep(0.3)

        @pytest.fixture(scope="module")
        def shared():
            yield
            print("module fixture ended")

        def test_pays(shared):
            kernels()

        @pytest.mark.torchperf(isolate=True, max_warmup="100ms")
        def test_cold(torchperf, record_property):
            assert os.getpid() != {os.getpid()}
            print("said in the child")
            torchperf.forward(kernels)

        @pytest.mark.torchperf(isolate=True)
        def test_killed(torchperf):
            torchperf.construct(net)
            with torchperf.phase("greedy"):
                os.kill(os.getpid(), {getattr(signal, "SIGKILL", signal.SIGTERM):d})
        """,
        "-rA",
    )
    ran.result.assert_outcomes(passed=1, failed=2)
    assert ran.verdicts("test_cold", "warmup") == {"fail"}
    assert ran.outcome("test_killed") == "failed"
    how = "exited with status" if sys.platform == "win32" else "was killed by SIGKILL"
    ran.result.stdout.fnmatch_lines(["*Captured stdout call*", "said in the child"])
    ran.result.stdout.fnmatch_lines([f"*the isolated process {how}* in `greedy`"])


OUTCOMES = """
import warnings, pytest
pytestmark = pytest.mark.torchperf(isolate=True)

@pytest.fixture
def broken():
    raise OSError("no such device")

def test_fails(record_property):
    record_property("colour", "green")
    warnings.warn("careful", DeprecationWarning)
    print("said in the child")
    assert 1 + 1 == 3

@pytest.mark.skip(reason="not today")
def test_skips(): pass

@pytest.mark.xfail(run=False)
def test_xfails(): pass

def test_errors(broken): pass
"""


@pytest.mark.parametrize("option", ["-s", "-n1"])
def test_outcomes_come_back_as_usual(pytester, option):
    if option == "-n1":
        pytest.importorskip("xdist")
    pytester.makepyfile(OUTCOMES)
    result = pytester.runpytest(option, "-rs", "--junitxml=junit.xml", "-W", "always:careful")
    result.assert_outcomes(failed=1, skipped=1, xfailed=1, errors=1)
    for words in (
        "assert (1 + 1) == 3",
        "no such device",
        "not today",
        "DeprecationWarning: careful",
    ):
        assert words in result.stdout.str()
    assert result.stdout.str().count("said in the child\n") == 1
    assert 'name="colour" value="green"' in (pytester.path / "junit.xml").read_text("utf-8")


@pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="subtests came with pytest 9")
def test_a_failed_subtest_fails_its_test_and_later_modules_run(pytester):
    pytester.makepyfile(
        test_a="""
        import pytest

        def test_before(): pass

        @pytest.mark.torchperf(isolate=True)
        def test_parts(subtests):
            for size in (1, 2):
                with subtests.test(size=size):
                    assert size == 1
        """,
        test_b="def test_after(): pass",
    )
    result = pytester.runpytest("-W", "error::pytest.PytestAssertRewriteWarning")
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["SUBFAILED*size=*2*test_parts*"])


@pytest.mark.parametrize(
    ("mark", "options", "expected"),
    [("timeout(4)", ["--timeout=9"], 4), ("skip", ["--timeout=9"], 9), ("timeout(0)", [], None)],
)
def test_children_know_the_timeout_of_pytest_timeout(
    pytester, monkeypatch, mark, options, expected
):
    monkeypatch.delenv("PYTEST_TIMEOUT", raising=False)
    if importlib.util.find_spec("pytest_timeout") is None:
        pytester.makeconftest("""
            def pytest_addoption(parser):
                parser.addoption("--timeout", type=float)
                parser.addoption("--timeout-method")
                parser.addini("timeout", "")
            """)
    pytester.makeini("[pytest]\nmarkers = timeout")
    pytester.makepyfile(f"import pytest\n@pytest.mark.{mark}\ndef test_it(): pass")
    items, _ = pytester.inline_genitems(*options)
    assert timeout_of(items[0]) == expected


def test_a_property_that_json_cannot_hold_comes_back_as_text(pytester):
    pytester.makepyfile(
        """
        import pytest

        @pytest.mark.torchperf(isolate=True)
        def test_it(record_property):
            record_property("by_shape", {(1, 2): 3})
            record_property("plain", {"a": 1})
        """
    )
    recorded = pytester.inline_run()
    recorded.assertoutcome(passed=1)
    properties = dict(recorded.matchreport("test_it", when="call").user_properties)
    assert (properties["by_shape"], properties["plain"]) == ("{(1, 2): 3}", {"a": 1})
