"""How `history` scales: 2,000 commits against 200.

usage: python benchmarks/history_size.py [--commits 200] [--tests 20] [--rounds 3]

Each commit changes a baseline, and every tenth comes in by a merge. Python's start is left out,
since it would flatter the ratio. Target: at most 12 times as long. Exits with 1 if that is missed.
"""

import argparse
import contextlib
import io
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pytest_torchperf.__main__ import main as command
from pytest_torchperf._features.baselines.entry import Entry, Origin
from pytest_torchperf._features.baselines.folding import total
from pytest_torchperf._features.baselines.format import dump
from pytest_torchperf._model.evidence import Cost, Work

FACTOR, MOST_RATIO = 10, 12
FILES, BLOCKS, MERGE_EVERY = 4, 12, 10
PARTS = ("attention.qkv", "attention.out", "mlp.up", "mlp.down", "norm")


def entry(widths: dict[str, int]) -> Entry:
    modules = {
        f"blocks.{block}.{part}": Cost(3, 10_000 * width, 400 * width, 100 * width, 200 * width)
        for block in range(BLOCKS)
        for part, width in widths.items()
    }
    whole = total(modules.values())
    names = "ops", "flops", "allocated", "peak_memory", "model_memory"
    return Entry(
        work=Work(modules, {"addmm": whole}, inputs=("8x128",)),
        environment=Origin("cpu", "x86_64", "2.13.0", ("mkl", "mkldnn")),
        counts={name: getattr(whole, name) for name in names},
    )


def build(folder: Path, commits: int, tests: int) -> None:
    rng, stream = random.Random(0), []
    files: dict[int, dict[str, dict[str, list[Entry]]]] = {file: {} for file in range(FILES)}
    widths = [dict.fromkeys(PARTS, 1000) for _ in range(tests)]
    for number in range(1, commits + 1):
        merges = number % MERGE_EVERY == 0
        if not merges:
            test = number - 1 if number <= tests else rng.randrange(tests)
            widths[test][rng.choice(PARTS)] += rng.choice((-20, 30, 40))
            files[test % FILES][f"test_{test}"] = {"forward": [entry(widths[test])]}
            data = dump(files[test % FILES])
            edit = b"M 644 inline .torchperf/test_%d.py.json\n" % (test % FILES)
            edit += b"data %d\n%s\n" % (len(data), data)
        subject = b"Change %d" % number
        stream.append(b"commit refs/heads/main\nmark :%d\n" % number)
        stream.append(b"committer A <a@example.com> %d +0000\n" % (1_700_000_000 + 9000 * number))
        stream.append(b"data %d\n%s\n" % (len(subject), subject))
        stream.append(b"from :%d\nmerge :%d\n" % (number - 2, number - 1) if merges else b"")
        stream.append(edit)
    subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)
    subprocess.run(
        ["git", "fast-import", "--quiet"], cwd=folder, input=b"".join(stream), check=True
    )
    subprocess.run(["git", "reset", "-q", "--hard"], cwd=folder, check=True)


def seconds(folder: Path, commits: int) -> float:
    home, printed = Path.cwd(), io.StringIO()
    os.chdir(folder)
    start = time.perf_counter()
    with contextlib.redirect_stdout(printed):
        status = command(["history", "-o", "page"])
    taken = time.perf_counter() - start
    os.chdir(home)
    if status or f"{commits - commits // MERGE_EVERY:,} commits changed" not in printed.getvalue():
        sys.exit(f"history did not read all of {commits} commits")
    return taken


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=200, help="of the shorter history")
    parser.add_argument("--tests", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    lengths = arguments.commits, arguments.commits * FACTOR
    with tempfile.TemporaryDirectory() as name:
        cases = [(Path(name, str(commits)), commits) for commits in lengths]
        for case in cases:
            build(*case, arguments.tests)
        seconds(*cases[0])  # imports, and compiles the page's template
        rounds = [[seconds(*case) for case in cases] for _ in range(arguments.rounds)]
    for commits, times in zip(lengths, zip(*rounds, strict=True), strict=True):
        print(f"{commits} commits: {statistics.median(times):.2f} s")
    ratio = statistics.median(long / short for short, long in rounds)
    print(f"ratio: {ratio:.1f} (target: at most {MOST_RATIO})")
    return int(ratio > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
