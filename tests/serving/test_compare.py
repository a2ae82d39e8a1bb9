"""`torchperf.compare`, and the statistics behind `speedup`."""

import math
import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_torchperf._checks.serving.speedup import SURE_ROUNDS, Round, estimate, wants_more
from pytest_torchperf._probes.system import machine_load, procfs

TIMES = st.floats(0, 10)
MODELS = """
        import itertools, random

        X = torch.ones(2, 8)

        class Slow(nn.Linear):
            def __init__(self, seconds, width=8):
                super().__init__(8, width)
                self.seconds = seconds

            def forward(self, x):
                spend(self.seconds)
                return super().forward(x)

        class Net(nn.Module):
            def __init__(self, block_s, width=8):
                super().__init__()
                blocks = (nn.ModuleDict({"mlp": Slow(block_s)}) for _ in range(2))
                self.blocks, self.head = nn.ModuleList(blocks), Slow(0.004, width)

            @torch.no_grad()
            def forward(self, x):
                for block in self.blocks:
                    x = block["mlp"](x)
                return self.head(x)
"""


@pytest.fixture
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def test_figures_verdicts_and_causes(run, spend):
    done = run(
        MODELS
        + """
        @pytest.mark.torchperf(min_speedup="1.9x")
        def test_faster(torchperf):
            old, new = Net(0.006), Net(0.002)
            first, second = torchperf.using(items=2).compare(old, new, x=X)
            assert torch.equal(first, old(X)) and torch.equal(second, new(X))
            assert torchperf.results["compare"].metrics["speedup"] == pytest.approx(2)

        @pytest.mark.torchperf(min_speedup={"int8.compare": "0.97x"}, max_memory_ratio="1.5x")
        def test_slower(torchperf):
            torchperf.using(name="int8").compare(Net(0.002), Net(0.006, width=800), X)

        @pytest.mark.torchperf(min_speedup="1x")
        def test_at_the_limit(torchperf):
            torchperf.compare(Net(0.002), Net(0.002), X)

        def test_no_limit(torchperf):
            model = Net(0.002)
            torchperf.compare(model, lambda x: (spend(0.008), model(x.abs()))[1], X)

        @pytest.mark.torchperf(min_speedup="2x")
        def test_few_calls(torchperf):
            old, new = itertools.count(), itertools.count()
            variants = (lambda n=n: (next(n), spend(0.001)) for n in (old, new))
            torchperf.using(calls=8).compare(*variants)
            assert next(old) == next(new) == 8

        @pytest.mark.torchperf(min_speedup="1.9x")
        def test_warming_up(torchperf):
            calls = itertools.count()
            new = lambda: spend(0.03 if next(calls) < 16 else 0.005)
            torchperf.compare(lambda: spend(0.01), new)
        """
    )
    done.result.assert_outcomes(passed=5, failed=1)
    assert done.names("test_faster") == ["reference", "candidate", "compare"]
    old, new = (done.metrics("test_faster", name) for name in ("reference", "candidate"))
    assert (old["time"], new["time"], new["throughput"]) == pytest.approx((0.016, 0.008, 250))
    assert old["flops"] == new["flops"] == 3 * 2 * 2 * 8 * 8
    assert done.metrics("test_faster", "compare")["memory_ratio"] == 1
    details = done.measurement("test_faster", "compare")["details"]
    assert details["variants"]["candidate"] == "candidate"
    assert details["variants"]["interval"] == pytest.approx([2 / 1.0202, 2 * 1.0202], rel=1e-4)
    (change,) = details["changes"]
    assert (change["name"], change["before"]) == ("blocks.*.mlp", pytest.approx(0.012))

    assert done.verdicts("test_slower", "speedup") == {"fail"}
    slower = done.message("test_slower", "speedup")
    assert "speedup 0.50x (0.49x to 0.51x, from" in slower
    assert "Time by module: `blocks.*.mlp` 4 ms -> 12 ms\n" in slower
    assert "Weights by module: `head` 288 B -> 28.1 KiB" in done.message(
        "test_slower", "memory_ratio"
    )
    assert done.verdicts("test_at_the_limit", "speedup") == {"inconclusive"}
    assert done.verdicts("test_no_limit", "speedup") == {"note"}
    assert "`(outside modules)` 0 s -> 8 ms" in done.message("test_no_limit", "speedup")
    assert "`abs` 0 -> 1" in done.message("test_no_limit", "speedup")
    assert done.verdicts("test_few_calls", "speedup") == {"inconclusive"}
    assert done.verdicts("test_warming_up", "speedup") == {"pass"}


def test_the_order_is_random_and_the_state_is_put_back(run, spend):
    done = run(
        MODELS
        + """
        def test_order(torchperf):
            order = []
            torchperf.compare(*(lambda n=n: (order.append(n), spend(0.005)) for n in "ab"))
            runs = {len(list(same)) for _, same in itertools.groupby(order[6:])}
            assert order[:2] == ["a", "b"] and order.count("a") == order.count("b")
            assert {3, 6} <= runs and max(runs) == 6

        @pytest.mark.parametrize("_", [0, pytest.param(1, marks=pytest.mark.torchperf(mode="off"))])
        def test_state(torchperf, _):
            models = [nn.Sequential(Slow(0.01), nn.BatchNorm1d(8), nn.Dropout()) for _ in "ab"]
            torch.manual_seed(0)
            made = torchperf.using(setup=lambda: torch.randn(4, 8)).compare(*models)
            after = torch.rand(1)
            assert [model[1].num_batches_tracked for model in models] == [1, 1]
            torch.manual_seed(0)
            assert all(torch.equal(m(torch.randn(4, 8)), own) for m, own in zip(models, made))
            assert torch.rand(1) == after

        def test_leak(torchperf):
            kept = []
            def hoard():
                spend(0.005)
                kept.append(torch.ones(2**14))
            torchperf.compare(lambda: spend(0.005), hoard)
        """
    )
    done.result.assert_outcomes(passed=3, failed=1)
    assert "kept" in done.message("test_leak", "ram_growth")


def test_a_lone_threads_waits_are_taken_out(run, spend, one_thread, monkeypatch):
    monkeypatch.setattr(procfs, "queued_s", lambda _: machine_load.usage().stalled_s)
    done = run(
        """
        def test_busy(torchperf):
            busy = lambda own_s: lambda: (spend(own_s), spend(0.02, stalled=True))
            torchperf.compare(busy(0.01), busy(0.005))
        """
    )
    assert done.metrics("test_busy", "compare")["speedup"] == pytest.approx(2)
    assert "10 ms, the candidate 5 ms, without waits" in done.message("test_busy", "speedup")


def test_a_dry_run_has_memory_and_counts_but_no_times(run):
    done = run(
        """
        pytestmark = pytest.mark.torchperf(dry_run=True)

        def test_variants(torchperf):
            with torch.no_grad():
                torchperf.compare(net(2**20), net(2**19), torch.ones(1, 8))

        def test_tokens(torchperf):
            model = net(2**20)
            torchperf.generate(lambda: (model(torch.ones(n, 8)) for n in (4, 1, 1)))
        """
    )
    done.result.assert_outcomes(passed=2)
    assert done.metrics("test_variants", "compare") == {"memory_ratio": pytest.approx(0.5, 1e-4)}
    assert done.metrics("test_tokens", "decode")["flops"] == 2 * 9 * 2**20


def test_bad_input(run, spend):
    done = run(
        """
        MODES = [0, pytest.param(1, marks=pytest.mark.torchperf(mode="off"))]

        @pytest.mark.parametrize("_", MODES)
        @pytest.mark.parametrize("role", ["reference", "candidate"])
        def test_raises(torchperf, role, _):
            with pytest.raises(ValueError) as caught:
                torchperf.compare(*((int, str) if role == "reference" else (str, int)), "x")
            assert caught.value.__notes__ == [f"torchperf: the {role} of `compare` raised this."]

        def test_raises_later(torchperf):
            with pytest.raises(IndexError) as caught:
                torchperf.compare(list, [1, 2, 3, 4].pop)
            assert "repeat 4" in caught.value.__notes__[0]
            assert "the candidate" in caught.value.__notes__[1]

        def test_not_callable(torchperf):
            with pytest.raises(TypeError, match="its candidate is a Tensor"):
                torchperf.compare(net(), torch.ones(8))
        """
    )
    done.result.assert_outcomes(passed=6)
    refused = run('@pytest.mark.torchperf(max_speedup="2x")\ndef test_it(): pass')
    assert "Write min_speedup" in str(refused.result.stderr) + str(refused.result.stdout)


def rounds_of(chance, count, speedup, noise):
    def time(usual_s):
        return usual_s * math.exp(chance.gauss(0, noise)) * (3 if chance.random() < 0.1 else 1)

    return [Round(time(speedup), time(1)) for _ in range(count)]


def fails(chance, speedup, least):
    rounds = []
    while wants_more(rounds, least, 0.03 * len(rounds)):
        rounds += rounds_of(chance, 1 + len(rounds) // 4, speedup, 0.05)
    return estimate(rounds).interval[1] < least


def test_looking_again_and_again_raises_no_alarm_and_misses_no_slowdown():
    chance = random.Random(0)
    assert sum(fails(chance, 0.97, 0.97) for _ in range(200)) <= 1
    assert sum(fails(chance, 1 / 1.08, 0.97) for _ in range(100)) >= 95


def test_an_open_limit_gets_back_the_time_that_it_waited():
    rounds = rounds_of(random.Random(0), 30, 1, 0.05)
    asked = [(9, 0), (11, 0), (20, 15), (41, 39)]
    assert [wants_more(rounds, 1, *each) for each in asked] == [True, False, True, False]


def test_waits_that_hide_a_lead_do_not_fail_it():
    rounds = [Round(0.012, 0.011, waits_s=(0.01, 0.01))] * 30
    assert estimate(rounds).interval[1] > 11
    assert 2 < estimate([*rounds, Round(0.002, 0.001)]).interval[1] < 2.1
    assert estimate(rounds + [Round(0.002, 0.001)] * SURE_ROUNDS).speedup == pytest.approx(2)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.builds(Round, TIMES, TIMES, st.tuples(TIMES, TIMES)), min_size=5))
def test_swapping_the_variants_inverts_the_interval(rounds):
    found = estimate(rounds)
    swapped = estimate([Round(new, old, waits[::-1]) for old, new, waits in rounds])
    assert found.interval[0] < found.speedup < found.interval[1]
    assert swapped.interval == pytest.approx([1 / end for end in found.interval[::-1]])
