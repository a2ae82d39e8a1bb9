"""Sweeps as a user meets them."""

import contextlib
from textwrap import dedent

import pytest
import torch

from pytest_torchperf._measure.sweep.rows import Size
from pytest_torchperf._measure.sweep.running import Job
from pytest_torchperf._measure.sweep.trials import Trials
from pytest_torchperf._model.settings import Settings
from pytest_torchperf._probes.instruments import Instruments

MODELS = """
class Skip(nn.Module):
    def forward(self, x, skip):
        return torch.cat([nn.functional.interpolate(x, scale_factor=4), skip], 1)

class Hourglass(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.join = nn.Conv2d(3, 4, 3, padding=1), Skip()

    def forward(self, x):
        x = self.stem(x)
        return self.join(nn.functional.max_pool2d(x, 4), x)

class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 8)

    def forward(self, x):
        return x + self.table(torch.arange(x.size(-2)))

def image(side):
    return torch.randn(1, 3, *(side if isinstance(side, tuple) else (side, side)))

def rows(count):
    return torch.randn(count, 8)
"""


@pytest.fixture
def sweep(run):
    return lambda source, *args: run(MODELS + dedent(source), *args)


def holds(message, *words):
    assert [word for word in words if word not in message] == [], message


def test_shape_errors(sweep):
    done = sweep("""
        def test_run(torchperf):
            found = torchperf.sweep(Hourglass(), image, [16, 10, 8])
            assert [row.size for row in found] == [16, 10, 8]
            assert found[1].error.startswith("shape error") and not found[1].metrics
            assert found[0].metrics["flops"] == 4 * found[2].metrics["flops"]
            assert found[0].metrics["throughput"] == 1 / found[0].metrics["time"]

        def test_predicted(torchperf):
            torchperf.sweep(Hourglass(), image, [8], predict=[1_000_002])

        def test_pair(torchperf):
            torchperf.sweep(Hourglass(), image, [(8, 16), (8, 10)])

        def test_both_of_a_pair(torchperf):
            torchperf.sweep(Hourglass(), image, [(8, 16), (13, 10)])

        def test_positions(torchperf):
            torchperf.sweep(Positions(), rows, [8, 64], predict=[4096])

        def test_minimum(torchperf):
            torchperf.sweep(nn.Conv2d(3, 3, 7), image, [4, 16])

        def test_untraceable(torchperf):
            model = Hourglass()
            torchperf.sweep(lambda x: model(x).nonzero(), image, [8, 10, 16])

        @pytest.mark.torchperf(max_failed_sizes=1)
        def test_allowed(torchperf):
            torchperf.sweep(Hourglass(), image, [8, 10])
    """)
    done.result.assert_outcomes(failed=7, passed=1)
    for test, words in {
        "test_run": [
            "Size 10",
            "`join`",
            "[1, 4, 2, 2] [1, 4, 10, 10]",
            " 8 ",
            " 12 ",
            "multiple of 4",
        ],
        "test_predicted": ["(predicted)", "1000000", "1000004", "TiB", "multiple of 4"],
        "test_pair": ["(8, 8)", "(8, 12)", "size[1] must be a multiple of 4"],
        "test_both_of_a_pair": ["(12, 8)", "(16, 12)", "size[0] must", "size[1] must"],
        "test_positions": ["64, 4096", "`table`", "at most 50"],
        "test_minimum": ["at least 7"],
        "test_untraceable": ["8 and 12.", "multiple of 4"],
    }.items():
        holds(done.message(test, "failed_sizes"), *words)


def test_other_errors(sweep):
    done = sweep("""
        from pytest_torchperf._probes.system import capacity

        @pytest.fixture(autouse=True)
        def small_machine(monkeypatch):
            monkeypatch.setattr(capacity, "of_host", lambda: capacity.Capacity(2**24, 2**25))

        def square(x):
            assert len(x) < 4096 or type(x) is not torch.Tensor, "it really ran"
            return x @ x.T

        def test_host(torchperf):
            torchperf.sweep(square, rows, [4096, 16])

        def test_busy_machine(torchperf):
            torchperf.sweep(square, rows, [16, 2500])

        def test_only_size(torchperf):
            torchperf.sweep(square, rows, [4096])

        def test_untraceable(torchperf):
            torchperf.sweep(lambda x: square(x[x[:, 0] < 99]), rows, [128, 256, 2**14])

        def test_device(torchperf):
            def model(x):
                if len(x) == 16:
                    raise torch.OutOfMemoryError("CUDA ran dry")
                return x + {8: 1, 64: 1}[len(x)]
            torchperf.sweep(model, rows, [8, 16, 32, 64])

        def test_input(torchperf):
            torchperf.sweep(torch.relu, lambda n: rows(8 // (n - 2)), [2, 3])
    """)
    done.result.assert_outcomes(failed=5, passed=1)
    assert done.verdicts("test_busy_machine", "peak_memory") == {"inconclusive"}
    for test in ("test_host", "test_only_size", "test_untraceable"):
        holds(done.message(test, "failed_sizes"), "out of memory", "was not run")
    holds(done.message("test_host", "failed_sizes"), "largest size that fits is 2044")
    holds(done.message("test_device", "failed_sizes"), "16: out of memory", "32: error: KeyError")
    holds(done.message("test_input", "failed_sizes"), "1 of 2", "2: error in make_input: Zero")


def test_limits(sweep):
    done = sweep("""
        @pytest.mark.torchperf(max_peak_memory=40_000)
        def test_predicted(torchperf):
            found = torchperf.sweep(lambda x: x @ x.T, rows, [8, 16], predict=[10**6])
            assert found[2].predicted and found[2].metrics["peak_memory"] == 4 * 10**12
            assert "time" not in found[2].metrics

        def test_machine(torchperf):
            torchperf.sweep(lambda x: x @ x.T, rows, [8, 16], predict=[32, 10**8])

        @pytest.mark.torchperf(max_time="1ns", max_flops=3000, max_peak_memory=300)
        def test_ran(torchperf):
            torchperf.using(calls=3).sweep(lambda x: x @ x.T, rows, [16, 8])

        @pytest.mark.torchperf(max_memory_exponent=1.3, max_flops_exponent=2.1)
        def test_square(torchperf):
            torchperf.sweep(lambda x: x @ x.T, rows, [8, 16, 32])

        @pytest.mark.torchperf(max_memory_exponent=1.3)
        def test_too_few(torchperf):
            torchperf.using(name="few").sweep(lambda x: x @ x.T, rows, [8, 16])
            assert list(torchperf.results) == ["few"]
    """)
    done.result.assert_outcomes(failed=3, passed=2)
    holds(
        done.message("test_predicted", "peak_memory"), "predicted at size 1000000", "limit is 100 "
    )
    assert done.verdicts("test_machine", "peak_memory") == {"pass", "note"}
    holds(done.message("test_machine", "peak_memory"), "32 fits", "does not fit", "largest size")
    holds(done.message("test_ran", "time"), "Highest at size")
    holds(done.message("test_ran", "flops"), "Highest at size 16")
    holds(done.message("test_ran", "peak_memory"), "at size 16 is over", "limit is 8 ")
    assert done.metrics("test_square", "sweep")["memory_exponent"] == 2
    assert done.verdicts("test_square", "flops_exponent") == {"pass"}
    assert done.verdicts("test_too_few", "memory_exponent") == {"inconclusive"}


def test_what_cannot_be_predicted_is_inconclusive(sweep):
    done = sweep("""
        import numpy

        CASES = {
            "branch": (lambda x: x + 1 if x.sum() > 0 else x - 1, rows),
            "value": (lambda x: x + 1 if x.max().item() < 99 else x.repeat(9, 9), rows),
            "mask": (lambda x: x[x > -99], rows),
            "numpy": (lambda x: x.numpy().sum(), rows),
            "differs": (lambda x: x.repeat(99 if type(x) is torch.Tensor else 1, 1), rows),
            "input": (torch.relu, lambda n: torch.from_numpy(numpy.ones((n, 8)))),
        }

        @pytest.mark.torchperf(max_peak_memory="1MB")
        @pytest.mark.parametrize("case", CASES)
        def test(torchperf, case):
            row = torchperf.sweep(*CASES[case], [16, 32], predict=[10**12])[-1]
            assert row.predicted and not row.metrics and row.error is None
    """)
    done.result.assert_outcomes(passed=6)
    for test in done.tests:
        assert done.verdicts(test, "peak_memory") == {"inconclusive"}
    holds(done.message("test[differs]", "peak_memory"), "disagrees with size 16")
    holds(done.message("test[input]", "peak_memory"), "outside torch")


def test_tracing_and_searching_change_nothing(sweep):
    done = sweep("""
        import functools, random

        @functools.cache
        def ramp(count):
            return torch.arange(count)[:, None]

        MASKS = {}

        def train(torchperf, traceable, sizes, predict=()):
            torch.manual_seed(0), random.seed(0)
            model = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4), nn.Dropout())
            optimizer = torch.optim.Adam(model.parameters())
            schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)
            losses, steps = [], 0

            def one(x):
                nonlocal steps
                x = x.view(-1, 4, 8).flatten(0, 1) * MASKS.setdefault(len(x), ramp(len(x)))
                optimizer.zero_grad()
                x = x if traceable else x[x @ model[0].weight[0] < 1e9]
                loss = model(x).square().mean()
                loss.backward()
                optimizer.step(), schedule.step()
                losses.append(loss.item() + random.random())
                steps += 1

            found = torchperf.sweep(one, lambda n: torch.ones(n, 8).cumsum(0), sizes, predict)
            state = [model.state_dict(), optimizer.state_dict()["state"], losses, steps]
            state += [[p.grad for p in model.parameters()], optimizer.param_groups[0]["lr"]]
            return found, [*state, torch.get_rng_state(), random.random()]

        @pytest.mark.torchperf(max_failed_sizes=1)
        @pytest.mark.parametrize("traceable", [True, False])
        def test(torchperf, traceable, monkeypatch):
            from pytest_torchperf._measure.sweep import running, trials

            monkeypatch.setattr(running, "_CALLS", (3, 3))
            monkeypatch.setattr(running, "SLOW_CALL_S", 1e9)
            found, after = train(torchperf, traceable, [8, 10, 16], [4096])
            assert ("peak_memory" in found[-1].metrics) == traceable
            assert all(type(t) is torch.Tensor for t in (ramp(4096), *MASKS.values()))

            monkeypatch.setattr(trials.Trials, "_refusal", lambda *_: "it is the control")
            _, expected = train(torchperf, traceable, [8, 16])
            torch.testing.assert_close(after, expected, rtol=0, atol=0)
    """)
    done.result.assert_outcomes(passed=2)
    for test in done.tests:
        holds(done.message(test, "failed_sizes"), "multiple of 4")


def test_models_that_tracing_could_spoil(sweep):
    sweep("""
        def test_lazy(torchperf):
            model = nn.LazyLinear(4)
            found = torchperf.sweep(model, rows, [8], predict=[1000])
            assert found[1].metrics["peak_memory"] == 16_000 and type(model.weight) is nn.Parameter

        def test_import(torchperf, tmp_path, monkeypatch):
            (tmp_path / "late.py").write_text("import torch; SCALE = torch.ones(8) * 2")
            monkeypatch.syspath_prepend(tmp_path)
            found = torchperf.sweep(lambda x: x * __import__("late").SCALE, rows, [8], predict=[99])
            assert found[1].metrics and __import__("late").SCALE.tolist() == [2] * 8

        def test_autocast(torchperf):
            model = net()
            with torch.autocast("cpu"):
                torchperf.sweep(model, rows, [8], predict=[1000])
                assert type(model(rows(2))) is torch.Tensor

        def test_compiled(torchperf):
            graphs = []
            model = torch.compile(net(), backend=lambda graph, _: graphs.append(1) or graph)
            assert torchperf.sweep(model, rows, [8], predict=[1000])[1].metrics
            assert len(graphs) == 1

        def test_pending_backward(torchperf):
            model = net()
            loss, frozen = model(rows(2)).sum(), torch.optim.SGD(model.parameters(), lr=0.1)
            def maybe_step(x):
                if len(x) > 8:
                    step(model, frozen, x, x[:, :1])
                return x + 1
            assert torchperf.sweep(maybe_step, rows, [8], predict=[16])[1].metrics["flops"]
            assert all(p.grad is None for p in model.parameters())
            loss.backward()
    """).result.assert_outcomes(passed=5)


def test_memory_and_copies_by_device():
    aten = torch.ops.aten  # unlike torch's functions, these start no driver

    def split(x):
        return aten._to_copy(x.repeat(2), device=torch.device("cuda:1")).repeat(3)

    job = Job(split, lambda n: aten.empty([n], device=torch.device("cuda:0")), None, None)
    if torch.cuda.device_count() == 1:
        pytest.skip("fake tensors start the devices that they name, where there are any")
    with contextlib.closing(Instruments(Settings())) as tools:
        traced = Trials(tools, job).trace(Size((100,), 100))
    assert traced.doubt is None
    assert traced.input_bytes == {"cuda:0": 400}
    assert {key: n for key, n in traced.metrics.items() if "[" in key} == {
        "peak_memory[cuda:0]": 800,
        "peak_memory[cuda:1]": 3200,
        "copied[cuda:0 -> cuda:1]": 800,
    }


def test_baselines(sweep, monkeypatch):
    source = """
        import os

        def test(torchperf):
            model = eval(os.environ["MODEL"])
            torchperf.using(calls=8).sweep(model, rows, eval(os.environ["SIZES"]))
    """
    monkeypatch.setenv("MODEL", "lambda x: x @ (x.T @ x)")
    monkeypatch.setenv("SIZES", "[64, 128, 256]")
    sweep(source, "--torchperf-update").result.assert_outcomes(passed=1)
    monkeypatch.setenv("MODEL", "lambda x: x @ x.T @ x")
    steeper = sweep(source)
    assert steeper.verdicts("test", "flops_exponent") == {"fail"}
    monkeypatch.setenv("SIZES", "[32, 128, 256]")
    assert sweep(source).verdicts("test", "flops_exponent") == {"not_comparable"}


def test_bad_input(sweep):
    sweep("""
        @pytest.mark.parametrize("sizes, predict, text", [
            ([], [], "sizes is empty"),
            ([], [8], "sizes is empty.*predictions"),
            ([8, 4, 8], [], "8 is repeated in sizes"),
            ([8], [8], "8 is repeated in sizes and predict"),
            ([8, 0], [], "sizes holds 0.*positive"),
            ([(1, 2)], [(2, -1)], r"predict holds .2, -1.*positive"),
            ([8, (1, 2)], [], "differ in length"),
            ([1.5], [], "holds 1.5.*whole number"),
            ([True], [], "holds True"),
            ([8], 16, "predict takes a list"),
        ])
        def test_sizes(torchperf, sizes, predict, text):
            with pytest.raises((TypeError, ValueError), match=text):
                torchperf.sweep(torch.relu, rows, sizes, predict)

        def test_input(torchperf):
            with pytest.raises(TypeError, match="make_input must be a callable"):
                torchperf.sweep(torch.relu, rows(2), [8])
    """).result.assert_outcomes(passed=11)


def test_mode_off_runs_each_size_once(sweep):
    sweep(
        """
        def test(torchperf):
            seen = []
            found = torchperf.sweep(lambda n: seen.append(n), lambda n: {"n": n}, [2, 1], [3])
            assert seen == [2, 1]
            assert [(row.size, row.predicted) for row in found] == [(2, 0), (1, 0), (3, 1)]
        """,
        "--torchperf-mode=off",
    ).result.assert_outcomes(passed=1)
