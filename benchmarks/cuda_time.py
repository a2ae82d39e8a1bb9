"""`forward`'s time on a CUDA device, over that of a bare loop that waits after each call.

The two alternate, and the figure is the median ratio. Run it on a card that nothing else uses.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

TEST = """\
import json, statistics, time, pytest, torch
from paired_models import NAMES, build

def bare(model, x):
    seconds, until = [], time.perf_counter() + 0.15
    while time.perf_counter() < until:
        started = time.perf_counter()
        model(x)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)

@pytest.mark.parametrize("name", [*NAMES[::2], "resnet-512", "attention-512", "ranker-512"])
@torch.no_grad()
def test_agreement(torchperf, name):
    model, x = (each.cuda() for each in build(name))
    model(x)
    torch.cuda.synchronize()
    theirs = [bare(model, x)]
    for repeat in range(7):
        torchperf.using(name=f"repeat{repeat}").forward(model, x)
        theirs.append(bare(model, x))
        ours = torchperf.results[f"repeat{repeat}"].metrics["time"]
        with open("times.jsonl", "a") as file:
            print(json.dumps([name, ours, sum(theirs[-2:]) / 2]), file=file)
"""


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(Path(__file__).with_name("paired_models.py"), folder)
        (folder / "pytest.ini").write_text("[pytest]\n")
        (folder / "test_time.py").write_text(TEST)
        command = [sys.executable, "-m", "pytest", "-x"]
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            return done.stdout + done.stderr
        seen = {}
        for model, *times in map(json.loads, (folder / "times.jsonl").read_text().splitlines()):
            seen.setdefault(model, []).append(times)
    print(f"{'model and batch':18}{'bare loop':>12}{'time over it':>14}")
    for model, times in seen.items():
        bare_ms = 1e3 * statistics.median(bare for _, bare in times)
        ratio = statistics.median(ours / bare for ours, bare in times)
        print(f"{model:18}{bare_ms:>9.2f} ms{ratio:>14.3f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
