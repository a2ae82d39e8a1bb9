"""How often `bisect` names the commit that slowed a model, and how often it names another.

Each trial makes a history in which every commit changes the model's file, and one, drawn at
random, adds a wait that no count shows. Exits 1 if under 90% are found, or any is named wrongly.
"""

import argparse
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TEST = """\
from served import infer, x

def test_speed(torchperf):
    torchperf.forward(infer, x)
"""
SERVED = """\
from paired_models import workload

VERSION = {version}
infer, x = workload({model!r}, {slowdown})
"""
MODELS = ("resnet-1", "audio-1", "attention-1", "gru-1", "ranker-1")


def make_history(root, model, commits, planted, slowdown):
    """Returns the hashes, from the good commit on."""

    def git(*arguments):
        who = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
        return subprocess.check_output(["git", *who, *arguments], cwd=root, text=True)

    shutil.copy(Path(__file__).with_name("paired_models.py"), root)
    (root / "test_speed.py").write_text(TEST)
    (root / "pytest.ini").write_text("[pytest]\n")
    git("init", "-q")
    for version in range(commits + 1):
        share = slowdown if version >= planted else 0.0
        (root / "served.py").write_text(SERVED.format(version=version, model=model, slowdown=share))
        git("add", ".")
        git("commit", "-qm", f"Version {version}")
    return git("rev-list", "--reverse", "HEAD").split()


def trial(options, model, planted):
    """The numbers of the commits that were named as certain, the pairs, and the seconds."""
    with tempfile.TemporaryDirectory() as folder:
        hashes = make_history(Path(folder), model, options.commits, planted, options.slowdown / 100)
        started = time.monotonic()
        done = subprocess.run(
            [sys.executable, "-m", "pytest_torchperf", "bisect", hashes[0]],
            cwd=folder,
            env={**os.environ, "OMP_NUM_THREADS": str(options.threads)},
            capture_output=True,
            text=True,
        )
        elapsed_s = time.monotonic() - started
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        sys.exit(done.stdout + done.stderr)
    named = re.findall(r"^(?:The first|A later) commit that [^:]+: (\w+)", done.stdout, re.M)
    numbers = [[each[:10] for each in hashes].index(name) for name in named]
    if options.verbose or numbers != [planted]:
        print(done.stdout)
    return numbers, done.stderr.count(": pair "), elapsed_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--commits", type=int, default=32)
    parser.add_argument("--slowdown", type=float, default=6, help="percent (default 6)")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seed", type=int, help="fixes which commits are slowed")
    parser.add_argument("--verbose", action="store_true", help="print what each search prints")
    options = parser.parse_args()
    if min(options.trials, options.commits) < 1:
        parser.error("--trials and --commits must be at least 1")
    chance, found, wrong = random.Random(options.seed), 0, 0
    for number in range(options.trials):
        model, planted = MODELS[number % len(MODELS)], chance.randint(1, options.commits)
        named, pairs, elapsed_s = trial(options, model, planted)
        found += named == [planted]
        wrong += any(each != planted for each in named)
        row = f"{model:12} planted {planted}, named {named}, {pairs} pairs, {elapsed_s:.0f} s"
        print(row, flush=True)
    print(f"found {found} of {options.trials}; named another commit in {wrong}")
    return int(found < 0.9 * options.trials or wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
