"""Derives the default tolerances of one-off times under `--torchperf-against`.

It compares a commit with itself, at a tolerance so fine that pairs keep being added, and notes
what each process measured. The gate's own rule is then replayed on pairs drawn from those, at
several tolerances. A wider one passes unchanged code sooner, and catches less. Exits 1 if a
default raises over 1% false alarms, or passes under 90% of unchanged one-offs within eight pairs.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from pytest_torchperf._features.against.verdicts.comparison import (
    ONE_OFF_TOLERANCES,
    MetricComparison,
)
from pytest_torchperf._features.against.verdicts.decision import MOST_PAIRS, decide, share_risk
from pytest_torchperf._model.metrics import Tolerance

TEST = """\
import json, os, pytest, torch
from paired_models import NAMES, build

pytestmark = pytest.mark.torchperf(tolerance=dict.fromkeys(("time", "compile_time"), "0.1%"))

@pytest.fixture(autouse=True)
def noted(torchperf, request):
    pair = torch.initial_seed()  # the two sides of a pair share it
    yield
    metrics = {key: dict(each.metrics) for key, each in torchperf.results.items()}
    with open(os.environ["NOTES"], "a") as notes:
        print(json.dumps([request.node.name, pair, metrics]), file=notes)

def test_compiled(torchperf):
    model, x = build("ranker-1")
    with torch.no_grad(), torchperf.phase("compiled"):
        torch.compile(model, backend="eager")(x)

@pytest.mark.parametrize("name", NAMES[::4])
def test_once(torchperf, tmp_path, name):
    model, x = build(name)
    many = torchperf.construct(lambda: torch.nn.ModuleList(build(name)[0] for _ in range(12)))
    torch.save(many.state_dict(), tmp_path / "weights.pt")
    torchperf.load(many, tmp_path / "weights.pt")
    due = list(many.eval())

    def first_call_runs_them_all():
        while due:
            due.pop()(x)
        model(x)

    with torch.no_grad():
        torchperf.using(calls=20).forward(first_call_runs_them_all)
        with torchperf.phase("phase"):
            for each in many:
                each(x)
"""
ROWS = [("construct", "time"), ("load", "time"), ("phase", "time"), ("forward", "warmup")]
ROWS += [("compiled", "compile_time"), ("compiled", "startup")]
SHARES = (0.1, 0.25, 0.5, 1.0)
QUICK_PAIRS, QUICK_SHARE = 8, 0.9
#: As in a run of ten tests with a steady time and two one-offs each.
RISK = share_risk(10, 20)[1]


def record():
    """By measurement, metric and model: the two sides' seconds in each pair."""
    with tempfile.TemporaryDirectory() as name:
        folder, notes = Path(name, "project"), Path(name, "notes")
        folder.mkdir()
        shutil.copy(Path(__file__).with_name("paired_models.py"), folder)
        (folder / "pytest.ini").write_text("[pytest]\n")
        (folder / "test_once.py").write_text(TEST)
        git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
        for command in ("init -q", "add .", "commit -qm base"):
            subprocess.run([*git, *command.split()], cwd=folder, check=True)
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "NOTES": str(notes)}
        (folder / "test_once.py").write_text(TEST + "# Changed, or it would not be timed.")
        command = [sys.executable, "-m", "pytest", "--torchperf-against=HEAD"]
        command.append("--torchperf-mode=warn")
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        seen = defaultdict(lambda: defaultdict(list))
        for model, pair, metrics in map(json.loads, notes.read_text().splitlines()):
            for measurement, metric in ROWS:
                if metric in metrics.get(measurement, ()):
                    seen[measurement, metric, model][pair].append(metrics[measurement][metric])
    return {key: [each for each in pairs.values() if len(each) == 2] for key, pairs in seen.items()}


def replay(pairs, tolerance, factor, chance):
    """The decision on drawn pairs, of which one side is `factor` times as slow."""
    asked = MetricComparison(steady=False, tolerance=tolerance)
    for _ in range(MOST_PAIRS):
        before, after = chance.sample(chance.choice(pairs), 2)
        asked.add_once(before, after * factor)
        asked.decision = decide(asked.readings, asked.allowed, RISK)
        if not asked.open:
            break
    return asked.decision


def print_noise(seen):
    print(f"{'':22}{'pairs':>6}{'typical':>10}{'sides differ: median':>22}{'9 in 10':>10}")
    for row in ROWS:
        pairs = [sorted(pair) for key in seen if key[:2] == row for pair in seen[key]]
        shares = [high / max(low, 1e-3) - 1 for low, high in pairs]
        typical_ms = statistics.median(low for low, _ in pairs) * 1e3
        median, most = statistics.median(shares), statistics.quantiles(shares, n=10)[-1]
        print(f"{' '.join(row):22}{len(pairs):>6}{typical_ms:>7.0f} ms{median:>22.0%}{most:>10.0%}")


def print_tolerances(seen, metric, draws):
    """Returns whether the default holds."""
    default, chance, holds = ONE_OFF_TOLERANCES[metric], random.Random(0), False
    series = [pairs for key, pairs in seen.items() if key[1] == metric] * draws
    print(f"\n{metric:20}{'pass in 8 pairs':>16}{'mean pairs':>12}{'false alarms':>14}", end="")
    print(f"{'2x caught':>11}{'3x caught':>11}")
    for share in SHARES:
        tolerance = Tolerance(share, default.absolute)
        same, *slower = ([replay(s, tolerance, f, chance) for s in series] for f in (1, 2, 3))
        quick = statistics.fmean(e.verdict == "pass" and e.pairs <= QUICK_PAIRS for e in same)
        false, twice, thrice = (
            statistics.fmean(each.verdict == "fail" for each in run) for run in (same, *slower)
        )
        pairs = statistics.fmean(each.pairs for each in same)
        label = f"{share:.0%} + {default.absolute * 1e3:.0f} ms" + " *" * (tolerance == default)
        print(f"{label:20}{quick:>16.1%}{pairs:>12.1f}{false:>14.2%}{twice:>11.0%}{thrice:>11.0%}")
        holds |= tolerance == default and quick >= QUICK_SHARE and false <= 0.01
    return holds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100, help="replays of each one-off")
    draws, seen = parser.parse_args().draws, record()
    print_noise(seen)
    holds = [print_tolerances(seen, metric, draws) for metric in ONE_OFF_TOLERANCES]
    print("\n* the default")
    return int(not all(holds))


if __name__ == "__main__":
    sys.exit(main())
