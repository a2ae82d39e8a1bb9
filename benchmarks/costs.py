"""What the plugin costs, as three ratios from one run. Exits 1 if one misses its target."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

# The two kinds of test alternate, so a drifting machine slows both.
VERDICT = """\
import pytest
from paired_models import NAMES, workload

@pytest.mark.parametrize("tool", ["torchperf", "benchmark"])
@pytest.mark.parametrize("name", NAMES)
def test_verdict(request, name, tool):
    fixture = request.getfixturevalue(tool)
    (fixture.forward if tool == "torchperf" else fixture)(*workload(name))
"""
AGREEMENT = """\
import json, os, pytest, torch
from torch.utils.benchmark import Timer
from paired_models import NAMES, workload

@pytest.mark.parametrize("name", NAMES)
def test_agreement(torchperf, name):
    infer, x = workload(name)
    timer = Timer("infer(x)", globals={"infer": infer, "x": x}, num_threads=torch.get_num_threads())
    theirs = [timer.blocked_autorange(min_run_time=0.15).median]
    for repeat in range(int(os.environ["REPEATS"])):
        torchperf.using(name=f"repeat{repeat}").forward(infer, x)
        theirs.append(timer.blocked_autorange(min_run_time=0.15).median)
        ratio = torchperf.results[f"repeat{repeat}"].metrics["time"] / (sum(theirs[-2:]) / 2)
        with open("ratios.jsonl", "a") as file:
            print(json.dumps([name, ratio]), file=file)
"""
IMPORTS = """\
import time
start = time.perf_counter()
import pytest
middle = time.perf_counter()
import pytest_torchperf.plugin
imported = time.perf_counter()
for part in pytest_torchperf.plugin._PARTS:
    __import__("pytest_torchperf" + part)
print(*((end - middle) / (middle - start) for end in (imported, time.perf_counter())))
"""


def run_tests(folder, source, options):
    (folder / "test_costs.py").write_text(source)
    variables = {"OMP_NUM_THREADS": str(options.threads), "REPEATS": str(options.repeats)}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--junitxml=junit.xml"],
        cwd=folder,
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)


def verdict_ratio(folder, options):
    """All of each test's duration counts, what the first one pays for imports included."""
    run_tests(folder, VERDICT, options)
    seconds = {"torchperf]": 0.0, "benchmark]": 0.0}
    for case in ElementTree.parse(folder / "junit.xml").iter("testcase"):
        seconds[case.get("name").rpartition("-")[2]] += float(case.get("time"))
    return seconds["torchperf]"] / seconds["benchmark]"]


def agreement_ratios(folder, options):
    """By model, the median of `time` over the torch.utils.benchmark readings on either side."""
    run_tests(folder, AGREEMENT, options)
    ratios = {}
    for line in (folder / "ratios.jsonl").read_text().splitlines():
        name, ratio = json.loads(line)
        ratios.setdefault(name, []).append(ratio)
    return sorted(map(statistics.median, ratios.values()))


def import_ratios():
    """From bytecode, as after an install. The first run compiles both, and is left out."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-X", f"pycache_prefix={cache}", "-c", IMPORTS]
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
        runs = [subprocess.check_output(command, env=environment).split() for _ in range(12)]
    return [statistics.median(map(float, column)) for column in zip(*runs[1:], strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=5, help="readings of each model's time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(Path(__file__).with_name("paired_models.py"), folder)
        (folder / "pytest.ini").write_text("[pytest]\n")
        verdict, ratios = verdict_ratio(folder, options), agreement_ratios(folder, options)
    imported, wired = import_ratios()
    rows = [
        ("time to a verdict / pytest-benchmark's", verdict, 0, 0.6),
        ("time / torch.utils.benchmark's", statistics.median(ratios), 0.97, 1.03),
        ("importing the plugin / importing pytest", imported, 0, 0.05),
    ]
    for label, ratio, low, high in rows:
        target = f"{low} to {high}" if low else f"at most {high}"
        print(f"{label:42}{ratio:7.3f}   {target}{'' if low <= ratio <= high else '   MISSED'}")
    print(f"By model, the second ratio runs from {ratios[0]:.3f} to {ratios[-1]:.3f}.")
    print(f"With what every run loads as it is configured, the third is {wired:.3f}.")
    return int(any(not low <= ratio <= high for _, ratio, low, high in rows))


if __name__ == "__main__":
    sys.exit(main())
