"""The recorder on a fake clock, with a probe that is added as any other is: by a row."""

from itertools import pairwise
from types import SimpleNamespace

import pytest

from pytest_torchperf import _probes
from pytest_torchperf._measure import recorder as recorder_module
from pytest_torchperf._measure.recorder import Recorder
from pytest_torchperf._model.metrics import METRICS, Metric
from pytest_torchperf._model.observation import Evidence
from pytest_torchperf._model.plan import Plan
from pytest_torchperf._model.settings import Settings
from pytest_torchperf._probes.instruments import Instruments
from pytest_torchperf._probes.probe import Probe

CALLS = Plan("forward", "calls", cold=3, early=10)
THINNED = Plan("train", "loop", early=3, dense=10, longest_gap=24)
#: A power of two, so that sums of it are exact.
TICK_S = 2**-10


@pytest.fixture
def tools(spend):
    tools = Instruments(Settings())
    yield tools
    tools.close()


@pytest.fixture
def toy(monkeypatch, spend):
    """A probe that counts steady steps, and takes a whole second for each event."""

    class Toy(Probe):
        doing = "playing"
        raises_in = None

        def __init__(self, scope):
            super().__init__(scope)
            self.steady = 0
            self.hear("start")

        def hear(self, event, *number):
            self.heard.append((event, *number))
            spend(1)
            if event == self.raises_in:
                raise RuntimeError("out of order")

        def begin_pass(self):
            self.hear("begin_pass")

        def begin(self, step):
            self.hear("begin", step.number)

        def step(self, step):
            self.steady += step.steady
            self.hear("step", step.number)

        def end_pass(self):
            self.hear("end_pass")

        def finish(self):
            self.hear("finish")
            return Evidence({"steady_steps": self.steady})

    Toy.heard = []
    monkeypatch.setattr(_probes, "toy", SimpleNamespace(Toy=Toy), raising=False)
    monkeypatch.setitem(METRICS, "steady_steps", Metric("steady_steps", "count", "", "toy.Toy"))
    recorder_module._probes_for.cache_clear()
    yield Toy
    recorder_module._probes_for.cache_clear()


@pytest.fixture
def record(tools, spend):
    """Each step is the seconds that it takes, or a function of the recorder."""

    def record(plan, steps):
        with tools.clock:
            recorder = Recorder(tools, plan, plan.kind)
            recorder.open()
        for step in steps:
            with tools.clock:
                recorder.begin()
            step(recorder) if callable(step) else spend(step)
            with tools.clock:
                recorder.end()
        with tools.clock:
            recorder.close()
            return recorder.finish()

    return record


def test_a_row_adds_a_probe_whose_time_is_nobodys(record, toy, tools):
    seen = record(Plan("forward", "calls"), [0.25, 0.25])
    steps = [("begin", 1), ("step", 1), ("begin", 2), ("step", 2)]
    assert toy.heard == [("start",), ("begin_pass",), *steps, ("end_pass",), ("finish",)]
    assert [seen.metrics[name] for name in ("steady_steps", "time", "warmup")] == [1, 0.25, 0]
    assert tools.errors.first == {}


def test_a_probe_whose_metric_is_left_out_is_not_made(record, toy):
    seen = record(Plan("forward", "calls", without=frozenset({"steady_steps"})), [0.25] * 3)
    assert (toy.heard, "steady_steps" in seen.metrics) == ([], False)


def test_time_is_the_steady_median_and_warmup_what_early_calls_cost_above_it(record, toy):
    seen = record(CALLS, [2.25, 0.75, 0.25, *[0.25] * 16, 0.375])
    assert (seen.metrics["time"], seen.metrics["warmup"], seen.warmup_calls) == (0.25, 2.5, 2)
    assert seen.samples == (*[0.25] * 16, 0.375)
    assert seen.metrics["steady_steps"] == seen.timing.samples == 17


def test_a_cost_that_comes_again_is_no_warmup(record):
    assert record(CALLS, [2, *[0.25] * 14] * 2).metrics["warmup"] == 0


def test_stretches_add_up_and_a_stall_is_kept_beside_them(record, spend):
    seen = record(Plan("phase", "stretches"), [0.5, lambda _: spend(0.25, stalled=True)])
    assert (seen.metrics["time"], seen.timing.cpu_s, seen.timing.stalled_s) == (0.75, 0.5, 0.25)


def test_startup_is_taken_out_of_its_step(record, spend, tools):
    def starts_workers(_):
        spend(4.25)
        tools.clock.book_startup(4, "starting workers")

    seen = record(CALLS, [starts_workers, *[0.25] * 11])
    assert [seen.metrics[name] for name in ("startup", "warmup", "time")] == [4, 0, 0.25]
    assert seen.startups == ((4, "starting workers"),)


def test_a_step_that_holds_other_work_is_not_steady(record, spend):
    def interrupted(recorder):
        spend(9)
        recorder.interrupt(foreign=True)

    assert record(CALLS, [*[0.25] * 5, interrupted, 0.25]).samples == (0.25,) * 3


@pytest.mark.parametrize("every_step", [False, True])
def test_untimed_steps_are_counted_and_shown_only_to_probes_that_ask(record, toy, every_step):
    toy.every_step = every_step
    seen = record(THINNED, [TICK_S] * 200)
    timed, shown = ([each[1] for each in toy.heard if each[0] == e] for e in ("begin", "step"))
    assert timed[:10] == [*range(1, 11)]
    assert all(12 < b - a <= 37 for a, b in pairwise(timed[9:]))
    assert shown == ([*range(1, 201)] if every_step else timed)
    assert seen.samples == (TICK_S,) * (len(timed) - 1)
    assert (seen.metrics["time"], seen.timing.span_s) == (TICK_S, 200 * TICK_S)


def test_long_steps_are_all_timed(record):
    assert record(THINNED, [0.25] * 40).timing.samples == 39


@pytest.mark.parametrize(("eleventh_s", "warmup_s"), [(TICK_S, 1 - TICK_S), (1, 0)])
def test_a_slow_step_is_noticed_though_it_is_not_timed(record, eleventh_s, warmup_s):
    seen = record(THINNED, [1, *[TICK_S] * 9, eleventh_s, *[TICK_S] * 60])
    assert (max(seen.samples), seen.metrics["warmup"]) == (TICK_S, warmup_s)


@pytest.mark.parametrize("event", ["start", "begin_pass", "begin", "step", "end_pass", "finish"])
def test_a_probe_that_raises_costs_only_itself(record, toy, tools, event):
    steps = [1.25, *[0.25] * 11]
    healthy = record(CALLS, steps)
    toy.raises_in, toy.heard = event, []
    seen = record(CALLS, steps)
    assert seen.metrics.keys() == healthy.metrics.keys() - {"steady_steps"}
    assert (seen.metrics["time"], seen.metrics["warmup"]) == (0.25, 1)
    assert [each[0] for each in toy.heard].index(event) == len(toy.heard) - 1
    doing = "starting a probe" if event == "start" else "playing"
    assert tools.errors.first == {doing: "RuntimeError: out of order, in hear"}
