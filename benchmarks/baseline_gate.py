"""False alarms and catches of stored baselines, on an idle machine and beside busy processes.

Every comparison is a test run by pytest against a baseline that another process recorded. A
slowdown is a wait added to each call, so the counts stay the same and only the clock can see it.
Exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

from pytest_torchperf._checks.references.counts import EXACT

SUITE = """
import os
import time

import pytest
import torch
from torch import nn

FACTOR = float(os.environ["GATE_FACTOR"])
torch.set_num_threads(int(os.environ["GATE_THREADS"]))


def mlp():
    return nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256)), torch.randn(64, 256)


def convolutions():
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3)]
    return nn.Sequential(*layers), torch.randn(2, 3, 48, 48)


def encoder():
    return nn.TransformerEncoderLayer(64, 4, 256, batch_first=True), torch.randn(4, 64, 64)


def lstm():
    return nn.LSTM(64, 64, num_layers=2), torch.randn(32, 8, 64)


def training():
    model, x = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    @torch.enable_grad()
    def step(x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    return step, x


WORKLOADS = [mlp, convolutions, encoder, lstm, training]


@pytest.mark.parametrize("number", range(int(os.environ["GATE_TESTS"])))
def test_gate(torchperf, number):
    torch.seed()
    work, x = WORKLOADS[number % len(WORKLOADS)]()
    if isinstance(work, nn.Module):
        work.eval()

    def call(x):
        # Processor time, so that a call which lost its turn is not stretched by that loss too.
        start = time.thread_time()
        work(x)
        until = start + (time.thread_time() - start) * FACTOR
        while time.thread_time() < until:
            pass

    with torch.no_grad():
        torchperf.forward(call, x)
"""

VERDICTS = ("pass", "note", "inconclusive", "fail", "not_comparable", "not judged")
#: Runs beside busy processes also disturb each other, as jobs on a shared runner do.
AT_ONCE = 3
# Ends by itself if this script is killed.
SPINNER = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**5))"


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", SPINNER]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


@dataclass(frozen=True)
class Project:
    folder: Path
    tests: int
    threads: int

    def run(self, factor: float = 1, *arguments: str) -> Counter[str]:
        """Tallies the tests of one pytest process by the verdicts on their time and counts."""
        report = Path(tempfile.mkdtemp(dir=self.folder)) / "results.json"
        command = [sys.executable, "-m", "pytest", f"--torchperf-report-dir={report.parent}"]
        variables = {"GATE_TESTS": self.tests, "GATE_FACTOR": factor, "GATE_THREADS": self.threads}
        done = subprocess.run(
            [*command, "-q", "test_gate.py", *arguments],
            cwd=self.folder,
            env={**os.environ, **{name: str(value) for name, value in variables.items()}},
            capture_output=True,
            text=True,
        )
        if not report.exists() or (arguments and done.returncode):
            sys.exit(done.stdout[-3000:] + done.stderr[-3000:])
        tally: Counter[str] = Counter()
        for test in json.loads(report.read_text("utf-8"))["tests"]:
            findings = [found for each in test["measurements"] for found in each["findings"]]
            counts = {found["verdict"] for found in findings if found["metric"] in EXACT}
            tally["counts held"] += counts - {"note"} == {"pass"}
            for found in findings:
                if found["metric"] in EXACT and found["verdict"] not in ("pass", "note"):
                    tally[f"{test['id']}: {found['message']}"] += 1
            saved = [f for f in findings if f["metric"] == "time" and "baseline" in f["message"]]
            tally[saved[0]["verdict"] if saved else "not judged"] += 1
            if saved and saved[0]["verdict"] == "inconclusive":
                tally[re.sub(r"\d[\d.,]*( [mu]?s)?", "N", saved[0]["message"].splitlines()[1])] += 1
        return tally


def show(label: str, tally: Counter[str], tests: int) -> None:
    verdicts = ", ".join(f"{tally[word]} {word}" for word in VERDICTS if tally[word])
    print(f"{label:<16} counts passed {tally['counts held']}/{tests}; time: {verdicts}")
    for reason, times in tally.most_common():
        if reason not in (*VERDICTS, "counts held"):
            print(f"{times:>20} {reason}")
    sys.stdout.flush()


def main() -> int:
    cores = psutil.cpu_count() or 1
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=20, help="comparisons in each process")
    parser.add_argument("--idle", type=int, default=4, help="processes run on the idle machine")
    parser.add_argument("--busy", type=int, default=6, help="processes run beside busy ones")
    parser.add_argument("--spinners", type=int, default=cores, help="busy processes")
    parser.add_argument("--threads", type=int, default=max(1, cores // 2), help="torch's threads")
    options = parser.parse_args()
    tests, started = options.tests, time.monotonic()
    comparisons = tests * (options.idle + options.busy)
    with tempfile.TemporaryDirectory() as name:
        project = Project(Path(name), tests, options.threads)
        (project.folder / "test_gate.py").write_text(SUITE)
        (project.folder / "pytest.ini").write_text("[pytest]\n")
        project.run(1, "--torchperf-update")
        idle = sum(map(project.run, [1] * options.idle), Counter[str]())
        show("unchanged, idle", idle, tests * options.idle)
        with busy_processes(options.spinners), ThreadPoolExecutor(AT_ONCE) as pool:
            busy = sum(pool.map(project.run, [1] * options.busy), Counter[str]())
        show("unchanged, busy", busy, tests * options.busy)
        tripled = project.run(3)
        show("tripled, idle", tripled, tests)
        doubled = project.run(2)
        show("doubled, idle", doubled, tests)
    same = idle + busy
    targets = {
        "no false alarm from a count": same["counts held"] == comparisons,
        "every time judged": not same["not judged"] and not same["not_comparable"],
        "at most 1 false alarm in 200 from saved time": same["fail"] <= comparisons / 200,
        "every tripled time caught": tripled["fail"] == tests,
        "16 in 20 doubled times caught": doubled["fail"] >= 0.8 * tests,
    }
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED':<7}{target}")
    print(f"{time.monotonic() - started:.0f} s")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
