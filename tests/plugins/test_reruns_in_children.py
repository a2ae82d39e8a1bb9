"""Each attempt at an isolated test has a fresh process, and a side of a pair makes only one."""

from importlib.util import find_spec

import pytest

SOURCE = """
import pathlib, pytest

warm = []

def note(word):
    with open("journal", "a") as file:
        print(word, file=file)

@pytest.fixture(scope="session")
def server():
    yield
    note("closed")

@pytest.mark.torchperf(isolate={isolate})
@pytest.mark.flaky({marker})
def test_it(server):
    note("warm" if warm else "cold")
    warm.append(1)
    assert pathlib.Path("journal").read_text().count("cold") == {passes_at}
"""


@pytest.fixture
def attempts(pytester):
    """`attempts(plugin, marker, passes_at, *options)` gives the result, and what happened."""

    def attempts(plugin, marker, passes_at, *options, isolate=True):
        if find_spec("pytest_rerunfailures" if plugin == "rerunfailures" else plugin) is None:
            pytest.skip(f"needs {plugin}")
        other = "flaky" if plugin == "rerunfailures" else "rerunfailures"
        pytester.makepyfile(SOURCE.format(marker=marker, passes_at=passes_at, isolate=isolate))
        # The outer run's flaky has patched pytest's runner, and a side must start without that.
        start = pytester.runpytest if isolate else pytester.runpytest_subprocess
        result = start("-p", f"no:{other}", *options)
        return result, (pytester.path / "journal").read_text().split()

    return attempts


@pytest.mark.parametrize(
    ("plugin", "marker"), [("rerunfailures", "reruns=1"), ("flaky", "max_runs=2")]
)
def test_every_attempt_is_cold_and_they_are_counted_across_processes(attempts, plugin, marker):
    result, journal = attempts(plugin, marker, 3)
    result.assert_outcomes(failed=1)
    assert journal == ["cold", "closed"] * 2


def test_a_pass_on_a_rerun_is_reported_as_one(attempts):
    result, journal = attempts("rerunfailures", "reruns=5", 2, "--fail-on-flaky")
    assert result.parseoutcomes() == {"passed": 1, "rerun": 1}
    assert (result.ret, journal) == (7, ["cold", "closed"] * 2)


@pytest.mark.parametrize(
    ("marker", "options", "made"),
    [("reruns=5, only_rerun=[OSError]", (), 1), ("reruns=5", ("--max-suite-reruns=1",), 2)],
)
def test_filters_and_the_suites_cap_hold(attempts, marker, options, made):
    result, journal = attempts("rerunfailures", marker, 9, *options)
    result.assert_outcomes(failed=1)
    assert journal == ["cold", "closed"] * made


@pytest.mark.parametrize("plugin", ["rerunfailures", "flaky"])
def test_the_marker_reruns_nothing_in_a_side(attempts, plugin, pytester):
    pytester.makeconftest("""
        from pytest_torchperf._features.isolate.reruns import forbid_reruns

        def pytest_collection_finish(session):
            forbid_reruns(session)
    """)
    result, journal = attempts(plugin, "3", 9, isolate=False)
    result.assert_outcomes(failed=1)
    assert journal == ["cold", "closed"]
