"""`--torchperf-profile`: traces of each measurement, made where they can disturb nothing."""

import json
import os
from dataclasses import replace
from pathlib import PurePosixPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from repos import commit, write

from pytest_torchperf._measure.recorder import Recorder
from pytest_torchperf._model.pacing import Pacer
from pytest_torchperf._model.traces import OUTSIDE, Trace, operator_times, trace_path

TESTS = """
import os

def test_call(torchperf):
    model = torchperf.construct(net)
    def predict(x):
        assert not (os.getpid() == {pid} and torch._C._autograd._profiler_enabled())
        return model(x)
    with torch.no_grad():
        torchperf.forward(predict, torch.ones(4, 8))

@pytest.mark.torchperf
def test_watched():
    model = net()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for x, y in data(30):
        step(model, optimizer, x, y)
    assert os.getpid() == {pid}, "the tracing run should have been cut short"

def test_dies_when_run_again(torchperf):
    if os.getpid() != {pid}:
        os._exit(3)
    torchperf.construct(net)

def test_nested(torchperf):
    with torchperf.phase("outer"):
        torchperf.using(calls=1).forward(torch.sin, torch.ones(2))

def test_sizes(request):
    request.getfixturevalue("torchperf").sweep(torch.cos, torch.ones, [2, 7])

def test_tokens(torchperf):
    torchperf.generate(lambda: (torch.ones(2).exp() for _ in range(30)))

def test_variants(torchperf):
    torchperf.using(name='"é"').compare(torch.sin, torch.cos, torch.ones(2))

def test_broken(torchperf):
    torchperf.construct(net)
    assert False
"""


def names_in(folder, trace, category):
    events = json.loads((folder / "torchperf-report" / trace["path"]).read_text())["traceEvents"]
    return [each["name"] for each in events if each.get("cat") == category]


def test_each_measurement_is_traced_in_another_process(run, pytester):
    stale = {"torchperf-report/traces/old.torchperf.json": "", "torchperf-report/traces/mine": ""}
    write(pytester.path, stale)
    ran = run(TESTS.format(pid=os.getpid()), "--torchperf-profile")
    ran.result.assert_outcomes(passed=7, failed=1)
    assert [(pytester.path / name).exists() for name in stale] == [False, True]

    def traces(test, name):
        return ran.measurement(test, name).get("details", {}).get("traces", [])

    [call] = traces("test_call", "forward")
    assert call["calls"] == 5
    assert names_in(pytester.path, call, "cpu_op").count("aten::addmm") == 10
    assert {"forward 4", "forward 8", "0", "2"} <= set(
        names_in(pytester.path, call, "user_annotation")
    )
    assert {"aten::addmm", OUTSIDE} <= call["operators"].keys()
    assert "aten::uniform_" in traces("test_call", "construct")[0]["operators"]
    [train] = traces("test_watched", "train")
    steps = [name for name in names_in(pytester.path, train, "user_annotation") if "train" in name]
    assert (train["calls"], steps[-1]) == (5, "train 7")
    assert names_in(pytester.path, train, "cpu_op").count("aten::mse_loss") == len(steps)
    assert not traces("test_watched", "test")
    assert traces("test_nested", "outer")[0]["path"] == traces("test_nested", "forward")[0]["path"]
    [largest] = traces("test_sizes", "sweep")
    assert "sweep[7] 4" in names_in(pytester.path, largest, "user_annotation")
    for name, calls in (("prefill", 5), ("decode", 29)):
        [part] = traces("test_tokens", name)
        assert (part["calls"], "aten::exp" in part["operators"]) == (calls, True)
    for name, own in zip(ran.names("test_variants"), ("aten::sin", "aten::cos"), strict=False):
        assert traces("test_variants", name)[0]["operators"].keys() == {own, OUTSIDE}
    assert not traces("test_dies_when_run_again", "construct") + traces("test_broken", "construct")
    problems = [line for line in ran.result.outlines if "was not traced" in line]
    assert problems == [
        "torchperf: test_user.py::test_dies_when_run_again was not traced: "
        "its process exited with status 3"
    ]


def test_ranges_that_outlive_a_trace_do_not_crash_its_process(run):
    source = """
        @pytest.mark.torchperf
        @pytest.mark.parametrize("number", range(8))
        def test_it(number):
            model = net()
            optimizer = torch.optim.SGD(model.parameters(), 0.01)
            with torch.profiler.record_function("epoch"):
                for x, y in data(12):
                    step(model, optimizer, x, y)
    """
    ran = run(source, "--torchperf-profile")
    assert [line for line in ran.result.outlines if "not traced" in line] == []
    assert all(ran.measurement(test, "train")["details"]["traces"] for test in ran.tests)


def test_each_side_gets_a_trace_of_its_own_code(pytester):
    test = "import torch, lib\ndef test_{}(torchperf): torchperf.forward(lib.work, torch.ones(2))"
    files = {"test_old.py": test.format("old"), "lib.py": "def work(x): return x.sin()"}
    tree = commit(pytester.path, files)
    write(tree, {"test_new.py": test.format("new"), "lib.py": "def work(x): return x.cos()"})
    options = "--torchperf-against=main", "-o", "torchperf_against_budget=0s"
    pytester.runpytest("--torchperf-profile", *options).assert_outcomes(passed=2)
    tests = json.loads((tree / "torchperf-report/results.json").read_text())["tests"]
    assert len(tests) == 2
    for each in tests:
        theirs, ours = each["measurements"][0]["details"]["traces"]
        assert (theirs["ref"], ours.get("ref")) == ("main", None)
        assert set(names_in(tree, theirs, "cpu_op")) == {"aten::sin"}
        assert set(names_in(tree, ours, "cpu_op")) == {"aten::cos"}


def test_it_is_refused_under_torchrun(pytester, monkeypatch):
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "1"}.items():
        monkeypatch.setenv(name, value)
    result = pytester.runpytest("--torchperf-profile")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*--torchperf-profile cannot run under torchrun*"])


def test_an_operator_has_only_its_own_time_and_only_inside_the_calls():
    def span(name, ts, dur, cat="cpu_op"):
        return {"ph": "X", "cat": cat, "name": name, "ts": ts, "dur": dur, "tid": 1}

    calls = [span(name, ts, 100, "user_annotation") for name, ts in (("f 1", 0), ("f 2", 200))]
    inner = [span("mm", 20, 50), span("linear", 10, 70), span("mm", 200, 30), span("set", 150, 9)]
    times = operator_times([*calls, *inner, {"ph": "M"}], ["f 1", "f 2"], 2)
    assert times == pytest.approx({OUTSIDE: 50e-6, "mm": 40e-6, "linear": 10e-6})


@settings(derandomize=True, max_examples=60, database=None, deadline=None)
@given(st.text(max_size=300), st.text())
def test_any_id_gives_a_plain_path_of_its_own(test, name):
    path = trace_path(test, name, of_ref=True)
    assert Trace(path).is_in_report
    assert len(PurePosixPath(path).name) < 120
    assert path not in (
        trace_path(test, name, of_ref=False),
        trace_path(f"{test}/", name, of_ref=True),
    )


def test_a_cap_on_calls_leaves_room_for_the_cause_of_a_slowdown(run, monkeypatch):
    def as_against_a_ref(_, plan):
        return replace(plan, brief=True, profiled=True)

    supplied = []
    monkeypatch.setattr(Pacer, "adjust", as_against_a_ref)
    monkeypatch.setattr(Pacer, "turn", lambda *_: True)
    monkeypatch.setattr(Recorder, "supply", lambda _, found: supplied.append(found))
    run("""
        def test_it(torchperf):
            model, calls = net(), []
            model.register_forward_hook(lambda *_: calls.append(0))
            torchperf.using(calls=40).forward(model, torch.ones(8))
            assert len(calls) <= 40
    """).result.assert_outcomes(passed=1)
    assert any(found.module_times for found in supplied)
