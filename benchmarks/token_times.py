"""`prefill` and `decode` over a bare loop's own readings, taken before and after each of them.

Readings are short and many, since a shared machine changes its speed every few seconds.
It needs transformers, and downloads distilgpt2. Exits 1 if a ratio is more than 5% from 1.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

SUITE = """\
import itertools, json, os, statistics, time, types, pytest, torch
from transformers import AutoModelForCausalLM

OPTIONS = types.SimpleNamespace(**json.loads(os.environ["OPTIONS"]))
MODEL = AutoModelForCausalLM.from_pretrained(OPTIONS.model).eval()
PROMPT = torch.arange(100, 132)[None]

@torch.no_grad()
def by_hand(on_token):
    fed, cache = PROMPT, None
    for _ in range(OPTIONS.tokens):
        made = MODEL(fed, past_key_values=cache, use_cache=True)
        fed, cache = made.logits[:, -1:].argmax(2), made.past_key_values
        on_token()

def by_generate(on_token):
    put = lambda tokens: tokens.dim() > 1 or on_token()  # it is given the prompt too
    streamer = types.SimpleNamespace(put=put, end=lambda: None)
    length = dict.fromkeys(("min_new_tokens", "max_new_tokens"), OPTIONS.tokens)
    MODEL.generate(PROMPT, streamer=streamer, pad_token_id=0, **length)

def bare(speak):
    first, later = [], []
    for _ in range(OPTIONS.generations):
        marks = [time.perf_counter()]
        speak(lambda: marks.append(time.perf_counter()))
        gaps = [end - start for start, end in itertools.pairwise(marks)]
        first, later = first + gaps[:1], later + gaps[1:]
    return {"prefill": statistics.median(first), "decode": statistics.median(later)}

@pytest.mark.torchperf(mode="warn")
@pytest.mark.parametrize("speak", [by_hand, by_generate])
def test_agreement(torchperf, speak):
    speak(lambda: None)
    after = bare(speak)
    for repeat in range(OPTIONS.repeats):
        torchperf.using(name=str(repeat), calls=OPTIONS.calls).generate(speak, lambda: None)
        before, after = after, bare(speak)
        for part in before:
            ours = torchperf.results[f"{repeat}.{part}"].metrics["time"]
            ratio = 2 * ours / (before[part] + after[part])
            with open("ratios.jsonl", "a") as file:
                print(json.dumps([f"{part}, {speak.__name__}", ratio]), file=file)
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--tokens", type=int, default=8, help="in each generation")
    parser.add_argument("--repeats", type=int, default=25, help="readings of each time")
    parser.add_argument("--generations", type=int, default=2, help="in each bare reading")
    parser.add_argument("--calls", type=int, default=6, help="caps the plugin's generations")
    parser.add_argument("--threads", type=int, default=1)
    options, ratios = parser.parse_args(), defaultdict(list)
    variables = {"OMP_NUM_THREADS": str(options.threads), "OPTIONS": json.dumps(vars(options))}
    with tempfile.TemporaryDirectory() as name:
        folder, environment = Path(name), {**os.environ, **variables}
        (folder / "test_tokens.py").write_text(SUITE)
        (folder / "pytest.ini").write_text("[pytest]\n")
        command = [sys.executable, "-m", "pytest"]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        for label, ratio in map(json.loads, (folder / "ratios.jsonl").read_text().splitlines()):
            ratios[label].append(ratio)
    missed = False
    for label, own in ratios.items():
        off = abs((ratio := statistics.median(own)) - 1) > 0.05
        low, _, high = statistics.quantiles(own)
        print(f"{label:22}{ratio:6.3f}   (quartiles {low:.3f} and {high:.3f}){'   MISSED' * off}")
        missed |= off
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
