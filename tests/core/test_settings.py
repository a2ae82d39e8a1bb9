"""Limits as users write them, and how they merge."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_torchperf._model.metrics import METRICS
from pytest_torchperf._model.units import QuantityError, parse_limit, parse_tolerance


@pytest.mark.parametrize(
    ("metric", "given_as", "expected"),
    [
        ("time", "20ms", (0.02, "value")),
        ("time", " 1.5 S ", (1.5, "value")),
        ("time", 2, (2, "value")),
        ("peak_memory", "64 mib", (2**26, "value")),
        ("peak_memory", "1MB", (10**6, "value")),
        ("denormals", "1%", (0.01, "value")),
        ("warmup", "10X", (10, "steady")),
        ("ram_growth", "16KiB/step", (16384, "value")),
        ("ram_growth", "10MB/epoch", (10**7, "epoch")),
        ("ram_growth", "100MB", (10**8, "total")),
    ],
)
def test_limits(metric, given_as, expected):
    assert parse_limit(metric, given_as) == expected


@given(st.sampled_from(list(METRICS)), st.text("0123456789.,-e %xmsKiB/stepnaf") | st.floats())
def test_any_text_is_read_or_refused_with_the_accepted_forms(metric, text):
    with contextlib.suppress(QuantityError):
        assert parse_tolerance(metric, text).limit(1.0) >= 1
    refusal = None
    try:
        assert 0 <= parse_limit(metric, text)[0] < float("inf")
    except QuantityError as error:
        refusal = str(error)
    assert refusal is None or "Accepted:" in refusal


@given(st.floats(0, 1e6), st.sampled_from([("ms", 1e-3), ("US", 1e-6), ("s", 1)]), st.booleans())
def test_units_scale(number, unit, spaced):
    text = f"{abs(number)!r}{' ' * spaced}{unit[0]}"
    assert parse_limit("time", text)[0] == pytest.approx(number * unit[1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("max_tiem='1s'", "Did you mean 'max_time'"),
        ("max_time='5MB'", "'mb' is not a unit of time"),
        ("max_time=-1", "negative"),
        ("max_time=float('nan')", "not a finite number"),
        ("max_time='1,5s'", "ambiguous"),
        ("mode='wran'", "Did you mean 'warn'"),
    ],
)
def test_bad_markers_are_refused_before_any_test_runs(run, arguments, message):
    done = run(f"""
        def test_first():
            open("ran", "w").close()

        @pytest.mark.torchperf({arguments})
        def test_marked():
            pass
    """)
    assert done.result.ret == pytest.ExitCode.USAGE_ERROR
    done.result.stderr.fnmatch_lines([f"*test_user.py::test_marked*{message}*"])
    assert "passed" not in done.result.stdout.str()


def test_the_nearest_limit_wins(run, pytester):
    pytester.makeini("[pytest]\ntorchperf_max_ops = 1")
    done = run("""
        def three(x):
            return x + x + x + x

        def test_configuration(torchperf):
            torchperf.using(calls=2).forward(three, torch.ones(1))

        @pytest.mark.torchperf(max_ops=3)
        class TestClass:
            def test_class(self, torchperf):
                test_configuration(torchperf)

            @pytest.mark.torchperf(max_ops={"forward": 2})
            def test_own(self, torchperf):
                test_configuration(torchperf)

            @pytest.mark.torchperf(max_ops=None)
            def test_off(self, torchperf):
                test_configuration(torchperf)

            @pytest.mark.torchperf(max_ops=2, mode="warn")
            def test_warn(self, torchperf):
                test_configuration(torchperf)

            @pytest.mark.torchperf(max_time={"froward": "1s"})
            def test_never_happened(self, torchperf):
                test_configuration(torchperf)
    """)
    outcomes = [done.outcome(test) for test in done.tests]
    assert outcomes == ["failed", "passed", "failed", "passed", "passed", "failed"]
    assert "torchperf_max_ops=1 in tox.ini" in done.message("test_configuration", "ops")
    assert not done.verdicts("test_off", "ops") & {"pass", "fail"}
    assert "fail" in done.verdicts("test_warn", "ops")
    assert "This test measured: forward" in done.message("test_never_happened", "time")


def test_mode_off_passes_each_call_straight_through(run):
    done = run(
        """
        @pytest.mark.torchperf(max_time="1ns")
        def test_it(torchperf):
            calls, loader = [], data()
            torchperf.forward(calls.append, 1)
            model = torchperf.load(torchperf.construct(net), net().state_dict())
            with torchperf.phase("loop"):
                assert list(torchperf.epochs(2)) == [0, 1] and torchperf.batches(loader) is loader
            assert calls == [1] and torchperf.results == {}
        """,
        "--torchperf-mode=off",
    )
    done.result.assert_outcomes(passed=1)


def test_all_and_strict(run):
    source = """
        def test_model():
            net()(torch.ones(8))

        def test_arithmetic():
            assert 1 + 1 == 2
    """
    run(source, "--torchperf-all").result.assert_outcomes(passed=2)
    strict = run(source, "--torchperf-all", "--torchperf-strict", "--torchperf-update")
    assert [strict.outcome(test) for test in strict.tests] == ["passed", "failed"]


def test_a_run_without_a_marked_test_imports_and_writes_nothing(pytester, monkeypatch):
    pytester.makeconftest("""
        import sys

        def pytest_unconfigure():
            print("loaded:", [m for m in ("torch", "numpy", "psutil") if m in sys.modules])
    """)
    pytester.makepyfile("def test_plain(): pass")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    result = pytester.runpytest_subprocess("-ptorchperf", "-pno:cacheprovider")
    result.stdout.fnmatch_lines(["plugins: torchperf*"])
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["loaded: [[][]]"])
    assert not [path for path in pytester.path.iterdir() if "torchperf" in path.name]


def test_a_misspelt_configuration_key_is_refused(run, pytester):
    pytester.makeini("[pytest]\ntorchperf_max_tiem = 1s")
    done = run("def test_plain(): pass")
    assert done.result.ret == pytest.ExitCode.USAGE_ERROR
    done.result.stderr.fnmatch_lines(["*tox.ini*Did you mean 'torchperf_max_time'*"])


def test_the_fixture_implies_the_marker(run):
    done = run("def test_a(torchperf): pass\ndef test_b(): pass", "-m", "torchperf")
    done.result.assert_outcomes(passed=1, deselected=1)


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="typed TOML came with pytest 9")
@pytest.mark.parametrize("line", ["torchperf_max_ops = 5", 'torchperf_tolerance = "ops=1%"'])
def test_a_wrong_toml_type_is_refused_with_the_cure(pytester, line):
    pytester.makepyprojecttoml(f"[tool.pytest]\n{line}")
    result = pytester.runpytest()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*torchperf*Write limits as text, and tolerances as a list"])
