"""How far one-off times differ between two fresh processes that run the same code.

The default tolerances of one-offs under `--torchperf-against` are set beyond these figures.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from pytest_torchperf._checks.paired_case import ONE_OFF_TOLERANCES
from pytest_torchperf._compare.campaign import ALLOCATOR

TEST = """\
import pytest, torch
from paired_models import NAMES, build

@pytest.mark.parametrize("name", NAMES[::2])
def test_once(torchperf, tmp_path, name):
    model, x = build(name)
    many = torchperf.construct(lambda: torch.nn.ModuleList(build(name)[0] for _ in range(12)))
    torch.save(many.state_dict(), tmp_path / "weights.pt")
    torchperf.load(many, tmp_path / "weights.pt")
    with torch.no_grad():
        torchperf.using(calls=20).forward(model, x)
        with torchperf.phase("phase"):
            for each in many:
                each.eval()(x)
"""
ROWS = [("construct", "time"), ("load", "time"), ("phase", "time"), ("forward", "warmup")]


def measure(folder):
    command = [sys.executable, "-m", "pytest", "--torchperf-report", "--torchperf-mode=warn"]
    environment = {**os.environ, **ALLOCATOR, "OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    tests = json.loads((folder / "torchperf-report" / "results.json").read_text("utf-8"))["tests"]
    return {
        (test["id"], each["name"], metric): value
        for test in tests
        for each in test["measurements"]
        for metric, value in each["metrics"].items()
        if (each["name"], metric) in ROWS
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=8)
    pairs, seen = parser.parse_args().pairs, defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(Path(__file__).with_name("paired_models.py"), folder)
        (folder / "pytest.ini").write_text("[pytest]\n")
        (folder / "test_once.py").write_text(TEST)
        for _ in range(pairs):
            first, second = measure(folder), measure(folder)
            for key in first.keys() & second.keys():
                seen[key[1:]].append(sorted((first[key], second[key])))
    print(f"{'':18}{'typical':>10}{'differs by: median':>20}{'9 in 10':>18}{'past tolerance':>16}")
    for row in ROWS:
        lows = [low for low, _ in seen[row]]
        gaps = [high - low for low, high in seen[row]]
        shares = [gap / max(low, 1e-3) for gap, low in zip(gaps, lows, strict=True)]
        share, gap = (statistics.quantiles(each, n=10)[-1] for each in (shares, gaps))
        past = sum(high > ONE_OFF_TOLERANCES[row[1]].limit(low) for low, high in seen[row])
        print(
            f"{' '.join(row):18}{statistics.median(lows) * 1e3:>7.1f} ms"
            f"{statistics.median(shares):>20.0%}{f'{share:.0%}, {gap * 1e3:.1f} ms':>18}"
            f"{f'{past} of {len(lows)}':>16}"
        )


if __name__ == "__main__":
    main()
