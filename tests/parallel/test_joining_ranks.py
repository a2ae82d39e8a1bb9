from dataclasses import replace

import pytest
import torch

from pytest_torchperf._features.torchrun.verdicts import Share, join
from pytest_torchperf._model.evidence import Environment
from pytest_torchperf._model.observation import Observation
from pytest_torchperf._model.results import Judged, finding
from pytest_torchperf._probes.growth.collectives import arrivals

MACHINE = Environment("2.13.0", "3.11", "Linux", "x86_64", "Zen", 2, ())
MS = 1_000_000


def share(*findings, late_ms=(), name="forward", **metrics):
    reached = {str(step): (step * 100 + late) * MS for step, late in enumerate(late_ms)}
    seen = Observation(metrics, name=name, kind="forward", environment=MACHINE)
    return Share([Judged(seen, findings)], {name: reached})


def messages(*shares):
    return [each.message for record in join(dict(enumerate(shares))) for each in record.findings]


def test_each_metric_is_the_worst_ranks_and_the_failing_rank_is_named():
    clean = finding("ram_growth", "pass", "flat", value=0)
    leaks = [finding("ram_growth", "fail", f"grows {n}", "`kept`", value=n) for n in (9, 5)]
    shares = [share(clean, ops=7, ram_growth=0), *(share(f, ram_growth=f.value) for f in leaks)]
    assert join(dict(enumerate(shares)))[0].seen.metrics == {"ops": 7, "ram_growth": 9}
    assert messages(*shares) == ["grows 9 on rank 1\n`kept`\nAlso on rank 2.\nNot on rank 0."]


def test_a_measurement_of_one_rank_is_kept():
    joined = join({0: share(time=1), 1: share(name="load", time=2)})
    assert [(each.seen.name, each.seen.metrics["time"]) for each in joined] == [
        ("forward", 1),
        ("load", 2),
    ]


def test_the_slowest_is_the_one_waited_for_although_its_own_time_is_lower():
    (text,) = messages(share(time=0.031, late_ms=[0] * 20), share(time=0.03, late_ms=[20] * 20))
    assert "rank 1 is the slowest: the others wait 20 ms" in text


def test_ranks_that_take_turns_at_being_late_or_were_late_once_are_not_named():
    assert not messages(share(time=0.03, late_ms=[9, 0] * 9), share(time=0.03, late_ms=[0, 9] * 9))
    assert not messages(share(time=0.03, late_ms=[0] * 3), share(time=0.03, late_ms=[90, 0, 0]))


def test_without_collectives_the_times_decide():
    assert not messages(share(time=0.0100), share(time=0.0105))
    over = finding("time", "fail", "time is over", value=0.03)
    assert messages(share(time=0.01), share(over, time=0.03)) == [
        "time is over on rank 1\nRank 1 is the slowest: 30 ms against 10 ms on rank 0."
    ]


def test_without_the_flight_recorder_there_are_no_arrivals(monkeypatch):
    monkeypatch.delattr(torch._C, "_distributed_c10d", raising=False)
    assert arrivals({"forward": (0, 2**63)}) == {"forward": {}}


def test_waiting_for_a_rank_that_started_late_is_not_warmup():
    slow = finding("warmup", "fail", "too slow", value=3.0)
    fine = finding("warmup", "pass", "fine", value=0.1)
    early = share(slow, warmup=3.0, late_ms=[0])
    assert messages(early, share(fine, warmup=0.1, late_ms=[2900])) == ["fine"]
    assert messages(early, share(slow, warmup=3.0, late_ms=[2900])) == ["too slow on rank 0"]
    assert "too slow" in messages(share(slow, warmup=3.0), share(fine, warmup=0.1))[0]
    unrecorded = share(slow, warmup=3.0, collectives=1), share(fine, warmup=0.1, collectives=1)
    assert messages(*unrecorded) == ["fine"]


@pytest.mark.parametrize(("late_ms", "verdict"), [(2900, "inconclusive"), (1000, "fail")])
def test_a_one_off_is_excused_what_it_waited_for_another_rank(late_ms, verdict):
    over = finding("time", "fail", "over", value=3.0, limit=1.0)
    shares = {0: share(over, time=3.0, late_ms=[0]), 1: share(time=0.1, late_ms=[late_ms])}
    for each in shares.values():
        each.records[0] = replace(
            each.records[0], seen=replace(each.records[0].seen, kind="construct")
        )
    assert [each.verdict for each in join(shares)[0].findings] == [verdict]


def test_the_rank_waited_for_explains_a_time_that_is_over_on_all():
    waits, works = (
        finding("time", "fail", text, value=v) for text, v in (("waits", 2), ("works", 1))
    )
    (text,) = messages(
        share(waits, time=0.031, late_ms=[0] * 9), share(works, time=0.03, late_ms=[20] * 9)
    )
    assert text.startswith("works on rank 1\nAlso on rank 0.")


def test_what_every_rank_says_alike_names_none_and_a_short_one_off_has_no_slowest():
    note = finding("ops", "note", "varies")
    shares = [share(note, time=0.002), share(note, time=0.008)]
    for each in shares:
        each.records[0] = replace(
            each.records[0], seen=replace(each.records[0].seen, kind="construct")
        )
    assert messages(*shares) == ["varies"]


def test_a_note_and_another_ranks_doubt_are_both_told():
    note, doubt = (
        finding("ops", "note", "varies", value=9),
        finding("ops", "inconclusive", "unsure"),
    )
    fine, over = finding("ops", "pass", "fine"), finding("ops", "fail", "over")
    assert messages(share(note), share(doubt), share(fine), share(note)) == [
        "unsure on rank 1\nNot on rank 2.",
        "varies on rank 0\nAlso on rank 3.\nNot on rank 2.",
    ]
    assert messages(share(note), share(doubt), share(over)) == ["over on rank 2"]
