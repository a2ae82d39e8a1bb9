"""Shows how much of the one-offs' tolerances the order of tests takes up, on any healthy suite.

It records a baseline in the suite's own order, then compares shuffled runs with it, each with
another hash seed. Any of those orders could have been the baseline's, so the table gives the
widest spread between two runs. Exits 1 if a one-off fails on a count, or none was compared.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from pytest_torchperf._checks.references.counts import EXACT
from pytest_torchperf._checks.references.one_offs import default_for
from pytest_torchperf._model.metrics import METRICS

KINDS = ("construct", "load", "save", "phase")


def pytest_collection_modifyitems(items):
    """This file is also the plugin that shuffles."""
    if seed := int(os.environ["PYTHONHASHSEED"]):
        random.Random(seed).shuffle(items)


def run(folder, seed, *args):
    """Each one-off's measurement, by its test and name."""
    own = [str(folder), str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
    paths = os.pathsep.join(filter(None, own))
    environment = {"PYTHONPATH": paths, "PYTHONHASHSEED": str(seed), "OMP_NUM_THREADS": "1"}
    report = folder / f"torchperf-report-{seed}"
    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-p", Path(__file__).stem]
    command += [f"--rootdir={folder}", "--torchperf-all", f"--torchperf-report-dir={report}", *args]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    if done.returncode not in (0, 1):
        sys.exit(f"{done.stdout}{done.stderr}pytest did not run the suite")
    tests = json.loads((report / "results.json").read_text(encoding="utf-8"))["tests"]
    return {
        (test["id"], each["name"]): each
        for test in tests
        for each in test["measurements"]
        if each["kind"] in KINDS
    }


def spreads(runs):
    """By metric, for each one-off: the share of its tolerance, its lowest and highest, its name."""
    values = defaultdict(list)
    for key, each in (item for measurements in runs for item in measurements.items()):
        for metric in set(EXACT) & each["metrics"].keys():
            values[metric, each["kind"], " ".join(key)].append(each["metrics"][metric])
    found = defaultdict(list)
    for (metric, kind, name), series in values.items():
        if len(series) > 1:
            low, high = min(series), max(series)
            room = (default_for(metric, kind) or METRICS[metric].tolerance).limit(low) - low
            share = (high - low) / room if room else float("inf") if high > low else 0
            found[metric].append((share, low, high, name))
    return found


def print_spreads(found):
    print(f"{'':16}{'one-offs':>9}{'varied':>8}{'most of its tolerance':>23}")
    for metric, rows in sorted(found.items()):
        share, low, high, name = max(rows)
        where = f"  {low:,.0f} to {high:,.0f} in {name}" if share else ""
        print(f"{metric:16}{len(rows):>9}{sum(row[0] > 0 for row in rows):>8}{share:>23.0%}{where}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shuffles", type=int, default=5)
    parser.add_argument("folder", type=Path, help="holds the suite; a copy of it is run")
    parser.add_argument("pytest_args", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "suite").resolve()
        shutil.copytree(options.folder, folder, ignore=shutil.ignore_patterns(".torchperf"))
        recorded = run(folder, 0, "--torchperf-update", *options.pytest_args)
        shuffled = [run(folder, 1 + n, *options.pytest_args) for n in range(options.shuffles)]
    print_spreads(spreads([recorded, *shuffled]))
    judged = [
        (key, found)
        for measurements in shuffled
        for key, each in measurements.items()
        for found in each["findings"]
        if found["metric"] in EXACT and found["limit"] is not None
    ]
    failed = [(key, found) for key, found in judged if found["verdict"] == "fail"]
    for key, found in failed:
        print(f"\n{' '.join(key)}: {found['message']}")
    print(f"\n{len(failed)} of {len(judged):,} comparisons of a one-off's count failed")
    return int(bool(failed) or not judged)


if __name__ == "__main__":
    sys.exit(main())
