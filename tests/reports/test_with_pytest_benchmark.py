import json
from pathlib import Path

import pytest
import torch
from pytest_benchmark import fixture as benchmark_fixture
from pytest_benchmark import plugin as benchmark_plugin

QUICK = ("--benchmark-max-time=0.01", "--benchmark-json=saved.json")
MIXED = """
    def test_fixture(torchperf):
        calls = []
        torchperf.using(calls=25).forward(calls.append, 1)
        print("calls:", len(calls))

    @pytest.mark.parametrize("n", [pytest.param(1, marks=pytest.mark.torchperf), 2])
    def test_marked(n, request):
        assert "benchmark" not in request.fixturenames
"""
DENORMAL = """
    def denormal():
        model = net()
        model[0].weight.data.fill_(1e-41)
        return model
"""


@pytest.fixture(autouse=True)
def _no_processor_survey(monkeypatch):
    monkeypatch.setattr(benchmark_plugin, "get_cpu_info", dict)  # it takes a second


def entries(pytester):
    saved = json.loads((pytester.path / "saved.json").read_text())
    return {each["name"]: each for each in saved["benchmarks"]}


def outcomes(done):
    lines = (line.split() for line in done.result.outlines if line.startswith("test_user.py::"))
    return [words[1] for words in lines if words[1:2] in (["PASSED"], ["SKIPPED"])]


@pytest.mark.parametrize("options", [(), ("-n1",)], ids=["alone", "xdist"])
def test_our_timings_are_saved_with_its_own(run, pytester, options):
    done = run(
        """
        @pytest.mark.benchmark(group="nets")
        @pytest.mark.parametrize("dtype", [torch.float32])
        def test_net(torchperf, dtype):
            model = torchperf.construct(net)
            torchperf.using(calls=30).forward(model, torch.ones(4, 8))

        def test_broken(torchperf):
            torchperf.construct(net)
            raise ValueError
        """,
        *QUICK,
        *options,
    )
    saved = entries(pytester)
    assert set(saved) == {"test_net[dtype0]::construct", "test_net[dtype0]::forward"}
    entry, metrics = saved["test_net[dtype0]::forward"], done.metrics("test_net[dtype0]", "forward")
    assert entry["fullname"] == "test_user.py::test_net[dtype0]::forward"
    assert (entry["group"], entry["param"], list(entry["params"])) == ("nets", "dtype0", ["dtype"])
    assert entry["stats"]["median"] == pytest.approx(metrics["time"])
    assert entry["stats"]["rounds"] > 10
    assert entry["extra_info"]["torchperf"] == metrics
    done.result.stdout.fnmatch_lines(["*benchmark 'nets': 2 tests*"])


def test_saved_runs_are_compared(run):
    assert "benchmark:" not in run(MIXED).result.stdout.str().partition("collected")[2]
    run(MIXED, "--benchmark-autosave")
    shown = run(MIXED, "--benchmark-compare").result.stdout.str()
    assert "test_fixture::forward (0001_" in shown
    assert "test_fixture::forward (NOW)" in shown


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--benchmark-skip"], "SKIPPED SKIPPED PASSED"),
        (["--benchmark-skip", "--torchperf-all"], "SKIPPED SKIPPED PASSED"),
        (["--benchmark-only"], "PASSED PASSED SKIPPED"),
        (["-p", "no:benchmark"], "PASSED PASSED PASSED"),
    ],
)
def test_selection(run, options, expected):
    done = run(MIXED, "-v", *options)
    assert outcomes(done) == expected.split()
    assert ("test_fixture" in done.tests and done.names("test_fixture") == ["forward"]) == (
        expected.startswith("PASSED")
    )


def test_disable_makes_one_call_and_says_so(run):
    done = run(MIXED, "-s", "--benchmark-disable")
    done.result.stdout.fnmatch_lines(["*calls: 1", "*--benchmark-disable left 2 tests unmeasured*"])
    assert not done.tests
    assert run(MIXED, "--benchmark-disable", "--benchmark-enable").names("test_fixture")


def test_a_marked_benchmark_gets_the_checks_and_keeps_its_own_entry(run, pytester):
    done = run(
        DENORMAL
        + """
    from torch.utils._python_dispatch import _get_current_dispatch_mode
    from torch.optim.optimizer import _global_optimizer_post_hooks
    from pytest_torchperf._session.gate import GATE

    @pytest.mark.torchperf
    def test_denormal(benchmark):
        assert benchmark(denormal(), torch.ones(4, 8)).shape == (4, 1)

    @pytest.mark.torchperf(max_time="1min")
    def test_undisturbed(benchmark, request):
        model, run = net(), request.config.stash[GATE].run(request.node)
        def call(*, target):
            if benchmark.stats is not None:  # pytest-benchmark is timing
                assert _get_current_dispatch_mode() is None
                assert nn.Module._compiled_call_impl is None
                assert not run.recording.tools.sampler._stopped.locked()
                assert not _global_optimizer_post_hooks
            return model(target).sum()
        benchmark(call, target=torch.ones(4, 8))

    def test_unmarked(benchmark):
        assert "_raw" not in vars(benchmark)
        benchmark(int)
    """,
        *QUICK,
    )
    done.result.assert_outcomes(failed=1, passed=2)
    assert done.verdicts("test_denormal", "denormals") == {"fail"}
    assert done.names("test_undisturbed") == ["benchmark"]
    saved = entries(pytester)
    assert set(saved) == {"test_denormal", "test_undisturbed", "test_unmarked"}
    assert saved["test_undisturbed"]["extra_info"]["torchperf"]["flops"] > 0


def test_pedantic_makes_exactly_its_calls(run):
    done = run(
        DENORMAL
        + """
    import inspect, itertools

    pytestmark = pytest.mark.torchperf

    def slow(value):
        time.sleep(0.006)
        return value

    def test_stateful(benchmark):
        stock, log = list(range(7)), []
        # pytest-benchmark 5.1 has no teardown.
        known = "teardown" in inspect.signature(benchmark.pedantic).parameters
        more = {"teardown": log.append} if known else {}
        result = benchmark.pedantic(
            lambda n: n * 2, setup=lambda: ((stock.pop(),), {}), rounds=5, warmup_rounds=2, **more
        )
        assert (result, stock, log) == (0, [], [6, 5, 4, 3, 2, 1, 0] if more else [])

    def test_model_from_setup(benchmark):
        benchmark.pedantic(lambda m: m(torch.ones(4, 8)), setup=lambda: ((denormal(),), {}))

    def test_leak(benchmark):
        kept = []
        benchmark.pedantic(lambda: kept.append(slow(torch.ones(100_000))), rounds=30)

    def test_fresh_inputs_are_no_leak(benchmark):
        benchmark.pedantic(slow, setup=lambda: ((torch.ones(100_000),), {}), rounds=30)

    @pytest.mark.benchmark(timer=itertools.count(0, 1e-6).__next__)
    def test_too_short_to_read_memory(benchmark):
        benchmark.pedantic(int, rounds=30)

    @pytest.mark.torchperf(max_flops=1)
    def test_counted(benchmark):
        benchmark.pedantic(net(), args=(torch.ones(4, 8),), rounds=3, iterations=2)

    def test_bad_plan(benchmark):
        with pytest.raises(ValueError, match="positive int"):
            benchmark.pedantic(int, iterations=0)
    """
    )
    done.result.assert_outcomes(failed=3, passed=4)
    assert "heap" not in str(done.tests["test_too_short_to_read_memory"])
    assert done.metrics("test_stateful", "benchmark")["time"] > 0
    assert done.verdicts("test_model_from_setup", "denormals") == {"fail"}
    assert done.verdicts("test_leak", "ram_growth") == {"fail"}
    assert done.verdicts("test_fresh_inputs_are_no_leak", "ram_growth") == {"pass"}
    assert done.verdicts("test_counted", "flops") == {"fail"}


@pytest.mark.skipif(torch.cuda._is_compiled(), reason="the stand-in needs a CPU build")
def test_its_timer_waits_for_the_devices(run, pytester):
    pytester.syspathinsert(Path(__file__).parents[1] / "devices")
    run(
        """
        from standin import Driver

        @pytest.fixture
        def gpu(monkeypatch):
            return Driver(monkeypatch)

        @pytest.mark.torchperf
        def test_plain(gpu, benchmark):
            benchmark(gpu.launch, 0.004)
            assert benchmark.stats["min"] >= 0.004

        @pytest.mark.torchperf
        def test_pedantic(gpu, benchmark):
            benchmark.pedantic(gpu.launch, (0.004,), rounds=3)
            assert benchmark.stats["min"] >= 0.004
        """,
        *QUICK,
    ).result.assert_outcomes(passed=2)


def test_an_isolated_test_has_its_entry(run, pytester):
    run(
        """
        @pytest.mark.torchperf(isolate=True)
        @pytest.mark.parametrize("width", [16])
        def test_net(torchperf, width):
            torchperf.using(calls=30).forward(net(width), torch.ones(4, 8))
        """,
        *QUICK,
    )
    entry = entries(pytester)["test_net[16]::forward"]
    assert entry["params"] == {"width": 16}
    assert entry["stats"]["rounds"] > 10


@pytest.mark.plugin_errs
def test_a_changed_private_interface_is_reported_and_spares_the_run(run, monkeypatch):
    for name in ("_make_stats", "_raw_pedantic"):
        monkeypatch.delattr(benchmark_fixture.BenchmarkFixture, name)
    done = run(
        """
        @pytest.mark.torchperf
        def test_a(benchmark):
            benchmark.disabled = True
            benchmark(net(), torch.ones(4, 8))
        """,
        *QUICK,
    )
    done.result.assert_outcomes(passed=1)
    assert "joining pytest-benchmark's fixture" in done.message("test_a", "internal_error")
    done.result.stdout.fnmatch_lines(["*timings are missing from pytest-benchmark's results*"])
