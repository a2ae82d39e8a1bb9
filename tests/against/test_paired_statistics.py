"""The error rates of the paired verdict, on simulated pairs of processes."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_torchperf._features.against.verdicts import decision as deciding
from pytest_torchperf._features.against.verdicts.decision import (
    Reading,
    decide,
    read_rounds,
    share_risk,
    slowed_modules,
)
from pytest_torchperf._features.against.verdicts.student import critical

THREE_PERCENT = math.log(1.03)


def sequence(draw, risk, allowed=THREE_PERCENT):
    """Add pairs while the verdict is open, as a run does."""
    readings = []
    while len(readings) < deciding.MOST_PAIRS:
        readings.append(Reading(draw()))
        decision = decide(readings, allowed, risk)
        if decision.verdict != "inconclusive" or decision.hopeless:
            break
    return decision


@pytest.mark.parametrize(
    ("chance", "freedom", "tabulated"),
    [
        (0.025, 1, 12.706),
        (0.05, 2, 2.920),
        (0.0005, 3, 12.924),
        (0.001, 10, 4.144),
        (0.005, 23, 2.807),
    ],
)
def test_critical_values_match_the_tables(chance, freedom, tabulated):
    assert critical(chance, freedom) == pytest.approx(tabulated, abs=1e-3)


@given(st.floats(1e-8, 0.4))
def test_critical_values_match_the_closed_forms(chance):
    assert critical(chance, 1) == pytest.approx(1 / math.tan(math.pi * chance), rel=1e-5)
    two = (1 - 2 * chance) / math.sqrt(2 * chance * (1 - chance))
    assert critical(chance, 2) == pytest.approx(two, rel=1e-5)


@given(st.integers(0, 5000), st.integers(0, 5000))
def test_the_questions_of_a_run_share_one_risk(steady, one_offs):
    each_steady, each_one_off = share_risk(steady, one_offs)
    total = steady * each_steady + one_offs * each_one_off
    assert total == pytest.approx(deciding.RUN_RISK if steady or one_offs else 0)


NOISES = {
    "normal": lambda chance: chance.gauss(0, 0.2),
    # A process is either lucky or not, so a pair is mostly even and at times far off.
    "two moods": lambda chance: (
        0.1 * ((chance.random() < 0.3) - (chance.random() < 0.3)) + chance.gauss(0, 0.02)
    ),
    "heavy tails": lambda chance: chance.gauss(0, 0.03) / max(chance.random(), 0.02),
}


@pytest.mark.parametrize("noise", NOISES)
def test_all_looks_together_keep_the_risk(noise):
    """With no tolerance to hide behind, and a risk large enough to count."""
    chance, risk, trials = random.Random(1), 0.05, 500
    verdicts = [sequence(lambda: NOISES[noise](chance), risk, 0.0).verdict for _ in range(trials)]
    assert 0 < verdicts.count("fail") <= risk * trials


def test_a_run_of_many_unchanged_tests_rarely_fails():
    chance, runs, tests = random.Random(2), 100, 20
    risk = share_risk(tests, 0)[0]
    failed = sum(
        any(sequence(lambda: chance.gauss(0, 0.03), risk).verdict == "fail" for _ in range(tests))
        for _ in range(runs)
    )
    assert failed <= deciding.RUN_RISK * runs


@pytest.mark.parametrize(
    ("slowdown", "scatter", "tolerance", "most_pairs"),
    [
        (0.06, 0.01, 0.03, 6),
        (0.12, 0.04, 0.03, 10),
        (0.02, 0.005, 0.01, 7),
        (0.02, 0.013, 0.01, 20),
    ],
)
def test_a_slowdown_is_caught_in_few_pairs(slowdown, scatter, tolerance, most_pairs):
    chance, truth, risk = random.Random(3), math.log1p(slowdown), share_risk(10, 10)[0]
    decisions = [
        sequence(lambda: chance.gauss(truth, scatter), risk, math.log1p(tolerance))
        for _ in range(200)
    ]
    caught = [each for each in decisions if each.verdict == "fail"]
    assert len(caught) >= 196
    assert sum(each.pairs for each in caught) / len(caught) <= most_pairs
    assert sum(each.low <= truth <= each.high for each in caught) >= 0.9 * len(caught)


def test_the_looks_spend_the_whole_risk_and_no_more():
    assert sum(deciding._SPENDING.values()) == pytest.approx(1)


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=deciding.MOST_PAIRS), st.floats(0, 0.5))
def test_a_verdict_agrees_with_its_interval(changes, allowed):
    decision = decide([Reading(change) for change in changes], allowed, 0.001)
    assert decision.low <= decision.estimate <= decision.high
    if decision.verdict == "fail":
        assert decision.low > 0
        assert decision.estimate > allowed
        assert decision.pairs >= 3
    if decision.verdict == "pass":
        assert decision.high <= allowed


def test_a_run_that_ends_between_looks_takes_one_more():
    readings = [Reading(0.2 + each) for each in (0.01, -0.01) * 4]
    assert decide(readings, THREE_PERCENT, 0.001).verdict == "inconclusive"
    assert decide(readings, THREE_PERCENT, 0.001, last=True).verdict == "fail"
    assert decide(readings[:2], THREE_PERCENT, 0.001, last=True).verdict == "inconclusive"


def test_pairs_stop_where_they_cannot_help():
    wild = [Reading(0.03 + each) for each in (0.4, -0.4) * 4]
    assert decide([Reading(0.1 + each.change) for each in wild], THREE_PERCENT, 0.001).hopeless
    assert not decide(
        [Reading(each.change / 10 + 0.03) for each in wild], THREE_PERCENT, 0.001
    ).hopeless


def test_noisy_pairs_that_agree_by_luck_do_not_fail():
    changes = [0.05, 0.0501, 0.0502]
    assert decide([Reading(each) for each in changes], THREE_PERCENT, 0.001).verdict == "fail"
    noisy = [Reading(each, error=0.04) for each in changes]
    assert decide(noisy, THREE_PERCENT, 0.001).verdict == "inconclusive"


def test_drift_and_bursts_cancel_between_adjacent_blocks():
    chance, speed, rounds = random.Random(4), 1.0, []

    def block(seconds):
        return [seconds * speed * (3 if chance.random() < 0.15 else 1) for _ in range(3)]

    for _ in range(40):
        speed *= math.exp(chance.gauss(0, 0.2))
        rounds.append((block(0.005), block(0.0053)))
    assert math.expm1(read_rounds(rounds).change) == pytest.approx(0.06, abs=0.002)


_BLOCK = st.lists(st.floats(0, 10), min_size=1, max_size=4)


@given(st.lists(st.tuples(_BLOCK, _BLOCK), min_size=1, max_size=30))
def test_swapping_the_sides_mirrors_a_reading(rounds):
    reading, mirrored = read_rounds(rounds), read_rounds([each[::-1] for each in rounds])
    assert reading.change == pytest.approx(-mirrored.change, abs=1e-9)
    assert reading.error == pytest.approx(mirrored.error, abs=1e-9)


def test_modules_are_named_only_clear_of_noise():
    before = {"stem": 1.0, "head": 1.0, "wobbly": 1.0, "slight": 1.0}
    profiles = [
        (before, {"stem": 1.0, "head": head, "wobbly": wobbly, "slight": 1.01})
        for head, wobbly in ((1.5, 0.6), (1.52, 2.4), (1.48, 1.2))
    ]
    assert slowed_modules(profiles, 0.5) == [("head", 1.0, pytest.approx(1.5))]
    assert slowed_modules(profiles[:1], 0.5) == []
    assert slowed_modules(profiles, 0.25) == [("head", 1.0, 1.25)]


def pooled_run(chance, spreads, shift):
    """The verdicts of a run whose questions share their spread, and the pairs that they took."""
    readings, verdicts = [[] for _ in spreads], {}
    while len(verdicts) < len(spreads) and max(map(len, readings)) < deciding.MOST_PAIRS:
        waiting = [index for index in range(len(spreads)) if index not in verdicts]
        for index in waiting:
            readings[index].append(Reading(chance.gauss(shift, spreads[index]), 0.011))
        common = deciding.common_spread(readings)
        for index in waiting:
            decision = decide(readings[index], THREE_PERCENT, 0.001, common)
            if decision.verdict != "inconclusive" or decision.hopeless:
                verdicts[index] = decision.verdict
    return list(verdicts.values()), sum(map(len, readings)) / len(spreads)


@pytest.mark.parametrize("spreads", [[0.015] * 9 + [0.06], [0.01] * 6 + [0.04] * 4, [0.05] * 10])
def test_sharing_the_spread_keeps_the_risk_among_unlike_tests(spreads):
    chance = random.Random(1)
    assert sum("fail" in pooled_run(chance, spreads, 0)[0] for _ in range(300)) <= 6


def test_sharing_the_spread_saves_pairs():
    chance = random.Random(1)
    runs = [pooled_run(chance, [0.017] * 10, 0.058) for _ in range(30)]
    assert all(verdicts == ["fail"] * 10 for verdicts, _ in runs)
    assert sum(pairs for _, pairs in runs) / 30 < 5


def test_ten_tests_share_their_spread_from_the_second_pair_on():
    two = [Reading(-0.01), Reading(0.01)]
    assert deciding.common_spread([two] * 9) is None
    common = deciding.common_spread([two] * 10)
    assert common == pytest.approx(0.01 * math.sqrt(2))
    assert decide(two, THREE_PERCENT, 0.001).verdict == "inconclusive"
    assert decide(two, THREE_PERCENT, 0.001, common).verdict == "pass"
