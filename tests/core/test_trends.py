"""The growth rules, on generated series."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_torchperf._checks.growth.rules import ram_growth
from pytest_torchperf._model.growth import Levels, Series
from pytest_torchperf._probes.clock import Lap
from pytest_torchperf._probes.growth.levels import Trace
from pytest_torchperf._probes.timing.times import Times

MB = 10**6
lengths = st.integers(20, 400)
seeds = st.integers(0, 10**6)


def judged(level, steps, seed=0, pass_steps=None):
    noise = random.Random(seed)
    numbers = range(1, steps + 1)
    values = tuple(100 * MB + level(step) + noise.randrange(8000) for step in numbers)
    passes = tuple(range(0, steps, pass_steps or steps))
    series = {"heap": Series(tuple(numbers), values)}
    return ram_growth(Levels(steps, passes, series, {}, {}, {"heap": values[-1]}), None)


@given(lengths, st.integers(MB // 4, 50 * MB), seeds)
def test_a_steady_leak_fails_at_its_rate(steps, rate, seed):
    growth = judged(lambda step: rate * step, steps, seed)
    assert growth.verdict == "fail"
    assert growth.rate == pytest.approx(rate, rel=0.05)


@given(lengths, st.floats(0, 1), seeds)
def test_one_allocation_is_no_leak(steps, when, seed):
    assert judged(lambda step: 500 * MB * (step > when * steps), steps, seed).verdict == "pass"


@given(lengths, st.floats(0, 0.7), seeds)
def test_a_cache_that_has_filled_is_no_leak(steps, full, seed):
    assert judged(lambda step: MB * min(step, int(full * steps)), steps, seed).verdict == "pass"


@given(lengths, st.floats(0, 0.5), seeds)
def test_a_sawtooth_is_no_leak(steps, share, seed):
    period = max(2, int(share * steps))
    assert judged(lambda step: MB * (step % period), steps, seed).verdict == "pass"


@given(st.integers(10, 60), st.integers(2, 12), seeds)
def test_only_what_carries_over_from_pass_to_pass_fails(length, passes, seed):
    steps = length * passes
    assert judged(lambda step: MB * ((step - 1) % length), steps, seed, length).verdict != "fail"
    assert judged(lambda step: 40_000 * step, steps, seed, length).verdict == "fail"


@given(st.integers(10, 60), st.integers(3, 12), seeds)
def test_a_leak_that_begins_in_the_last_two_passes_fails_and_a_cache_does_not(length, passes, seed):
    steps, onset = length * passes, length * (passes - 2)

    def late(level):
        return judged(lambda step: MB * level(step - onset) * (step > onset), steps, seed, length)

    leak = late(lambda step: step)
    assert (leak.verdict, leak.rate) == ("fail", pytest.approx(MB, rel=0.05))
    assert late(lambda step: (step - 1) % length).verdict != "fail"
    assert late(lambda step: min(step, length)).verdict != "fail"


@given(st.integers(20, 200), seeds)
def test_three_passes_that_level_off_or_give_memory_back_are_no_leak(length, seed):
    for level in (
        lambda step: round(length * (1 - math.exp(-step / length)) * MB),
        lambda step: MB * max(0, step - 2 * length),
        lambda step: MB * (step if step <= length else step - length),
    ):
        assert judged(level, 3 * length, seed, length).verdict != "fail"


@given(st.integers(1, 20_000))
def test_a_trace_stays_bounded_and_keeps_the_slope(steps):
    trace = Trace()
    for step in range(1, steps + 1):
        trace.add(step, 3 * step)
    series = trace.series()
    assert len(series.steps) <= 512
    assert series.values == tuple(3 * step for step in series.steps)
    assert series.steps[-1] > 0.99 * steps - 1


def warmup_of(seconds):
    times = Times(early_calls=3)
    for number, each in enumerate(seconds, start=1):
        times.add(number, Lap(each, 0.0, 0.0, 0))
    return times.warmup(times.steady.median_s)[0]


def test_warmup_is_what_early_calls_cost_above_steady():
    assert warmup_of([5, 2, 1.1, *[1] * 20]) == 5


def test_work_that_recurs_is_no_warmup():
    assert warmup_of([5, *[0.1] * 20, 5, 0.1]) == 0


def test_warmup_goes_on_while_calls_stay_slow():
    assert warmup_of([*[3] * 8, *[1] * 30]) == 16


@given(st.integers(100, 400), st.floats(0.2, 0.5), seeds)
def test_a_leak_that_begins_late_fails(steps, when, seed):
    assert judged(lambda step: MB * max(0, step - int(when * steps)), steps, seed).verdict == "fail"


@given(st.integers(5, 50), st.integers(5, 12), seeds)
def test_a_leak_at_every_nth_step_fails(period, stairs, seed):
    assert judged(lambda step: 4 * MB * -(-step // period), period * stairs, seed).verdict == "fail"


def test_resident_memory_that_settles_over_a_few_passes_is_no_leak():
    steps = tuple(range(1, 25))
    spreading = Series(steps, tuple(3 * MB * ((step - 1) // 8) for step in steps))
    host = {"heap": Series(steps, (MB,) * 24), "resident": spreading}
    assert ram_growth(Levels(24, (0, 8, 16), host, {}, {}), None).verdict == "pass"
    host["heap"] = spreading
    assert ram_growth(Levels(24, (0, 8, 16), host, {}, {}), None).verdict == "fail"
