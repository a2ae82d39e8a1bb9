from dataclasses import replace
from types import SimpleNamespace

import pytest
from baseline_samples import counted, settings, timed

from pytest_torchperf._checks.references.saved_time import time_rule
from pytest_torchperf._features.baselines.entry import entry_of
from pytest_torchperf._features.baselines.updates.merge import merge
from pytest_torchperf._features.baselines.verdicts import Baseline
from pytest_torchperf._model.evidence import Disturbance
from pytest_torchperf._model.results import Judged
from pytest_torchperf._probes.clock import Clock
from pytest_torchperf._probes.system import speed

HOT = (Disturbance("thermal throttling", 4),)


def judged(then, now, own=True, **arguments):
    baseline = Baseline({"m": [entry_of(then)]}, settings(own, **arguments), "ACCEPT")
    [record] = baseline.compare([Judged(now)], strict=True)
    return [found for found in record.findings if found.metric == "time"]


@pytest.mark.parametrize(
    ("now", "verdict", "words"),
    [
        (timed(0.0149), "pass", "limit 15 ms"),
        (timed(0.02), "fail", "ACCEPT"),
        (timed(0.004), "note", "can be tightened"),
        (timed(0.03, fastest_s=0.011), "inconclusive", "fastest call took 11 ms"),
        (timed(0.03, stalled_s=0.02), "inconclusive", "busy"),
        (timed(0.05, stalled_s=0.02), "fail", "up 400%"),
        (timed(0.02, yardstick_s=1.15e-4, sorting_s=1.9e-5), "inconclusive", "1.90x slower"),
        (timed(0.03, sorting_s=1.9e-5), "fail", "up 200%"),
        (timed(0.03, sorting_s=1.9e-5, fastest_s=0.02), "fail", "up 200%"),
        (timed(0.02, sorting_s=1.9e-5, cpu_s=0.01), "fail", "up 100%"),  # the rest is sleep
        (timed(0.065, stalled_s=0.04), "inconclusive", "share the processor's caches"),
        (timed(0.118, stalled_s=0.075, sorting_s=1.9e-5), "inconclusive", "caches"),
        (timed(0.02, page_faults=2000), "inconclusive", "allocator"),
        (timed(0.05, page_faults=2000), "fail", "up 400%"),
        (timed(0.05, inspected=True, inspection_s=0.04), "inconclusive", "inspected"),
        (timed(0.05, inspected=True, inspection_s=0.01), "fail", "up 400%"),
        (timed(0.05, tracer="coverage", tracer_s=0.04), "inconclusive", "coverage"),
        (timed(0.3, tracer="coverage", tracer_s=0.24), "fail", "ACCEPT"),
        (timed(0.05, disturbances=HOT), "inconclusive", "thermal"),
        (timed(0.3, disturbances=HOT), "fail", "ACCEPT"),
        (timed(0.3, fastest_s=0.011), "fail", "ACCEPT"),
        (timed(0.03, samples=6), "inconclusive", "too short"),
        (timed(0.03, samples=6, span_s=0.5), "fail", "up 200%"),
        (timed(0.02, kind="batches", samples=5), "inconclusive", "too short"),
        (timed(0.02, kind="batches"), "fail", "up 100%"),
        (timed(0.05, counted({"ops": 10}, varies=True)), "inconclusive", "chance"),
        (timed(0.05, threads=2), "not_comparable", "with 2 threads"),
        (timed(0.05, counted({"ops": 10}, {"processor": "Xeon"})), "not_comparable", "Xeon"),
        (timed(0.05, counted({"ops": 10}, {"cores": 2})), "not_comparable", "2 cores"),
        (timed(0.05, counted({"ops": 10}, inputs=("9x9",))), "not_comparable", "shapes"),
    ],
)
def test_verdict_against_ten_milliseconds(now, verdict, words):
    [found] = judged(timed(0.01), now)
    assert found.verdict == verdict
    assert words in found.message


def test_a_tiny_difference_passes():
    assert judged(timed(10e-6), timed(40e-6))[0].verdict == "pass"


def test_waits_are_left_out_of_a_saved_time():
    then = timed(0.012, fastest_s=0.0095, stalled_s=0.002)
    assert judged(then, timed(0.016))[0].verdict == "fail"


def test_a_slow_spell_does_not_explain_twenty_times_the_limit():
    assert judged(timed(0.0002), timed(0.0012, samples=6))[0].verdict == "inconclusive"
    assert judged(timed(0.0002), timed(0.006, samples=6))[0].verdict == "fail"


def test_a_rise_with_a_few_fast_calls_is_no_improvement():
    [found] = judged(timed(0.01), timed(0.011, fastest_s=0.001, mean_s=0.006, stalled_s=0.001))
    assert found.verdict == "pass"


def test_a_time_saved_in_a_slow_spell_is_no_plain_pass():
    assert judged(timed(0.02, sorting_s=2e-5), timed(0.02))[0].verdict == "inconclusive"
    asleep = timed(0.02, cpu_s=0.001)
    assert judged(timed(0.02, sorting_s=2e-5), asleep)[0].verdict == "pass"


def test_a_slow_machine_slows_a_loaders_workers_too():
    now = timed(0.02, sorting_s=2e-5, cpu_s=0.002)
    waiting = replace(now, metrics=now.metrics | {"data_wait": 0.9})
    assert judged(timed(0.01), now)[0].verdict == "fail"
    assert judged(timed(0.01), waiting)[0].verdict == "inconclusive"


@pytest.mark.parametrize(("yardstick_s", "verdict"), [(1e-4, "fail"), (1.9e-4, "inconclusive")])
def test_an_older_baseline_is_read_by_the_task_that_it_holds(yardstick_s, verdict):
    entry = entry_of(timed(0.01))
    older = replace(entry, times=(replace(entry.times[0], yardstick=1e-4, sorting=None),))
    now = Judged(timed(0.02, yardstick_s=yardstick_s, sorting_s=5e-5))
    [record] = Baseline({"m": [older]}, settings(True), "").compare([now], strict=False)
    assert [found.verdict for found in record.findings if found.metric == "time"] == [verdict]


def test_the_machines_speed_is_its_usual_one_while_the_samples_were_taken(monkeypatch):
    clock = SimpleNamespace(now_s=0.0)
    monkeypatch.setattr(Clock, "now", staticmethod(lambda: clock.now_s))
    yardsticks = speed.Yardsticks()
    assert yardsticks.sorting_s(0, 9) is None
    for second, took in enumerate([9e-5, 9e-5, 9e-5, 9e-5, 1e-5, 2e-5, 3e-5]):
        clock.now_s = second

        def sort(_, took=took):
            clock.now_s += took

        monkeypatch.setattr(speed, "sorted", sort, raising=False)
        yardsticks.read()
        yardsticks.read()  # too soon for another
    assert yardsticks.sorting_s(4, 9) == pytest.approx(2e-5)
    assert yardsticks.sorting_s(8, 9) == pytest.approx(9e-5)


@pytest.mark.parametrize(
    ("then", "now", "cpu_s", "verdict"),
    [
        (0.1, 0.4, 0.4, "inconclusive"),
        (0.1, 2.0, 0.1, "inconclusive"),  # a cold disk
        (0.001, 2.0, 2.0, "inconclusive"),  # an earlier test had filled a cache
        (0.1, 2.0, 2.0, "fail"),
    ],
)
def test_what_runs_once_fails_only_beyond_doubt(then, now, cpu_s, verdict):
    [found] = judged(timed(then, kind="load"), timed(now, kind="load", samples=1, cpu_s=cpu_s))
    assert found.verdict == verdict


def test_a_tolerance_on_the_test_itself_judges_what_runs_once():
    then, now = timed(0.1, kind="phase"), timed(0.3, kind="phase", samples=1, cpu_s=0.0)
    tolerance = {"saved_time": "100%"}
    assert judged(then, now, tolerance=tolerance)[0].verdict == "fail"
    assert judged(then, now, own=False, tolerance=tolerance)[0].verdict == "inconclusive"


@pytest.mark.parametrize("arguments", [{"max_time": None}, {"tolerance": {"saved_time": None}}])
def test_it_can_be_switched_off(arguments):
    assert judged(timed(0.01), timed(1.0), **arguments) == []


def test_forward_is_told_when_to_measure_again():
    baseline = Baseline({"m": [entry_of(timed(0.01))]}, settings(), "")
    assert baseline.time_limit(lambda: timed(1)) == pytest.approx(0.015)
    assert baseline.time_limit(lambda: timed(1, threads=2)) is None


def test_a_crowded_processor_is_slower_even_between_the_waits():
    crowded = timed(0.05, fastest_s=0.018, stalled_s=0.03)
    assert judged(timed(0.01), crowded)[0].verdict == "inconclusive"
    tripled = timed(0.08, fastest_s=0.04, stalled_s=0.03)
    assert judged(timed(0.01), tripled)[0].verdict == "fail"


def test_a_loop_is_as_long_as_its_steps_not_its_samples():
    def loop(seconds, span_s):
        now = timed(seconds, samples=20, span_s=span_s)
        return replace(now, kind="batches")

    assert judged(loop(0.002, 0.4), loop(0.006, 1.2))[0].verdict == "fail"
    assert judged(loop(0.002, 0.04), loop(0.006, 0.12))[0].verdict == "inconclusive"


def test_an_update_renews_a_time_that_has_only_the_older_task():
    entry, now = entry_of(timed(0.01)), timed(0.011)
    older = replace(entry, times=(replace(entry.times[0], yardstick=1e-4, sorting=None),))
    rule, fresh = time_rule("m", settings()), entry_of(now)
    assert merge(older, fresh, now, rule, named=False).times == fresh.times
    assert merge(entry, fresh, now, rule, named=False).times == entry.times
