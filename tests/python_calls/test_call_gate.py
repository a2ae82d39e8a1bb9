"""`python_calls` as users meet it."""

from dataclasses import replace

import pytest

from pytest_torchperf._checks.references.counts import compare_counts
from pytest_torchperf._model.calls import CallRanking, Calls
from pytest_torchperf._model.evidence import Environment
from pytest_torchperf._model.observation import Observation
from pytest_torchperf._model.settings import Settings

SUITE = """
import inspect, itertools
from torch.utils.data import BatchSampler, SequentialSampler
pytestmark = pytest.mark.torchperf

def arguments_of(layer):
    return inspect.signature(layer.forward).parameters

def test_inspects(torchperf):
    model = net()
    def predict(x):
        for layer in [*model] * 3 * CHANGED:
            arguments_of(layer)
        return model(x)
    torchperf.using(calls=16).forward(predict, torch.ones(8))

def test_fetches():
    model, rows = net(), TensorDataset(torch.ones(64 * 9, 8), torch.ones(64 * 9, 1))
    whole = dict(batch_size=None, sampler=BatchSampler(SequentialSampler(rows), 64, False))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    for x, y in DataLoader(rows, **dict(batch_size=64) if CHANGED else whole):
        step(model, optimizer, x, y)

def test_varies(torchperf):
    lengths = itertools.cycle([300, 900, 400, 700, 500] if CHANGED else [1])
    def predict():
        for _ in range(next(lengths)):
            abs(1)
    torchperf.using(calls=16).forward(predict)
"""


def test_a_rise_names_the_users_line_and_the_call_under_it(run):
    run("CHANGED = False" + SUITE, "--torchperf-update").result.assert_outcomes(passed=3)
    moved = run("\n\nCHANGED = False" + SUITE, "--torchperf-strict")
    moved.result.assert_outcomes(passed=3)
    assert "as in the baseline" in moved.message("test_fetches", "python_calls")
    done = run("CHANGED = True" + SUITE)
    done.result.assert_outcomes(failed=2, passed=1)
    [found] = (f for f in done.findings("test_inspects", "python_calls") if f["verdict"] == "fail")
    [place] = found["places"]
    assert "in `arguments_of` calling `signature`" in found["message"]
    assert f"at {place}: return inspect.signature(layer.forward)" in found["message"]
    assert "__getitem__`" in done.message("test_fetches", "python_calls")
    assert done.verdicts("test_varies", "python_calls") == {"note"}


def test_exact_counts_and_limits(run):
    done = run("""
        import cProfile, os, sys

        def four():
            abs(1), abs(2), abs(3)

        def test_calls(torchperf):
            torchperf.using(calls=16).forward(four)

        def test_accumulates(torchperf):
            optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.0)
            for number in torchperf.batches(range(1, 41)):
                if number % 4 == 0:
                    for _ in range(4000):
                        abs(1)
                    optimizer.step()

        @pytest.mark.torchperf(max_python_calls=7)
        def test_phase(torchperf):
            with torchperf.phase("twice"):
                four(), four()

        @pytest.mark.torchperf(max_python_calls=7, max_time="1s")
        def test_timed_phase(torchperf):
            with torchperf.phase("twice"):
                four(), four()

        @pytest.mark.torchperf
        def test_long_loop():
            model = net()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
            for x, y in data(80):
                step(model, optimizer, x, y)

        @pytest.mark.torchperf(max_python_calls=4)
        def test_pedantic(benchmark):
            benchmark.pedantic(four, rounds=5)

        @pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
        def test_forks(torchperf):
            with_hook = []
            for _ in torchperf.batches(range(6)):
                if not (child := os.fork()):
                    monitored = hasattr(sys, "monitoring") and sys.monitoring.get_tool(4)
                    os._exit(bool(sys.getprofile() or monitored))
                with_hook.append(os.waitpid(child, 0)[1])
            assert not any(with_hook)

        def test_profiled(torchperf):
            with cProfile.Profile():
                torchperf.using(calls=16).forward(four)

        @pytest.mark.torchperf(max_python_calls=1000)
        def test_compiled(torchperf):
            graphs = []
            double = torch.compile(
                lambda x: x * 2, backend=lambda g, _: graphs.append(g) or g, fullgraph=True
            )
            torchperf.using(calls=16).forward(double, torch.ones(2))
            assert len(graphs) == 1
    """)
    assert [name for name in done.tests if done.outcome(name) == "failed"] == ["test_phase"]
    assert done.metrics("test_long_loop", "train")["python_calls"] > 100
    assert done.verdicts("test_pedantic", "python_calls") == {"pass"}
    assert done.metrics("test_calls", "forward")["python_calls"] == 4
    assert 1000 < done.metrics("test_accumulates", "batches")["python_calls"] < 1050
    assert "python_calls 8 is over 7" in done.message("test_phase", "python_calls")
    assert done.verdicts("test_timed_phase", "python_calls") == {"inconclusive"}
    assert "python_calls" not in done.metrics("test_profiled", "forward")
    assert "another profiler" in done.message("test_profiled", "python_calls")
    assert done.verdicts("test_compiled", "python_calls") == {"pass"}


def test_a_counted_call_is_no_timing_sample(run, spend):
    done = run("""
        import sys

        def slowed():
            monitored = hasattr(sys, "monitoring") and sys.monitoring.get_tool(4)
            counted.append(bool(sys.getprofile() or monitored))
            spend(0.0011 if counted[-1] else 0.001)

        counted = []

        def test_it(torchperf):
            torchperf.using(calls=16).forward(slowed)
            assert sum(counted) == 2
            assert max(torchperf.results["forward"].samples) == pytest.approx(0.001)
    """)
    done.result.assert_outcomes(passed=1)


def seen(own, inside, version="1.0", python="3.12"):
    ranking = CallRanking(python, packages=((f"torch 2.13.0, zoo {version}", inside),))
    return Observation(
        {"python_calls": own + inside},
        python_calls=ranking,
        call_sites=Calls(ranking),
        name="forward",
        kind="forward",
        environment=Environment("2.13.0", python, "Linux", "x86_64", "", 2, ()),
    )


@pytest.mark.parametrize(
    ("now", "verdict", "words"),
    [
        (seen(100, 1250), "pass", "limit 1,350"),
        (seen(100, 1251), "fail", "up 35"),
        (seen(100, 5000, "2.0"), "note", "inside zoo (1.0 then, 2.0 now)"),
        (seen(900, 5000, "2.0"), "fail", "up 490"),
        (seen(100, 5000, python="3.13"), "not_comparable", "Python 3.12"),
    ],
)
def test_what_a_rise_is_put_down_to(now, verdict, words):
    before = replace(seen(100, 900), call_sites=None)
    [found], _ = compare_counts("forward", before, now, Settings(), reference="main", accept=None)
    assert found.verdict == verdict
    assert words in found.message


def test_training_between_its_passes_is_no_accumulation_of_a_validation(run):
    source = """
        @pytest.mark.torchperf
        @pytest.mark.parametrize("trains", [False, True])
        def test_it(trains):
            model, training, validation = net(), data(2), data(1)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
            for _ in range(10):
                for x, y in training if trains else ():
                    step(model, optimizer, x, y)
                with torch.no_grad():
                    for x, _ in validation:
                        model(x)
    """
    done = run(source, "--torchperf-update")
    alone, beside = (done.metrics(f"test_it[{trains}]", "eval") for trains in (False, True))
    assert beside["python_calls"] == alone["python_calls"]


def test_a_short_last_batch_does_not_lower_the_figure(run):
    # The work of the first counted step differs by chance, so that more steps are counted.
    source = """
        @pytest.mark.torchperf
        @pytest.mark.parametrize("rows", [6 * 64 + 1, 8 * 64])
        def test_it(rows):
            model = net()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            loader = DataLoader(TensorDataset(torch.ones(rows, 8), torch.ones(rows, 1)), 64)
            for _ in range(2):
                for number, (x, y) in enumerate(loader):
                    [abs(1) for _ in range(400 if number == 4 else 200)]
                    step(model, optimizer, x, y)
    """
    done = run(source, "--torchperf-update")
    short, even = (done.metrics(f"test_it[{rows}]", "train") for rows in (385, 512))
    assert short["python_calls"] == even["python_calls"]
