"""What `--torchperf-against` costs when only the README has changed, over a plain run.

Exits 1 if the median ratio is above 2.5, or if any test was timed.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from paired_gate import Project

TARGET = 2.5


def seconds(project, *options):
    started = time.monotonic()
    if failed := project.failures("torchperf", "--torchperf-report", *options):
        sys.exit(f"failed: {', '.join(sorted(failed))}")
    return time.monotonic() - started


def statuses(project):
    tests = json.loads((project.root / "torchperf-report/results.json").read_bytes())["tests"]
    return {test["measurements"][0]["details"]["against"]["status"] for test in tests}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    plain, against = [], []
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), 1, 3)
        (project.root / "README.md").write_text("Ten small models, and their tests.\n")
        for _ in range(rounds):
            plain.append(seconds(project))
            against.append(seconds(project, "--torchperf-against=HEAD"))
            if statuses(project) != {"unchanged"}:
                sys.exit("a test was not taken for unchanged")
    ratio = statistics.median(b / a for a, b in zip(plain, against, strict=True))
    print(
        f"plain {statistics.median(plain):.1f} s, against HEAD {statistics.median(against):.1f} s: "
        f"{ratio:.2f} times (target {TARGET})"
    )
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
