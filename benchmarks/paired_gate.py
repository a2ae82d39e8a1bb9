"""Catches, false alarms and seconds of three timing gates on the same work.

Each round slows half of ten models, chosen at random, and asks each gate which ones are slower.
The gates that compare with a saved time record it at the start of the same round, which is their
best case. Needs `pip install pytest-torch`. Exits 1 if `--torchperf-against` catches under 90%
or raises over 1% false alarms.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

from paired_models import NAMES

TEST = """\
import json, pathlib, pytest
from paired_models import NAMES, workload

SLOWDOWNS = json.loads(pathlib.Path(__file__).with_name("slowdowns.json").read_text())

@pytest.mark.parametrize("name", NAMES)
def test_speed({fixture}, name):
    {call}(*workload(name, SLOWDOWNS.get(name, 0.0)))
"""
NEIGHBOUR = """\
import os, random, time
parent, memory = os.getppid(), bytearray(2**26)
while os.getppid() == parent:
    until = time.monotonic() + random.uniform(0.3, 2.5)
    while time.monotonic() < until:
        bytes(memory)
    time.sleep(random.uniform(0.3, 2.5))
"""


class Project:
    """A repository whose working tree can be slowed."""

    def __init__(self, root, threads, tolerance):
        self.root, self.threads, self.tolerance = root, threads, tolerance
        shutil.copy(Path(__file__).with_name("paired_models.py"), root)
        calls = {"torchperf": ".forward", "benchmark": "", "perf_baseline": ""}
        for fixture, method in calls.items():
            text = TEST.format(fixture=fixture, call=fixture + method)
            (root / f"test_{fixture}.py").write_text(text)
        (root / "pytest.ini").write_text(f"[pytest]\ntorchperf_tolerance = time={tolerance}%\n")
        (root / "README.md").write_text("Ten small models.\n")
        (root / ".gitignore").write_text("junit.xml\ntimes.json\n")
        self.slow({})
        git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
        for command in ("init -q", "add .", "commit -qm base"):
            subprocess.run([*git, *command.split()], cwd=root, check=True)

    def slow(self, slowdowns):
        (self.root / "slowdowns.json").write_text(json.dumps(slowdowns))

    def failures(self, fixture, *options):
        """Runs one gate's tests, and returns the workloads that failed."""
        command = [sys.executable, "-m", "pytest", f"test_{fixture}.py", "--junitxml=junit.xml"]
        if fixture != "perf_baseline":  # it would set the threads and import torch for the others
            command += ["-p", "no:pytest_torch"]
        environment = {**os.environ, "OMP_NUM_THREADS": str(self.threads)}
        done = subprocess.run(
            [*command, *options], cwd=self.root, env=environment, capture_output=True, text=True
        )
        if done.returncode not in (0, 1):
            sys.exit(done.stdout + done.stderr)
        cases = list(ElementTree.parse(self.root / "junit.xml").iter("testcase"))
        if any(case.findall("error") + case.findall("skipped") for case in cases):
            sys.exit(done.stdout + done.stderr)
        failed = (case.get("name") for case in cases if case.findall("failure"))
        return {name.partition("[")[2].partition("]")[0] for name in failed}


def torchperf(project, slowdowns):
    project.slow(slowdowns)
    return project.failures("torchperf", "--torchperf-against=HEAD")


def pytest_benchmark(project, slowdowns):
    """The rule of --benchmark-compare-fail=median:3%, which itself fails the run and no test."""
    medians = []
    for version in ({}, slowdowns):
        project.slow(version)
        project.failures("benchmark", "--benchmark-json=times.json")
        entries = json.loads((project.root / "times.json").read_text())["benchmarks"]
        medians.append({entry["param"]: entry["stats"]["median"] for entry in entries})
    before, after = medians
    return {name for name in NAMES if after[name] > before[name] * (1 + project.tolerance / 100)}


def pytest_torch(project, slowdowns):
    """At its default tolerance."""
    project.slow({})
    project.failures("perf_baseline", "--torch-update-perf")
    project.slow(slowdowns)
    return project.failures("perf_baseline", "--torch-perf-strict")


GATES = {"torchperf": torchperf, "pytest-benchmark": pytest_benchmark, "pytest-torch": pytest_torch}


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--slowdown", type=float, default=6, help="percent (default 6)")
    parser.add_argument("--tolerance", type=float, default=3, help="percent (default 3)")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--busy", type=int, default=0, metavar="N", help="bursty neighbours")
    parser.add_argument("--gates", nargs="+", choices=GATES, default=list(GATES))
    parser.add_argument("--seed", type=int, help="fixes which models are slowed")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if "pytest-torch" in options.gates and find_spec("pytest_torch") is None:
        parser.error("pytest-torch is not installed: install it, or leave it out with --gates")
    return options


def main():
    options = parse()
    chance, tallies = random.Random(options.seed), {gate: Counter() for gate in options.gates}
    neighbours = [subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) for _ in range(options.busy)]
    try:
        with tempfile.TemporaryDirectory() as folder:
            project = Project(Path(folder), options.threads, options.tolerance)
            for _ in range(options.rounds):
                slowed = set(chance.sample(NAMES, len(NAMES) // 2))
                for gate in chance.sample(options.gates, len(options.gates)):
                    started = time.monotonic()
                    failed = GATES[gate](project, dict.fromkeys(slowed, options.slowdown / 100))
                    tallies[gate]["seconds"] += time.monotonic() - started
                    tallies[gate].update(caught=len(failed & slowed), false=len(failed - slowed))
    finally:
        for neighbour in neighbours:
            neighbour.kill()
            neighbour.wait()
    each = options.rounds * len(NAMES) // 2
    print(f"{'gate':18}{'caught':>12}{'false alarms':>15}{'s a round':>12}")
    for gate, tally in tallies.items():
        caught, false = f"{tally['caught']} of {each}", f"{tally['false']} of {each}"
        print(f"{gate:18}{caught:>12}{false:>15}{tally['seconds'] / options.rounds:>12.0f}")
    ours = tallies.get("torchperf")
    return int(ours is not None and (ours["caught"] < 0.9 * each or ours["false"] > 0.01 * each))


if __name__ == "__main__":
    sys.exit(main())
