"""Whether forked pairs favour a side: their mean reading on identical code.

The pairs are those of `--torchperf-against`, except that no verdict ends them early, which would
select the readings. Exits 1 if the mean is more than 0.3% from zero.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
from pathlib import Path

from paired_gate import Project
from paired_models import NAMES

TARGET = 0.003
#: A run starts its own warm parents, whose luck should be averaged too.
PAIRS_A_RUN = 10
PLUGIN = """\
import json
from pytest_torchperf._features.against import pairs
from pytest_torchperf._features.against.verdicts import comparison
from pytest_torchperf._features.against.verdicts.decision import Decision

def undecided(readings, allowed, *_, last):
    if last and allowed < 0.1:  # the steady time, and not the warm-up
        with open("readings", "a") as file:
            print(json.dumps([each.change for each in readings]), file=file)
    return Decision("inconclusive", 0.0, -1.0, 1.0, len(readings))

comparison.decide, pairs.MOST_PAIRS = undecided, {pairs}
"""


def readings(project, pairs, models):
    """One for each pair: the mean log ratio over the models."""
    (project.root / "undecided.py").write_text(PLUGIN.format(pairs=pairs))
    file = project.root / "readings"
    file.unlink(missing_ok=True)
    budget = "-otorchperf_against_budget=100min"
    options = ["--torchperf-against=HEAD", "-pundecided", "-k", " or ".join(models), budget]
    project.failures("torchperf", *options)
    by_model = [json.loads(line) for line in file.read_text().splitlines()]
    if [len(each) for each in by_model] != [pairs] * len(models):
        sys.exit("not every model was timed in every pair")
    return [statistics.fmean(pair) for pair in zip(*by_model, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--models", type=int, default=5, choices=range(1, 6))
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    if options.pairs < 2:
        parser.error("--pairs must be at least 2")
    found = []
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), options.threads, 3)
        # The ref's side needs the plugin too, and shares what is ignored.
        with (project.root / ".gitignore").open("a") as ignored:
            ignored.write("undecided.py\nreadings\n")
        with (project.root / "test_torchperf.py").open("a") as test:
            test.write("# Changed, or it would not be timed.\n")
        while left := options.pairs - len(found):
            found += readings(project, min(left, PAIRS_A_RUN), NAMES[::2][: options.models])
    mean, spread = statistics.fmean(found), statistics.stdev(found)
    print(
        f"the working tree's side reads {math.expm1(mean):+.2%} over {len(found)} pairs "
        f"(standard error {spread / math.sqrt(len(found)):.2%}, target within {TARGET:.1%})"
    )
    return int(abs(mean) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
