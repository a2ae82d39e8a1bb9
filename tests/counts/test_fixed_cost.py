"""Work that a watched test is spared, told by counts."""

import gc
import json
import random

import numpy
import pytest

from pytest_torchperf._model.codec import decode, to_text
from pytest_torchperf._model.settings import Settings
from pytest_torchperf._probes.growth import levels, walks
from pytest_torchperf._probes.instruments import Instruments
from pytest_torchperf._probes.operators import tally
from pytest_torchperf._probes.operators.draws import python_generators
from pytest_torchperf._probes.operators.probe import CountProbe
from pytest_torchperf._probes.system import collector, host
from pytest_torchperf._session import results
from pytest_torchperf._session.payload import Payload


def test_pytest_does_not_rewrite_the_plugin(pytester):
    pytester.makepyfile("""
        def test_it():
            from pytest_torchperf._session import gate
            assert type(gate.__loader__).__name__ == "SourceFileLoader"
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_a_heap_that_stands_still_is_read_less_than_one_that_rises(run, monkeypatch):
    monkeypatch.setattr(levels, "_TIME_SHARE", 1e-15)  # the clock calls for no reading

    def readings(gain):
        taken = []
        monkeypatch.setattr(host, "heap", lambda: taken.append(0) or {"heap": gain * len(taken)})
        run("""
            @pytest.mark.torchperf
            def test_it():
                for _ in data(100):
                    pass
        """)
        return len(taken)

    assert readings(0) < 0.7 * readings(2**20)


TRAINS = """
@pytest.mark.torchperf
def test_it():
    model = torch.nn.Sequential(net(), torch.nn.Dropout(0.5))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    for _ in range(3):
        for x, y in DataLoader(TensorDataset(torch.ones(22, 8), torch.ones(22, 1)), 4):
            optimizer.zero_grad()
            loss = model(x).sum()
            loss.backward()
            {read}.item()
            optimizer.step()
        with torch.no_grad():
            for x, y in HELD_OUT:
                model(x)

HELD_OUT = data(1)
"""


@pytest.fixture
def samples(monkeypatch):
    """By measurement, how many steps the latest run inspected."""
    taken, finish = {}, CountProbe.finish

    def noted(probe):
        taken[probe.scope.name] = len(probe.schedule.counted + probe.schedule.later)
        return finish(probe)

    monkeypatch.setattr(CountProbe, "finish", noted)
    return taken


@pytest.mark.parametrize(
    ("read", "inspected"),
    [("loss", 2), ("torch.rand(1)", 6), ("torch.empty(1).bernoulli_()", 6), ("(loss > 0)", 6)],
)
def test_dropout_and_a_logged_loss_need_no_more_samples(run, samples, read, inspected):
    run(TRAINS.format(read=read)).result.assert_outcomes(passed=1)
    assert samples["train"] == inspected


def test_a_baseline_that_saw_a_short_batch_still_gates_a_loop_with_dropout(run, samples):
    source = TRAINS.format(read="loss")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tally, "_is_dropout", lambda *_: False)
        run(source, "--torchperf-update")
    done = run(source.replace("model(x).sum()", "(model(x) + model(x)).sum()"))
    assert samples["train"] == 6
    assert "fail" in done.verdicts("test_it", "flops")


def test_training_between_two_passes_is_no_extra_work_of_the_evaluation(run, samples):
    run(TRAINS.format(read="loss").replace("data(1)", "data(2)"))
    assert samples["eval"] == 2


@pytest.mark.parametrize(
    "source",
    [
        TRAINS.format(read="torch.save(model.state_dict(), __import__('io').BytesIO()); loss"),
        "def test_it(torchperf):\n    torchperf.using(calls=8).forward(net(), torch.ones(4, 8))",
    ],
    ids=["watched", "fixture"],
)
def test_a_tests_measurements_are_freed_without_a_collection(run, source):
    def alive():
        return sum(type(each) in (Instruments, levels.LevelSampler) for each in gc.get_objects())

    gc.collect()
    before = alive()
    with collector.paused():
        run(source, "--torchperf-update", "-p", "no:unraisableexception")
        assert alive() == before


def test_a_heap_that_stands_still_is_not_read_afresh_in_each_brief_pass(monkeypatch):
    monkeypatch.setattr(levels, "_TIME_SHARE", 1e-15)

    def steps_read(gain):
        sampler = levels.LevelSampler(Instruments(Settings()))
        sampler._readers[0].read = lambda step: {"heap": gain * step}
        for _ in range(4):
            sampler.begin_pass()
            for _ in range(7):
                sampler.step()
        return sampler.levels(ended=False).host["heap"].steps

    assert len(steps_read(0)) <= 8
    assert set(steps_read(2**20)) >= set(range(6, 29))


def test_results_that_stay_in_the_process_equal_those_that_travel(run, monkeypatch):
    made, as_read = [], Payload.as_read
    monkeypatch.setattr(Payload, "as_read", lambda sent: made.append(sent) or as_read(sent))
    monkeypatch.setattr(results, "decode", None)
    source = TRAINS.format(read="loss")
    changed = source.replace("model(x).sum()", "(model(x) + model(x)).sum()")
    for text, options, failed in ((source, ["--torchperf-update"], 0), (changed, [], 1)):
        run(text, *options).result.assert_outcomes(failed=failed, passed=1 - failed)
        sent = made.pop()
        assert sent.measurements
        assert as_read(sent) == decode(Payload, json.loads(to_text(sent)))
        assert not results._KEPT


@pytest.mark.parametrize("draw", [random.random, lambda: random.gauss(0, 1), numpy.random.rand])
def test_the_generators_are_asked_for_their_state_only_after_a_draw(draw):
    for _ in range(700):  # past a refill of their words
        before = python_generators()
        assert python_generators() is before
        draw()
        assert python_generators() != before
    words, position = numpy.random.get_state()[1:3]
    assert python_generators() == (random.getstate(), (words[0], position))


def test_inspected_steps_in_a_row_share_their_patches_and_leave_none(run):
    run("""
        @pytest.mark.torchperf
        def test_it():
            seen = [vars(torch.Tensor).get("tolist") for _ in data(6)]
            assert seen[1] is seen[2] is not None
            assert seen[3:] == [None] * 3
    """).result.assert_outcomes(passed=1)


@pytest.mark.parametrize("kept", ["torch.rand(16, 64).tolist()", "*torch.rand(1024).tolist()"])
def test_python_objects_that_fill_free_pages_are_a_leak(run, monkeypatch, kept):
    monkeypatch.setattr(host, "resident", dict)
    done = run(f"""
        @pytest.mark.torchperf
        def test_it():
            kept, rows = [], data(40)
            for _ in range(2):
                for _ in rows:
                    kept += [{kept}]
    """)
    assert done.verdicts("test_it", "ram_growth") == {"fail"}


@pytest.mark.parametrize(
    ("heap", "resident", "containers", "counts"),
    [(0, 0, 0, 2), (1000, 4096, 0, 2), (2800, 0, 0, 10), (0, 2**14, 0, 10), (0, 0, 6, 10)],
)
def test_blocks_are_counted_only_when_a_leak_of_them_would_have_room(
    monkeypatch, heap, resident, containers, counts
):
    taken, objects = [], walks.Objects(waits=True)
    monkeypatch.setattr(host, "objects", lambda: taken.append(0) or {"objects": 0})
    for step in range(0, 100, 10):
        monkeypatch.setattr(walks, "_containers", lambda made=step * containers: made)
        objects.read(step, step * heap, step * resident)
    assert len(taken) == counts
