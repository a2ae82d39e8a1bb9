"""`p95`, `throughput` and `Measurement.samples`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_torchperf._model.serving import histogram, p95
from pytest_torchperf._model.settings import SettingsError, read_layer
from pytest_torchperf._model.units import QuantityError, parse_limit
from pytest_torchperf._probes.timing.times import Steady

TIMES = st.lists(st.floats(1e-7, 1e3), min_size=2, max_size=300)


def test_the_tail(run, spend):
    done = run(
        """
        import itertools

        pytestmark = pytest.mark.torchperf(max_p95="20ms")

        def refresh_index(stalled):
            spend(0.03, stalled=stalled)

        def compute():
            spend(0.008)

        def server(every, stalled=False):
            requests = itertools.count(1)
            def answer():
                compute()
                if next(requests) % every == 0:
                    refresh_index(stalled)
            return answer

        def test_one_in_eight(torchperf):
            torchperf.forward(server(8))

        def test_one_in_ninety(torchperf):
            torchperf.forward(server(90))
            samples = torchperf.results["forward"].samples
            assert len(samples) == 100 and max(samples) == pytest.approx(0.038)

        def test_busy(torchperf):
            torchperf.forward(server(8, stalled=True))

        def test_few(torchperf):
            torchperf.using(calls=40).forward(server(8))

        def test_too_long_to_repeat(torchperf):
            torchperf.forward(spend, 5)

        def test_all_slow(torchperf):
            torchperf.forward(server(1))

        def test_loop(torchperf):
            answer = server(10)
            for _ in torchperf.batches(range(200)):
                answer()

        def test_sweep(torchperf):
            answer = server(8)
            torchperf.sweep(lambda x: answer(), torch.ones, [1, 2])
        """
    )
    assert done.outcome("test_one_in_ninety") == "passed"
    assert done.metrics("test_one_in_eight", "forward")["p95"] == pytest.approx(0.038)
    message = done.message("test_one_in_eight", "p95")
    assert "calls were slow, one in every 8: about 38 ms, against a median of 8 ms" in message
    assert "refresh_index" in message
    assert "compute" not in message
    assert "one in every 10" in done.message("test_loop", "p95")
    assert "No calls stand out" in done.message("test_all_slow", "p95")
    assert "A busy machine kept it off a processor for 30 ms" in done.message("test_busy", "p95")
    for name in ("test_busy", "test_few", "test_too_long_to_repeat"):
        assert done.verdicts(name, "p95") == {"inconclusive"}
    for name in ("test_one_in_eight", "test_all_slow", "test_loop", "test_sweep"):
        assert done.verdicts(name, "p95") == {"fail"}
    bins = done.measurement("test_one_in_ninety", "forward")["details"]["distribution"]
    assert [number for _, _, number in bins] == [99, 1]


def test_throughput(run, spend, pytester):
    pytester.makeini("[pytest]\ntorchperf_min_throughput = 4000/s")
    done = run(
        """
        def test_fast(torchperf):
            torchperf.using(items=100).forward(spend, 0.02)

        def test_slow(torchperf):
            torchperf.using(items=32).forward(spend, 0.02)

        def test_every_source(torchperf):
            counting = torchperf.using(items=100)
            for _ in counting.epochs(3):
                for _ in counting.batches(range(5)):
                    spend(0.001)
            with counting.phase("index"):
                spend(0.01)
            rates = {name: each.metrics["throughput"] for name, each in torchperf.results.items()}
            assert rates == pytest.approx({"epochs": 2e4, "batches": 1e5, "index": 1e4})

        def test_sweep(torchperf):
            torchperf.sweep(lambda x: spend(0.01), torch.ones, [10, 100])

        def test_no_items(torchperf):
            with pytest.raises(ValueError, match="items must be a whole number of at least 1"):
                torchperf.using(items=0)
        """
    )
    done.result.assert_outcomes(passed=3, failed=2)
    assert "throughput 5,000/s is at least 4,000/s" in done.message("test_fast", "throughput")
    assert "throughput 1,600/s is under 4,000/s" in done.message("test_slow", "throughput")
    assert "Lowest at size 10." in done.message("test_sweep", "throughput")
    assert done.metrics("test_sweep", "sweep")["throughput"] == pytest.approx(1000)


@pytest.mark.parametrize(
    ("written", "value"),
    [("4000/s", 4000), ("1.5k tokens/s", 1500), ("40 tok per sec", 40), ("90/min", 1.5), (7, 7)],
)
def test_rates(written, value):
    assert parse_limit("throughput", written) == (value, "value")


@pytest.mark.parametrize("written", ["5 MB/s", "1 GFLOPs/s", "20ms", "4/step"])
def test_what_is_no_rate(written):
    with pytest.raises(QuantityError, match='Accepted: "4000/s"'):
        parse_limit("throughput", written)


@pytest.mark.parametrize(
    ("wrong", "right"), [("max_throughput", "min_throughput"), ("min_time", "max_time")]
)
def test_a_limit_in_the_wrong_direction_is_refused(wrong, right, pytester):
    with pytest.raises(SettingsError, match=f"{wrong} is refused.*Write {right}$"):
        read_layer({wrong: 1}, "on the test")
    pytester.makeini(f"[pytest]\ntorchperf_{wrong} = 1")
    pytester.runpytest().stderr.fnmatch_lines([f"*Write torchperf_{right}"])


@given(TIMES)
@settings(derandomize=True, max_examples=50)
def test_p95_is_the_least_that_covers_95_percent(times):
    found = p95(times)
    assert 100 * sum(each < found for each in times) < 95 * len(times)
    assert 100 * sum(each <= found for each in times) >= 95 * len(times)


@given(TIMES)
@settings(derandomize=True, max_examples=50)
def test_the_bins_hold_every_time(times):
    bins = histogram(times)
    assert sum(number for _, _, number in bins) == len(times)
    assert bins[0][0] == pytest.approx(min(times), rel=1e-3)
    assert bins[-1][1] == pytest.approx(max(times), rel=1e-3)


def test_thinning_keeps_the_spikes():
    steady, spikes = Steady(), {7: 0.5, 5003: 0.2, 19_998: 0.3}
    for number in range(20_000):
        steady.add(number, spikes.get(number, 0.001))
    assert spikes.items() <= steady.plotted().items()
    assert len(steady.plotted()) < 210
