"""The readings that a loop gets must be enough for the rules, whatever its shape."""

from dataclasses import replace

import pytest

from pytest_torchperf._checks.growth.rules import handle_growth, ram_growth
from pytest_torchperf._model.settings import Settings
from pytest_torchperf._probes.growth import handles, levels
from pytest_torchperf._probes.instruments import Instruments
from pytest_torchperf._probes.system import host

MB = 2**20


@pytest.fixture
def verdict(monkeypatch):
    """Of a loop in which one level follows `course(step)`, and the others stand still."""
    monkeypatch.setattr(levels, "_TIME_SHARE", 1e-15)  # the clock calls for no reading
    monkeypatch.setattr(host, "heap_sees_tensors", lambda: True)
    for module, name in ((host, "objects"), (host, "resident"), (handles, "processes")):
        monkeypatch.setattr(module, name, lambda name=name: {name: 0})

    def verdict(level, steps, passes, course):
        for module, name in ((host, "heap"), (handles, "descriptors")):
            share = name == level
            monkeypatch.setattr(module, name, lambda n=name, s=share: {n: s * course(seen.steps)})
        seen = levels.LevelSampler(Instruments(Settings()))
        for _ in range(passes):
            seen.begin_pass()
            for _ in range(steps):
                seen.step()
        found = replace(seen.levels(ended=False), final=host.heap())
        return (ram_growth if level == "heap" else handle_growth)(found, None).verdict

    return verdict


@pytest.mark.parametrize(("level", "gain"), [("heap", MB), ("descriptors", 1)])
def test_a_steady_leak_fails_at_every_length(verdict, level, gain):
    shapes = [(steps, 1) for steps in range(20, 80)] + [(10, 2), (7, 3), (5, 4), (4, 5), (1, 20)]
    missed = [each for each in shapes if verdict(level, *each, lambda at: at * gain) != "fail"]
    assert not missed


@pytest.mark.parametrize(("steps", "passes", "every"), [(20, 1, 3), (50, 1, 10), (5, 10, 10)])
def test_a_leak_that_comes_every_few_steps_fails(verdict, steps, passes, every):
    assert verdict("heap", steps, passes, lambda at: at // every * every * MB) == "fail"


@pytest.mark.parametrize(("steps", "passes", "every"), [(6, 6, 7), (10, 6, 16), (2, 10, 12)])
def test_a_buffer_that_is_flushed_passes(verdict, steps, passes, every):
    assert verdict("heap", steps, passes, lambda at: at % every * MB) == "pass"
