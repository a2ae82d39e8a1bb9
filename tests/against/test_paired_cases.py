"""Which questions a test's pairs raise, and how their verdicts read."""

import pytest

from pytest_torchperf._features.against.verdicts.comparison import PairRun, TestComparison
from pytest_torchperf._features.against.verdicts.findings import conclude
from pytest_torchperf._model.evidence import Environment, Work
from pytest_torchperf._model.observation import Observation
from pytest_torchperf._model.settings import Settings, read_layer

MACHINE = Environment("2.13.0", "3.11", "Linux", "x86_64", "some", 2, ())


def case_of(runs, **marker):
    case = TestComparison(Settings((read_layer(marker, "on the test"),)))
    for run in runs:
        if case.open:
            case.add(run)
            case.look(0.001, 0.001)
    return case


def findings(case, unseen=()):
    judged = conclude(case, "main", "the time ran out", unseen)
    return {(name, each.metric): each for name in judged for each in judged[name].findings}


def one_off(before, after, metric="time"):
    sides = (
        Observation({metric: value}, name="load", kind="load", environment=MACHINE)
        for value in (before, after)
    )
    return PairRun({}, tuple({"load": side} for side in sides))


def steady(*ratios, modules=({}, {})):
    sides = (
        Observation(
            {"time": 0.01}, name="forward", kind="forward", environment=MACHINE, module_times=each
        )
        for each in modules
    )
    rounds = [([0.01] * 3, [0.01 * ratio] * 3) for ratio in ratios]
    return PairRun({"forward": rounds}, tuple({"forward": side} for side in sides))


def test_a_steady_slowdown_reads_as_a_percentage_with_its_modules():
    modules = ({"stem": 0.005, "head": 0.005}, {"stem": 0.005, "head": 0.0056})
    runs = [steady(*[ratio] * 9, modules=modules) for ratio in (1.06, 1.061, 1.062, 1.061)]
    case = case_of(runs)
    found = findings(case)["forward", "time"]
    assert found.verdict == "fail"
    assert found.message.startswith("time 6.1% slower (5.")
    assert "`head` takes 5.6 ms" in found.message
    assert "stem" not in found.message
    judged = conclude(case, "main", "", ())["forward"]
    assert judged.intervals[0].estimate == pytest.approx(0.061, abs=1e-3)
    assert [change.name for change in judged.changes] == ["head"]


def test_an_open_verdict_gives_its_interval_and_why_it_stopped():
    found = findings(case_of([steady(*[ratio] * 9) for ratio in (1.0, 1.2, 0.95, 1.1)]))
    assert found["forward", "time"].verdict == "inconclusive"
    assert " to " in found["forward", "time"].message
    assert "the time ran out" in found["forward", "time"].message


@pytest.mark.parametrize(
    ("before", "after", "marker", "verdict"),
    [
        (1.0, 1.1, {}, "pass"),
        (1.0, 1.5, {}, "fail"),
        (0.001, 0.005, {}, "pass"),
        (1.0, 1.1, {"tolerance": {"time": "5%"}}, "fail"),
        (1.0, 1.5, {"tolerance": {"time": "600ms"}}, "pass"),
        (1.0, 1.5, {"tolerance": {"time": "400ms"}}, "fail"),
        (1.0, 0.5, {}, "pass"),
    ],
)
def test_one_offs_have_a_wider_tolerance_with_a_floor(before, after, marker, verdict):
    runs = [one_off(before, after * (1 + wobble / 1000)) for wobble in (0, 1, -1, 0, 1, -1)]
    assert findings(case_of(runs, **marker))["load", "time"].verdict == verdict


def test_caches_that_the_first_pair_filled_do_not_hold_a_verdict_open():
    runs = [one_off(1.0, after, "compile_time") for after in (20, 1.02, 0.98, *[1.0] * 20)]
    case = case_of(runs)
    assert findings(case)["load", "compile_time"].verdict == "pass"
    assert len(case.runs) == 3


def test_a_warmup_that_was_nothing_is_given_in_seconds():
    runs = [one_off(0.0, 0.5 + wobble / 1000, "warmup") for wobble in range(6)]
    found = findings(case_of(runs))["load", "warmup"]
    assert found.verdict == "fail"
    assert found.message.startswith("warmup 502 ms slower")


@pytest.mark.parametrize("marker", [{"max_time": None}, {"tolerance": {"time": None}}])
def test_a_clock_that_is_off_is_not_compared(marker):
    case = case_of([steady(2, 2, 2)] * 5, **marker)
    assert len(case.runs) == 1
    assert findings(case) == {}


def test_startup_is_compared_only_in_a_process_of_its_own():
    runs = [one_off(0.1, 2 + wobble / 1000, "startup") for wobble in range(6)]
    assert findings(case_of(runs)) == {}
    assert findings(case_of(runs, isolate=True))["load", "startup"].verdict == "fail"


def test_a_test_whose_inputs_changed_is_not_called_slower():
    sides = (
        Observation({}, Work(inputs=(each,)), name="forward", kind="forward", environment=MACHINE)
        for each in ("[8]", "[16]")
    )
    run = PairRun(steady(2, 2, 2).rounds, tuple({"forward": side} for side in sides))
    found = findings(case_of([run] * 5))["forward", "time"]
    assert found.verdict == "not_comparable"
    assert "[16]" in found.message


def test_a_test_that_was_cut_short_gives_only_its_warmup():
    sides = (
        Observation({"warmup": 1.0}, name="batches", kind="batches", environment=MACHINE)
        for _ in range(2)
    )
    once = Observation({"time": 1.0}, name="test", kind="test", environment=MACHINE)
    snapshots = tuple({"forward": side, "test": once} for side in sides)
    case = case_of([PairRun(steady(1, 1, 1).rounds, snapshots, complete=False)])
    assert set(case.questions) == {("forward", "time"), ("forward", "warmup")}


def test_a_loop_that_slows_late_is_never_cut_short():
    assert case_of([steady(*[1.06] * 30)]).enough_after() == {"forward"}
    assert case_of([steady(*[1.0] * 10, *[1.2] * 20)]).enough_after() is None
    assert case_of([one_off(1, 2)]).enough_after() is None


@pytest.mark.parametrize("watched", [True, False])
def test_switching_forward_off_covers_forward2_of_a_watched_test(watched):
    def side(ops):
        whole = (
            {"test": Observation({}, name="test", kind="test", environment=MACHINE)}
            if watched
            else {}
        )
        return {
            "forward2": Observation(
                {"time": 0.01, "ops": ops}, name="forward", kind="forward", environment=MACHINE
            ),
            **whole,
        }

    run = PairRun({"forward2": [([0.01], [0.02])] * 9}, (side(10), side(20)))
    case = case_of([run] * 4, max_time={"forward": None}, max_ops={"forward": None})
    failed = {key for key, found in findings(case).items() if found.verdict == "fail"}
    assert failed == (set() if watched else {("forward2", "time"), ("forward2", "ops")})


@pytest.mark.parametrize("watched", [True, False])
def test_a_limit_on_a_count_of_load_has_load2_of_a_watched_test_inspected(watched):
    layer = read_layer({"max_ops": {"load": 5}}, "on the test")
    assert Settings((layer,), watched).limits_any("ops", kind="load2") == watched
