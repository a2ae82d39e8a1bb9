"""What the plugin could not check, it says."""

import pytest

from pytest_torchperf._checks import judge
from pytest_torchperf._probes.clock import Lap
from pytest_torchperf._probes.timing.times import Times

LIMITED = """
    @pytest.mark.torchperf(max_time="10s", max_flops="1G")
    def test_it(torchperf):
        torchperf.using(calls=4).forward(net(), torch.ones(4, 8))
"""


@pytest.mark.plugin_errs
@pytest.mark.parametrize("strict", [False, True])
def test_an_error_in_one_rule_costs_that_metric(run, spend, monkeypatch, strict):
    run(LIMITED, "--torchperf-update")
    monkeypatch.setitem(judge.RULES, "time", lambda case: [][0] if case.metric == "time" else [])
    done = run(LIMITED, *["--torchperf-strict"] * strict)
    assert done.outcome("test_it") == ("failed" if strict else "passed")
    assert done.verdicts("test_it", "internal_error") == {"fail" if strict else "inconclusive"}
    assert "judging time" in done.message("test_it", "internal_error")
    assert "IndexError" in done.result.stdout.str()
    assert "is within 1 G" in done.message("test_it", "flops")


def test_meta_tensors_do_not_pass_a_limit_on_memory(run):
    done = run("""
        @pytest.mark.torchperf(max_peak_memory="1GB", max_flops="1G")
        @pytest.mark.parametrize("device", ["meta", "cpu"])
        def test_it(torchperf, device):
            with torch.device(device), torch.no_grad():
                torch.empty(1, device="meta")
                torchperf.using(calls=4).forward(nn.Linear(8, 256), torch.ones(4, 8))
    """)
    assert done.verdicts("test_it[meta]", "peak_memory") == {"inconclusive"}
    assert "leaves out 4 KiB of meta tensors" in done.message("test_it[meta]", "peak_memory")
    assert "pass" in done.verdicts("test_it[meta]", "flops")
    assert done.verdicts("test_it[cpu]", "peak_memory") == {"pass"}


def test_a_model_that_is_never_called_gets_a_note(run):
    done = run("""
        pytestmark = pytest.mark.torchperf

        def test_bypassed():
            torch.ones(8) @ net()[0].weight.T

        def test_called():
            net()(torch.ones(4, 8))
    """)
    assert done.verdicts("test_bypassed", "measured") == {"note"}
    assert done.verdicts("test_called", "measured") == set()


def test_a_module_deleted_in_an_inspected_step_is_freed_and_still_counted(run):
    done = run("""
        import weakref

        def test_it(torchperf):
            for _ in torchperf.batches(range(5)):
                teacher = nn.Linear(8, 4)
                teacher(torch.ones(2, 8))
                reference = weakref.ref(teacher)
                del teacher
                assert reference() is None
    """)
    assert done.outcome("test_it") == "passed"
    assert done.metrics("test_it", "batches")["flops"] == 2 * 2 * 8 * 4


@pytest.mark.parametrize(("inspected_s", "warmup_s"), [(0.3, 0), (2.0, 2 * (2 - 0.032 - 0.09))])
def test_inspection_on_a_busy_machine_is_no_warm_up(inspected_s, warmup_s):
    times = Times(early_calls=3)
    for number in range(1, 12):
        inspected = number in (2, 3)
        times.add(number, Lap(inspected_s if inspected else 0.032, 0, 0, 3000 * inspected))
    assert times.warmup(0.032)[0] == pytest.approx(warmup_s)


@pytest.mark.parametrize(("call", "noted"), [("self.forward", True), ("super().__call__", False)])
def test_a_model_whose_own_call_hides_it_gets_a_note(run, call, noted):
    done = run(f"""
        class Own(nn.Sequential):
            def __call__(self, x):
                return {call}(x)

        @pytest.mark.torchperf
        def test_it():
            model = Own(nn.Linear(8, 8), nn.Linear(8, 8))
            model(torch.ones(4, 8))
    """)
    assert ("`Own` has its own __call__" in done.message("test_it", "measured")) == noted


def test_a_wrapper_of_torchs_that_is_never_called_hides_nothing(run):
    done = run("""
        @pytest.mark.torchperf
        def test_it():
            model = net()
            spare = torch.compile(model, backend="eager")
            model(torch.ones(4, 8))
    """)
    assert not done.findings("test_it", "measured")
