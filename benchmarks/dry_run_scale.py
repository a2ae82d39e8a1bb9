"""The RAM and time that a dry run of Llama's training step takes, beside torch's `MemTracker`.

usage: python benchmarks/dry_run_scale.py [--layers N] [7B] [70B]

It needs transformers. Each run is a fresh process, which builds the model in bfloat16 and takes
AdamW steps on 2,048 tokens. Exits 1 if a dry run takes 1.5 GB, or at 7B longer than `MemTracker`.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
from transformers import LlamaConfig, LlamaForCausalLM

MOST_RAM, TOKENS = 1.5e9, 2048
SIZES = {
    "7B": {},
    "70B": {
        "hidden_size": 8192,
        "intermediate_size": 28672,
        "num_hidden_layers": 80,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
    },
}


def training():
    config = LlamaConfig(**json.loads(os.environ["LLAMA"]))
    torch.set_default_dtype(torch.bfloat16)  # `Module.to` refuses torch's own fake weights
    model = LlamaForCausalLM(config)
    torch.set_default_dtype(torch.float32)
    optimizer, ids = torch.optim.AdamW(model.parameters()), torch.randint(1000, (1, TOKENS))

    def step():
        model(input_ids=ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return model, optimizer, step


@pytest.fixture(scope="module", autouse=True)
def report():
    """Its scope puts the dry run's own set-up and tidying on the clock."""
    figures, started = {}, time.perf_counter()
    yield figures
    figures["seconds"] = time.perf_counter() - started
    unit = 1 if sys.platform == "darwin" else 1024
    figures["ram"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    Path("figures.json").write_text(json.dumps(figures))


@pytest.mark.torchperf(dry_run=True)
def test_dry_run(torchperf, report):
    torchperf.forward(training()[2])
    report["total"] = torchperf.results["forward"].metrics["total_memory"]


def test_mem_tracker(report):
    """The first step makes the optimizer's state, so it takes two."""
    with FakeTensorMode():
        model, optimizer, step = training()
        tracker = MemTracker()
        tracker.track_external(model, optimizer)
        with tracker:
            step()
            tracker.reset_mod_stats()
            step()
    report["total"] = tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]


def measure(size, tool, layers):
    sizes = SIZES[size] | ({"num_hidden_layers": layers} if layers else {})
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pytest.ini").touch()
        command = [sys.executable, "-m", "pytest", f"{Path(__file__).resolve()}::test_{tool}"]
        done = subprocess.run(
            [*command, "-c", "pytest.ini", "--tb=short"],
            cwd=folder,
            env=os.environ | {"LLAMA": json.dumps(sizes)},
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        found = json.loads(Path(folder, "figures.json").read_text())
    cells = (f"{found['total'] / 1e9:.2f}", f"{found['ram'] / 1e9:.2f}", f"{found['seconds']:.1f}")
    print(f"| {size} | {tool} | {' | '.join(cells)} |", flush=True)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sizes", nargs="*", default=list(SIZES), help=" or ".join(SIZES))
    parser.add_argument("--layers", type=int, help="fewer than the model has, for a trial")
    options, held = parser.parse_args(), True
    if unknown := set(options.sizes) - SIZES.keys():
        parser.error(f"unknown size: {', '.join(unknown)}")
    print(f"torch {torch.__version__}")
    print("| Llama | Tool | Predicted, GB | RAM taken, GB | Seconds |\n|---|---|---|---|---|")
    for size in options.sizes:
        dry = measure(size, "dry_run", options.layers)
        held &= dry["ram"] < MOST_RAM
        if size == "7B":
            ratio = dry["seconds"] / measure(size, "mem_tracker", options.layers)["seconds"]
            print(f"| {size} | dry_run over mem_tracker | | | {ratio:.2f}x |")
            held &= ratio <= 1
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
