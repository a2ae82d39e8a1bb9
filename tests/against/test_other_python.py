"""`--torchperf-python`: the ref's side runs in another environment."""

import json
import os
import site
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from repos import commit, compared, write

import pytest_torchperf
from pytest_torchperf._features.against.environments.interpreter import InterpreterError, examine
from pytest_torchperf._features.against.verdicts import comparison
from pytest_torchperf._features.against.verdicts.decision import Decision
from pytest_torchperf._features.against.verdicts.upgrade import Upgrade, versions_line
from pytest_torchperf._model.evidence import Environment
from pytest_torchperf._model.observation import Observation
from pytest_torchperf._model.settings import Settings
from pytest_torchperf._model.traces import OUTSIDE, Trace

BLURRING = """\
import time, torch

library = torch.library.Library("blurring", "DEF")
library.define("blur(Tensor x) -> Tensor")
library.impl("blur", lambda x: time.sleep({}) or x.clone(), "CPU")

def smooth(x):
    for _ in range({}):
        x = x + 1
    return x
"""
TESTS = """\
import blurring, model, torch

def test_blur(torchperf):
    torchperf.forward(lambda x: torch.ops.blurring.blur(x), torch.ones(2))

def test_smooth(torchperf):
    torchperf.forward(blurring.smooth, torch.ones(2))

def test_model(torchperf):
    torchperf.forward(model.run, torch.ones(2))
"""
UNTIMED = "@__import__('pytest').mark.torchperf(tolerance={'time': None, 'warmup': None})\n"


def package(name, version, source=""):
    module = name.replace("-", "_")
    return {
        f"{module}/__init__.py": source,
        f"{module}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}\n",
        f"{module}-{version}.dist-info/top_level.txt": module,
    }


def environment(folder, files, *, inherits=True):
    """A virtual environment that has these files, and then all that this one has."""
    venv.create(folder, symlinks=os.name != "nt")
    packages = sysconfig.get_path("purelib", vars={"base": folder, "platbase": folder})
    write(packages, files)
    if inherits:
        own = [*site.getsitepackages(), str(Path(pytest_torchperf.__file__).parents[1])]
        lines = [f"import site; site.addsitedir({each!r})" for each in own]
        write(packages, {"inherited.pth": "\n".join(lines)})
    return folder


def test_an_upgrade_is_judged_and_only_the_codes_own_counts_fail(pytester, tmp_path, monkeypatch):
    def at_once(readings, *_, **__):  # each further pair would import torch twice
        change = readings[0].change
        return Decision("fail" if change > 0.8 else "pass", change, change, change, 1)

    monkeypatch.setattr(comparison, "decide", at_once)
    old = environment(tmp_path / "old", package("blurring", "1.0", BLURRING.format(0.005, 2)))
    write(tmp_path / "new", package("blurring", "2.0", BLURRING.format(0.08, 9)))
    pytester.syspathinsert(tmp_path / "new")
    model = "def run(x):\n    return x{}"
    tests = TESTS.replace("def test_smooth", UNTIMED + "def test_smooth")
    tests = tests.replace("def test_model", UNTIMED + "def test_model")
    files = {"test_it.py": tests, "model.py": model.format(" + 1"), "requirements.txt": "1"}
    tree = commit(pytester.path, files)
    write(tree, {"model.py": model.format(" + 1 + 2 + 3"), "requirements.txt": "2"})
    options = ["--torchperf-against=HEAD", f"--torchperf-python={old}", "--torchperf-report"]
    result = pytester.runpytest(*options)
    result.assert_outcomes(failed=2, passed=1)
    result.stdout.fnmatch_lines(
        [
            "*forward: time *% slower*than HEAD*",
            "*Versions differ: blurring 1.0 -> 2.0*",
            "*`blurring::blur` takes * ms, up from *",
            "*forward: ops 3, up 200% from 1 in HEAD*",
            "*HEAD's side ran in *old*. Versions differ: blurring 1.0 -> 2.0*",
        ]
    )
    result.stdout.no_fnmatch_line("*cannot see what changed*")
    assert compared(tree)["test_smooth"][0]["versions"][0] == "blurring 1.0 -> 2.0"
    smooth = json.loads((tree / "torchperf-report/results.json").read_text("utf-8"))["tests"][1]
    [ops] = [each for each in smooth["measurements"][0]["findings"] if each["metric"] == "ops"]
    assert (ops["verdict"], ops["value"]) == ("note", 9)


def test_another_torch_makes_a_count_a_note_and_not_incomparable():
    def seen(torch, ops):
        machine = Environment(torch, "3.11", "Linux", "x86_64", "some", 2, ())
        return Observation({"ops": ops}, name="forward", kind="forward", environment=machine)

    def verdict(**control):
        upgrade = Upgrade(["torch 2.12.0 -> 2.13.0"], control)
        [found], _ = upgrade.counts(
            "forward", seen("2.12.0", 10), seen("2.13.0", 30), Settings(), "main"
        )
        return found.verdict, found.before

    now = seen("2.13.0", 30)
    assert verdict() == verdict(forward=(now, now)) == ("note", 10)
    assert verdict(forward=(seen("2.13.0", 20), now)) == ("fail", 20)


def test_operators_are_named_by_their_share_whatever_the_machines_speed_in_the_trace():
    before = Trace("", 5, {"conv": 0.02, "relu": 0.01, OUTSIDE: 0.01})
    after = Trace("", 5, {"conv": 0.008, "relu": 0.001, OUTSIDE: 0.001})
    upgrade = Upgrade([], traces={"forward": (before, after)})
    lines, changes = upgrade.causes(("forward", "time"), 0.004, 0.01)
    assert lines[1:] == ["`conv` takes 8 ms, up from 2 ms."]
    assert [each.name for each in changes] == ["conv"]
    assert upgrade.causes(("forward", "warmup"), 0.004, 0.01) == ([versions_line([])], [])


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "lacks pytest-torchperf. To mend that: .*python.* -m pip install "),
        (package("pytest-torchperf", "0.0.1"), "has pytest-torchperf 0.0.1, .*--force-reinstall"),
    ],
)
def test_an_environment_without_this_plugin_is_refused_with_the_cure(tmp_path, files, words):
    environment(tmp_path / "old", files, inherits=False)
    variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    with pytest.raises(InterpreterError, match=words):
        examine("old", tmp_path, variables)


def test_the_same_environment_has_no_differences(tmp_path):
    other = examine(sys.executable, tmp_path, os.environ)
    assert (other.interpreter.executable, other.differences) == (sys.executable, [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--torchperf-python=python"], "*needs a ref*--torchperf-against=HEAD*"),
        (
            ["--torchperf-against=HEAD", "--torchperf-python=gone/bin/python"],
            "*no such*venv *gone*",
        ),
        (["--torchperf-against=HEAD", "--torchperf-python=test_it.py"], "*is not a program*"),
        (["--torchperf-against=HEAD", "--torchperf-python=git"], "*is not a working Python 3*"),
        (["--torchperf-against=HEAD", "--torchperf-python="], "*needs an interpreter*"),
    ],
)
def test_a_bad_interpreter_is_refused_before_any_test(pytester, options, words):
    commit(pytester.path, {"test_it.py": "def test_it(): pass"})
    result = pytester.runpytest(*options)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([words])
