"""False alarms and catches of `min_speedup="0.97x"`, idle and beside busy processes.

Each comparison is of a 5 ms model with a fresh copy of it, as it is or made 8% slower. Exits 1 if
a target is missed.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from baseline_gate import busy_processes

SUITE = """\
import copy, os, time, pytest, torch
from paired_models import build

def processor_s(model, x):
    started = time.thread_time()
    model(x)
    return time.thread_time() - started

@pytest.fixture(scope="module")
def work():
    model, _ = build("ranker-1")
    x = torch.arange(64)
    with torch.no_grad():
        for _ in range(3):
            usual_s = sorted(processor_s(model, x) for _ in range(9))[4]
            x = torch.arange(max(1, round(len(x) * 0.005 / usual_s))) % 5000
        yield model, x

def slowed(model, share):
    def infer(x):
        until = processor_s(model, x) * share + time.thread_time()
        while time.thread_time() < until:
            pass
    return infer

@pytest.mark.torchperf(min_speedup="0.97x")
@pytest.mark.parametrize("kind", ["same", "slower"])
@pytest.mark.parametrize("number", range(int(os.environ["COMPARISONS"])))
def test_copy(torchperf, work, number, kind):
    model, x = work
    old, new = copy.deepcopy(model), copy.deepcopy(model)
    torchperf.compare(slowed(old, 0), slowed(new, 0.08 * (kind == "slower")), x)
"""


def run(folder, options):
    """By kind of candidate: the verdicts, the speedups and each test's seconds."""
    variables = {"OMP_NUM_THREADS": str(options.threads), "COMPARISONS": str(options.comparisons)}
    command = [sys.executable, "-m", "pytest", "--torchperf-report", "--junitxml=junit.xml"]
    environment = {**os.environ, **variables}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(done.stdout + done.stderr)
    seen = {kind: (Counter(), [], []) for kind in ("same", "slower")}
    results = json.loads((folder / "torchperf-report" / "results.json").read_text("utf-8"))
    for test in results["tests"]:
        verdicts, speedups, _ = seen[test["id"].rpartition("-")[2][:-1]]
        (found,) = (f for f in test["measurements"][-1]["findings"] if f["metric"] == "speedup")
        verdicts[found["verdict"]] += 1
        speedups.append(found["value"])
    for case in ElementTree.parse(folder / "junit.xml").iter("testcase"):
        seen[case.get("name").rpartition("-")[2][:-1]][2].append(float(case.get("time")))
    return seen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--comparisons", type=int, default=100, help="of each kind, on each machine"
    )
    parser.add_argument("--spinners", type=int, default=os.cpu_count(), help="busy processes")
    parser.add_argument("--threads", type=int, default=1)
    options, targets = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(Path(__file__).with_name("paired_models.py"), folder)
        (folder / "test_compare.py").write_text(SUITE)
        (folder / "pytest.ini").write_text("[pytest]\n")
        for machine, spinners in (("idle", 0), ("busy", options.spinners)):
            with busy_processes(spinners):
                seen = run(folder, options)
            for kind, (verdicts, speedups, seconds) in seen.items():
                counts = ", ".join(f"{n} {verdict}" for verdict, n in verdicts.most_common())
                span = f"speedup {min(speedups):.3f} to {max(speedups):.3f}"
                took = f"{statistics.median(seconds):.2f} s a test, {max(seconds):.2f} s at most"
                print(f"{machine}, {kind}: {counts}; {span}; {took}", flush=True)
            targets[f"{machine}: no copy fails"] = not seen["same"][0]["fail"]
            caught = seen["slower"][0]["fail"] / options.comparisons
            targets[f"{machine}: 95% of the slower ones fail"] = caught >= 0.95
            if machine == "idle":
                slowest_s = max(statistics.median(seconds) for *_, seconds in seen.values())
                targets["idle: the median verdict takes under 2 s"] = slowest_s < 2
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED':7}{target}")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
