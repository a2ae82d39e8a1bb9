"""Verdicts stay the same beside other plugins, and those plugins still do their own job."""

import json
import signal
from importlib.util import find_spec

import pytest

PLUGINS = ("pytest_cov", "pytest_randomly", "pytest_rerunfailures", "pytest_timeout")


def needs(*modules):
    missing = [name for name in modules if find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


SUITE = """
def train(loader, keep):
    model, total = net(), 0
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for x, y in loader:
        total += keep(step(model, optimizer, x, y))

@pytest.mark.torchperf
def test_watched():
    train(data(), torch.Tensor.item)

@pytest.mark.torchperf
def test_watched_leak():
    train(data(), lambda loss: loss)

def test_loop(torchperf):
    train(torchperf.batches(data()), torch.Tensor.item)

def test_forward(torchperf, tmp_path):
    torch.save(net().state_dict(), tmp_path / "net.pt")
    model = torchperf.load(torchperf.construct(net), tmp_path / "net.pt")
    torchperf.forward(model, torch.ones(4, 8))

def test_denormals(torchperf):
    model = net()
    model[0].weight.data.fill_(1e-40)
    torchperf.forward(model, torch.ones(4, 8))

@pytest.mark.torchperf(isolate=True)
def test_isolated(torchperf):
    torchperf.forward(net(), torch.ones(4, 8))
"""


def assert_usual_verdicts(ran):
    ran.result.assert_outcomes(passed=4, failed=2)
    assert "fail" in ran.verdicts("test_watched_leak", "ram_growth")
    assert "`total`" in ran.message("test_watched_leak", "ram_growth")
    assert "fail" in ran.verdicts("test_denormals", "denormals")
    assert {"construct", "forward", "train"} <= set(ran.names("test_watched"))
    for test in ("test_forward", "test_isolated"):
        assert ran.metrics(test, "forward")["flops"] == 2 * 4 * (8 * 32 + 32)


@pytest.fixture(autouse=True)
def quiet_neighbours(pytester):
    """pytest-asyncio warns at start-up about its own configuration."""
    pytester.makeini("[pytest]\naddopts = -p no:asyncio")


def test_warnings_as_errors(run):
    assert_usual_verdicts(run(SUITE, "-W", "error", subprocess=True))


@needs(*PLUGINS)
def test_all_at_once(run):
    options = ("--cov=.", "--timeout=300", "--reruns=1", "-p", "randomly", "-W", "error")
    ran = run(SUITE, *options, subprocess=True)
    assert_usual_verdicts(ran)
    assert ran.result.parseoutcomes()["rerun"] == 2


@needs("pytest_cov")
def test_coverage_misses_no_line_and_causes_no_alarm(run, pytester):
    source = """
    import sys

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = net()
            self.calls = 0

        def forward(self, x):
            return self.layers(x)

    def tracer_state(seen):
        seen.append(sys.gettrace() is not None)

    @pytest.mark.torchperf
    def test_watched():
        model = Model()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for x, y in data():
            step(model, optimizer, x, y)
        assert model.calls == 0

    def test_repeats(torchperf):
        seen = []
        torchperf.using(calls=10).forward(tracer_state, seen)
        assert not any(seen[1:])
        assert len(seen) == 10
    """
    ran = run(source, "--cov=.", "--cov-branch", "--cov-report=json", subprocess=True)
    ran.result.assert_outcomes(passed=2)
    covered = json.loads((pytester.path / "coverage.json").read_text())["files"]["test_user.py"]
    assert covered["executed_lines"]
    assert covered["missing_lines"] == []


@needs("pytest_timeout")
@pytest.mark.skipif(not hasattr(signal, "SIGALRM"), reason="needs SIGALRM")
def test_a_timeout_fails_its_own_test_and_leaves_nothing_behind(run):
    source = """
    import sys

    backward, init = torch.autograd.backward, nn.Module.__init__
    threads = set(sys._current_frames())

    def test_first(torchperf):
        torchperf.forward(net(), torch.ones(4, 8))

    @pytest.mark.timeout(1)
    def test_hangs_in_a_repeat(torchperf):
        pauses = iter([0, 0, 0, 0, 0, 0, 60])
        torchperf.forward(lambda: time.sleep(next(pauses)))

    @pytest.mark.timeout(1)
    @pytest.mark.torchperf
    def test_hangs_while_inspected():
        model = net()
        for number, (x, _) in enumerate(data()):
            model(x)
            time.sleep(60 * (number == 1))

    def test_nothing_is_left():
        assert (torch.autograd.backward, nn.Module.__init__) == (backward, init)
        assert torch.utils._python_dispatch._get_current_dispatch_mode() is None
        assert set(sys._current_frames()) == threads

    def test_later(torchperf):
        torchperf.forward(net(), torch.ones(4, 8))
    """
    ran = run(source, "-p", "no:randomly", "-rf", "-vv", subprocess=True)
    ran.result.assert_outcomes(passed=3, failed=2)
    ran.result.stdout.fnmatch_lines(["FAILED*in_a_repeat*Timeout*", "FAILED*inspected*Timeout*"])
    assert (
        ran.metrics("test_later", "forward")["ops"] == ran.metrics("test_first", "forward")["ops"]
    )


@needs("pytest_rerunfailures")
def test_a_rerun_starts_afresh_and_only_the_last_is_reported(run, pytester):
    source = """
    widths = iter([64, 8])

    @pytest.mark.flaky(reruns=1)
    @pytest.mark.torchperf(max_flops=1000)
    def test_flaky(torchperf):
        torchperf.forward(net(next(widths)), torch.ones(4, 8))
    """
    ran = run(source, subprocess=True)
    assert ran.result.ret == 0
    assert ran.result.parseoutcomes()["rerun"] == 1
    results = json.loads((pytester.path / "torchperf-report" / "results.json").read_text())
    assert [test["outcome"] for test in results["tests"]] == ["passed"]
    assert ran.names("test_flaky") == ["forward"]
    assert ran.metrics("test_flaky", "forward")["flops"] == 2 * 4 * (8 * 8 + 8)


@needs("pytest_randomly")
def test_baselines_hold_in_any_order(run):
    healthy = SUITE.partition("@pytest.mark.torchperf(isolate")[0]
    options = ("-k", "not leak and not denormals", "-o", "torchperf_tolerance=saved_time=off")
    for seed, option in ((1, "update"), (2, "strict"), (3, "strict")):
        ran = run(
            healthy, *options, f"--randomly-seed={seed}", f"--torchperf-{option}", subprocess=True
        )
        ran.result.assert_outcomes(passed=3)
    assert ran.verdicts("test_watched", "ops") == {"pass"}
