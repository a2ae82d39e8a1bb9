"""Pairs of scripted processes: taking turns, adding pairs, and losing a side."""

import contextlib
import itertools
import json
import os
import sys
from pathlib import Path

import pytest

from pytest_torchperf._children import process
from pytest_torchperf._children.process import Launch
from pytest_torchperf._children.scratch import Scratch
from pytest_torchperf._features.against import one_pair, pairs
from pytest_torchperf._features.against.one_pair import ComparedTest
from pytest_torchperf._features.against.pairs import Campaign
from pytest_torchperf._features.against.starting import Starter
from pytest_torchperf._features.against.verdicts.comparison import PairRun, TestComparison
from pytest_torchperf._features.against.verdicts.outcome import Outcome
from pytest_torchperf._model.metrics import Tolerance
from pytest_torchperf._model.settings import Layer, Settings

SIDE = str(Path(__file__).with_name("scripted_side.py"))


@pytest.fixture
def compare(tmp_path):
    """`compare(theirs, ours)` gives the outcomes, and the calls in the order they were made."""

    def compare(theirs, ours, timeout_s=None, settings=None, budget_s=None):
        journal = tmp_path / "journal"
        journal.touch()
        launches = tuple(
            Launch([sys.executable, SIDE, json.dumps([*side])], tmp_path, os.environ)
            for side in (("ref", str(journal), theirs), ("tree", str(journal), ours))
        )
        entries = [
            ComparedTest(key, "file", TestComparison(settings or Settings()), timeout_s)
            for key in ours
        ]
        with contextlib.closing(Scratch()) as scratch:
            starter = Starter(scratch, tmp_path, os.environ)
            campaign = Campaign("main", lambda *_: launches, starter, print, budget_s)
            campaign.run(entries)
        outcomes = {entry.key: campaign.outcome(entry) for entry in entries}
        return outcomes, [line.split() for line in journal.read_text().splitlines()]

    return compare


def verdicts(outcome):
    return {name: judged.findings[0].verdict for name, judged in outcome.measurements.items()}


@pytest.mark.parametrize("can_pause", [True, False])
def test_sides_alternate_and_only_open_tests_get_more_pairs(compare, monkeypatch, can_pause):
    monkeypatch.setattr(process, "CAN_PAUSE", can_pause and process.CAN_PAUSE)
    same = {"same": [["call", "a", 0.005]]}
    outcomes, calls = compare(
        {**same, "slow": [["call", "b", 0.005]]},
        {**same, "slow": [["call", "b", 0.0053]], "new": [["call", "c", 0.005]]},
    )
    assert verdicts(outcomes["same"]) == {"a": "pass"}
    assert verdicts(outcomes["slow"]) == {"b": "fail"}
    assert outcomes["same"].measurements["a"].intervals[0].pairs == 2
    assert outcomes["slow"].measurements["b"].intervals[0].pairs == 3
    assert outcomes["slow"].measurements["b"].intervals[0].estimate == pytest.approx(0.06)
    assert (outcomes["new"].verdict, outcomes["new"].measurements) == ("no_baseline", {})
    assert [name for name, _ in itertools.groupby(call[1] for call in calls)] == list("abab")
    # A side makes one call, or two in a row where the order changes.
    streaks = [len(list(run)) for _, run in itertools.groupby(calls)]
    assert set(streaks) == {1, 2}


def test_sides_with_other_measurements_and_lengths_find_each_other(compare):
    outcomes, _ = compare(
        {"test": [["call", "old", 0.001], ["loop", "train", 0.005, 40], ["call", "last", 0.002]]},
        {"test": [["loop", "train", 0.006, 70], ["call", "new", 0.001], ["call", "last", 0.002]]},
    )
    assert verdicts(outcomes["test"]) == {"train": "fail", "last": "pass"}


def test_a_long_loop_runs_whole_only_once(compare):
    outcomes, calls = compare(*({"test": [["loop", "train", each, 300]]} for each in (0.01, 0.02)))
    assert verdicts(outcomes["test"]) == {"train": "fail"}
    assert 600 < len(calls) < 900


@pytest.mark.parametrize("side", ["main's side", "the working tree's side"])
@pytest.mark.parametrize(("what", "words"), [("die", "exited with status 1"), ("hang", "hung")])
def test_a_lost_side_is_named_and_the_other_tests_go_on(compare, side, what, words):
    healthy = {"bad": [["call", "a", 0.001]], "good": [["call", "b", 0.001]]}
    sides = [{**healthy, "bad": [[what, "a", 0.001]]}, healthy]
    ours = side != "main's side"
    outcomes, _ = compare(
        *(sides[::-1] if ours else sides), timeout_s=1.5 if what == "hang" else 60
    )
    bad = outcomes["bad"]
    assert bad.reason.startswith(f"{side} {words}")
    assert "in `a`" in bad.reason
    assert ("out of luck" in bad.reason) == (what == "die")
    assert (bad.died, bad.hung) == (ours and what == "die", ours and what == "hang")
    assert verdicts(outcomes["good"]) == {"b": "pass"}


@pytest.mark.parametrize("fate", ["died", "hung"])
def test_a_side_that_is_lost_after_a_good_pair_is_remembered(fate):
    entry = ComparedTest("test", "file", TestComparison(Settings()))
    entry.case.add(PairRun({}, ({}, {})))
    entry.trouble = Outcome(verdict="inconclusive", reason=f"it {fate}", **{fate: True})
    outcome = Campaign("main", None, None, print).outcome(entry)
    assert (outcome.died, outcome.hung) == (fate == "died", fate == "hung")
    assert (outcome.reason == "it hung") == outcome.hung


def test_the_budget_leaves_an_open_verdict_inconclusive(compare):
    sides = ({"test": [["call", "a", each]]} for each in (0.01, 0.02))
    outcomes, _ = compare(*sides, budget_s=0)
    found = outcomes["test"].measurements["a"].findings[0]
    assert found.verdict == "inconclusive"
    assert "1 pair of" in found.message
    assert "torchperf_against_budget (0 s) ran out" in found.message


@pytest.mark.parametrize(("tolerance", "expected"), [(0.05, 1), (0.03, 1), (0.01, 3), (0, 3)])
def test_a_finer_tolerance_gets_more_time(compare, monkeypatch, tolerance, expected):
    """Each pair takes 100 s, of a budget of 90 s at the default tolerance."""
    clock = [0]
    monkeypatch.setattr(pairs, "monotonic", lambda: clock[0])
    monkeypatch.setattr(pairs, "BUDGET_S", 90)
    monkeypatch.setattr(pairs, "_BUDGET_PAIRS", 0)
    monkeypatch.setattr(pairs, "common_spread", lambda _: clock.append(clock.pop() + 100))
    settings = Settings((Layer(tolerances={"time": Tolerance(relative=tolerance)}),))
    sides = ({"test": [["call", "a", each]]} for each in (0.01, 0.02))
    found = compare(*sides, settings=settings)[0]["test"].measurements["a"].findings[0]
    assert f"{expected} pair" in found.message
    assert found.verdict == ("fail" if expected == 3 else "inconclusive")


def test_a_fixture_that_a_closed_test_used_to_pay_for_is_no_hang(compare, monkeypatch):
    monkeypatch.setattr(one_pair, "GRACE_S", 0.1)
    monkeypatch.setattr(one_pair, "_PACE_FACTOR", 5)
    fixture = ["fixture", "shared", 0.7]
    same = {"same": [fixture, ["call", "a", 0.005]]}
    outcomes, _ = compare(
        *({**same, "slow": [fixture, ["call", "b", each]]} for each in (0.005, 0.01))
    )
    assert verdicts(outcomes["slow"]) == {"b": "fail"}
