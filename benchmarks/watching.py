"""What watching costs a training loop, in time and in the plugin's own memory.

    python benchmarks/watching.py [--rounds N]

Each round runs a loop of 200 steps unmarked and marked, in random order, in one process. The target
is on the loop; the whole test includes judging it. pytest-memray and pytest-torch
are measured the same way if they are installed. Exits 1 if a target is missed.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

TARGETS = {5: 1.10, 1: 1.30}
MEMORY_TARGET = 20e6
#: Left alone, glibc moves the same loop by 30% from one run to the next.
PINNED = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}

LOOP = """
import json, os, random, time
import psutil, pytest, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

def train(width, steps):
    model = nn.Sequential(
        nn.Linear(32, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1)
    )
    optimizer = torch.optim.Adam(model.parameters())
    rows = TensorDataset(torch.randn(200 * 32, 32), torch.randn(200 * 32, 1))
    started = time.perf_counter()
    for _ in range(steps // 200):
        for x, y in DataLoader(rows, batch_size=32):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()
    return time.perf_counter() - started
"""

TIMING = """
def width_for(seconds):
    train(8, 200)
    width = 64
    while True:
        ratio = seconds * 200 / min(train(width, 200) for _ in range(2))
        if ratio < 1.05:
            return width
        width = int(width * min(1.6, ratio**0.5))

WIDTH = width_for(float(os.environ["STEP_MS"]) / 1000)
CASES = []
for number in range(int(os.environ["ROUNDS"])):
    marked = pytest.param(0, id=f"marked-{number}", marks=MARK)
    CASES += random.sample([pytest.param(0, id=f"plain-{number}"), marked], 2)

@pytest.mark.parametrize("case", CASES)
def test_loop(case, record_property):
    record_property("loop", train(WIDTH, 200))
"""

MEMORY = """
def levels():
    heap = psutil.heap_info()
    return heap.heap_used + heap.mmap_used, psutil.Process().memory_info().rss

def gain():
    before = levels()
    train(8, 100_000)
    return [after - start for start, after in zip(before, levels())]

def test_warm():
    train(8, 200)

@pytest.mark.torchperf
def test_watched():
    open("gain.json", "w").write(json.dumps(gain()))
"""

CONFTEST = """
import json
DURATIONS = {}

def pytest_runtest_logreport(report):
    if report.when == "call":
        case = report.nodeid.partition("[")[2].rstrip("]")
        DURATIONS[case] = [dict(report.user_properties).get("loop"), report.duration]

def pytest_sessionfinish():
    open("durations.json", "w").write(json.dumps(DURATIONS))
"""

#: Each tool's module, its marker, and its options.
TOOLS = {
    "pytest-torchperf": ("pytest_torchperf", "pytest.mark.torchperf", []),
    "pytest-memray": ("pytest_memray", 'pytest.mark.limit_leaks("100 MB")', []),
    "pytest-torch": ("pytest_torch", "pytest.mark.torch_memory_leak", []),
}


def run_pytest(source, result, *options, **variables):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "test_loop.py").write_text(source)
        (folder / "conftest.py").write_text(CONFTEST)
        environment = {**os.environ, "OMP_NUM_THREADS": "1", **PINNED, **variables}
        command = [sys.executable, "-m", "pytest", "-q", *options]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout[-3000:] + done.stderr[-1000:])
        return json.loads((folder / result).read_text())


def slowdown(tool, step_ms, rounds):
    """Prints the median ratios of marked to plain, and returns the loop's."""
    _, mark, options = TOOLS[tool]
    source = f"{LOOP}\nMARK = {mark}\n{TIMING}"
    took = run_pytest(source, "durations.json", *options, STEP_MS=str(step_ms), ROUNDS=str(rounds))
    pairs = [(took[f"marked-{number}"], took[f"plain-{number}"]) for number in range(rounds)]
    loop, test = (statistics.median(new[i] / old[i] for new, old in pairs) for i in (0, 1))
    real_ms = statistics.median(old[0] for _, old in pairs) * 1000 / 200
    print(f"{tool}, {real_ms:.1f} ms steps: the loop {loop:.2f}x, the whole test {test:.2f}x")
    return loop


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    missed = False
    for step_ms, target in TARGETS.items():
        missed |= slowdown("pytest-torchperf", step_ms, rounds) > target
    for tool, (module, _, _) in list(TOOLS.items())[1:]:
        if importlib.util.find_spec(module):
            slowdown(tool, 1, 3)
        else:
            print(f"{tool} is not installed")
    heap, resident = run_pytest(LOOP + MEMORY, "gain.json")
    missed |= max(heap, resident) > MEMORY_TARGET
    print(f"after 100,000 steps: heap {heap / 1e6:+.1f} MB, resident {resident / 1e6:+.1f} MB")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
