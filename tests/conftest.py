"""Runs a user's test file under the plugin, and reads back what it reported."""

import builtins
import gc
import json
import sys
import textwrap
import threading
from dataclasses import dataclass

# pytester drops modules first imported during an in-process run, and these cannot load twice.
import numpy  # noqa: F401
import psutil  # noqa: F401
import pytest
import torch
import torch._dynamo.repro.after_dynamo
import torch.utils.flop_counter  # noqa: F401
from _pytest.pytester import SysModulesSnapshot

import pytest_torchperf._measure.fake.dry_run
import pytest_torchperf._session.fixture
import pytest_torchperf._session.run  # noqa: F401
from pytest_torchperf._probes.clock import Clock
from pytest_torchperf._probes.system import machine_load, speed
from pytest_torchperf._probes.timing import stacks

PRELUDE = """\
import time
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

def net(width=32, outputs=1):
    return nn.Sequential(nn.Linear(8, width), nn.ReLU(), nn.Linear(width, outputs))

def data(batches=40, **options):
    rows = TensorDataset(torch.randn(batches * 4, 8), torch.randn(batches * 4, 1))
    return DataLoader(rows, batch_size=4, **options)

def step(model, optimizer, x, y):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()
    return loss

"""


@pytest.fixture(autouse=True, scope="session")
def torch_stays_loaded():
    """Modules of torch register operators, so one that pytester drops cannot be loaded again."""
    restore = SysModulesSnapshot.restore

    def keeping_torch(snapshot):
        kept = {name: each for name, each in sys.modules.items() if name.startswith("torch.")}
        restore(snapshot)
        sys.modules.update(kept)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SysModulesSnapshot, "restore", keeping_torch)
        yield


@pytest.fixture(autouse=True)
def on_their_own(monkeypatch):
    """Otherwise inner runs would annotate this project's CI, or take themselves for workers."""
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "PYTEST_XDIST_WORKER"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def small_heap(request):
    """pytest after each inner run, and each dry run, would go through all of torch's objects."""
    if "pytester" in request.fixturenames:
        gc.collect()
        gc.freeze()


@pytest.fixture(autouse=True)
def no_stale_bytecode(monkeypatch):
    """A file that is written again within a second, at the same size, would run as it was."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


@pytest.fixture(autouse=True)
def no_error_inside_the_plugin(request, monkeypatch):
    """Every inner run is checked for one, unless the test is marked `plugin_errs`."""
    errors, construct = [], pytest.RunResult.__init__

    def checked(self, ret, outlines, *rest):
        construct(self, ret, outlines, *rest)
        for number, line in enumerate(outlines):
            if "torchperf failed while" in line:
                errors.extend(outlines[number : number + 3])

    monkeypatch.setattr(pytest.RunResult, "__init__", checked)
    yield
    expected = request.node.get_closest_marker("plugin_errs") is not None
    assert expected or not errors, "\n".join(errors)


class FakeClock:
    """An idle machine on which time passes, and stacks are sampled, only in `spend`."""

    def __init__(self):
        self.wall_s = self.processor_s = self.stalled_s = 0.0
        self.samplers, self.frames = set(), {}

    def spend(self, seconds, *, stalled=False):
        """The caller computes for so long, or is kept off a processor."""
        self.wall_s += seconds
        if stalled:
            self.stalled_s += seconds
        else:
            self.processor_s += seconds
        self.frames[threading.get_ident()] = sys._getframe(1)
        for sampler in self.samplers:
            if seconds and (sampler._is_close or not sampler.resting):
                sampler._sample(self.wall_s, seconds)
        self.frames.clear()

    def usage(self, earlier=None):
        return machine_load.Usage(self.wall_s, self.processor_s, self.stalled_s, page_faults=0)


@pytest.fixture
def spend(monkeypatch):
    """Puts the plugin on a fake clock. To an in-process inner test, `spend` is a builtin.

    A call that spends nothing is repeated thousands of times, so cap such calls.
    """
    fake = FakeClock()
    monkeypatch.setattr(Clock, "now", staticmethod(lambda: fake.wall_s))
    monkeypatch.setattr(Clock, "processor", staticmethod(lambda: fake.processor_s))
    monkeypatch.setattr(machine_load, "usage", fake.usage)
    monkeypatch.setattr(speed.Yardsticks, "read", lambda self: None)
    monkeypatch.setattr(stacks.Sampler, "resume", lambda self: fake.samplers.add(self))
    monkeypatch.setattr(stacks.Sampler, "stop", lambda self: fake.samplers.discard(self))
    monkeypatch.setattr(stacks, "other_threads", lambda: fake.frames)
    monkeypatch.setattr(builtins, "spend", fake.spend, raising=False)
    return fake.spend


@dataclass
class Run:
    result: pytest.RunResult
    tests: dict

    def outcome(self, test):
        return self.tests[test]["outcome"]

    def names(self, test):
        return [each["name"] for each in self.tests[test]["measurements"]]

    def measurement(self, test, name):
        return next(each for each in self.tests[test]["measurements"] if each["name"] == name)

    def metrics(self, test, name):
        return self.measurement(test, name)["metrics"]

    def findings(self, test, metric):
        return [
            found
            for each in self.tests[test]["measurements"]
            for found in each["findings"]
            if found["metric"] == metric
        ]

    def verdicts(self, test, metric):
        return {found["verdict"] for found in self.findings(test, metric)}

    def message(self, test, metric):
        return "\n".join(found["message"] for found in self.findings(test, metric))


@pytest.fixture
def run(pytester):
    """`run(source, *args)`: the source follows PRELUDE, and tests are looked up by bare name."""

    def run(source, *args, subprocess=False):
        pytester.makepyfile(test_user=PRELUDE + textwrap.dedent(source))
        report = pytester.path / "torchperf-report" / "results.json"
        report.unlink(missing_ok=True)
        runner = pytester.runpytest_subprocess if subprocess else pytester.runpytest
        result = runner("--torchperf-report", *args)
        tests = json.loads(report.read_text("utf-8"))["tests"] if report.exists() else []
        return Run(result, {test["id"].rpartition("::")[2]: test for test in tests})

    return run
