"""Steps that differ are compared, unless something shows chance."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_torchperf._checks.references.unevenness import lengthening

SOURCE = """
import os, random
CHANGED = os.environ["CHANGED"] == "1"
pytestmark = pytest.mark.torchperf(tolerance={"saved_time": None})
square = torch.ones(32, 32)
DRAWN = [9, 3, 7, 2, 8, 4, 6, 5, 9, 3] if CHANGED else [1, 2, 1, 3, 1, 2, 3, 1, 2, 1]

def multiply(times):
    for _ in range(times):
        square @ square

def test_fails_every_step_heavier(torchperf):
    for number in torchperf.batches(range(12)):
        multiply(number % 2 + (4 if CHANGED else 1))

def test_fails_only_the_rare_step_heavier(torchperf):
    for number in torchperf.batches(range(12)):
        multiply((9 if CHANGED else 3) if number % 2 == 0 else 1)

def test_fails_with_dropout_and_a_logged_loss(torchperf):
    for number in torchperf.batches(range(12)):
        multiply(number % 2 + (4 if CHANGED else 1))
        nn.functional.dropout(square).sum().item()

def test_fails_seeded_sampling(torchperf):
    torch.manual_seed(0)
    for _ in torchperf.batches(range(12)):
        multiply((1 + int(torch.rand(1).item() * 5)) * (2 if CHANGED else 1))

def test_fails_decoder_is_given_the_whole_sequence():
    model, tokens = net(), torch.ones(20, 8)
    with torch.no_grad():
        for number in range(12):
            model(tokens[-1:] if number and not CHANGED else tokens)
            tokens = torch.cat([tokens, tokens[:1]])

def test_passes_longer_prompt():
    model, tokens = net(), torch.ones(40 if CHANGED else 20, 8)
    with torch.no_grad():
        for number in range(12):
            model(tokens)
            tokens = torch.cat([tokens, tokens[:1]])

def test_passes_drawn_beforehand(torchperf):
    for times in torchperf.batches(DRAWN):
        multiply(times)

def test_passes_drawn_in_each_step(torchperf):
    random.seed(int(CHANGED))
    for _ in torchperf.batches(range(12)):
        multiply(random.randint(5, 9) if CHANGED else random.randint(1, 4))

def test_passes_ragged():
    model = net()
    with torch.no_grad():
        for rows in DRAWN:
            model(torch.ones(rows, 8))
"""


def test_only_signs_of_chance_excuse_a_rise(run, monkeypatch):
    monkeypatch.setenv("CHANGED", "0")
    assert run(SOURCE, "--torchperf-update").result.ret == 0
    assert run(SOURCE).result.ret == 0
    monkeypatch.setenv("CHANGED", "1")
    done = run(SOURCE)
    assert len(done.tests) == 9
    for test in done.tests:
        expected = "fail" if "fails" in test else "not_comparable"
        assert expected in done.verdicts(test, "flops"), test
        assert done.outcome(test) == ("failed" if "fails" in test else "passed"), test
    rare = done.message("test_fails_only_the_rare_step_heavier", "flops")
    assert "589,824, up 200% from 196,608 in the baseline, in one of its uneven steps" in rare


@given(st.integers(1, 99), st.integers(1, 9), st.integers(4, 8))
def test_inputs_that_lengthen_evenly_are_recognized(start, gain, steps):
    inputs = [f"[2, {start + gain * step}] [7]" for step in range(steps)]
    assert lengthening(inputs) == f"[., +{gain}] [.]"
    assert lengthening(inputs[::-1]) == ""
    assert lengthening([*inputs, inputs[-1]]) == ""


@pytest.mark.parametrize("inputs", [[""] * 4, ["[1]"] * 4, ["[1]", "[2]", "[3] [1]", "[4]"]])
def test_other_inputs_do_not_lengthen(inputs):
    assert lengthening(inputs) == ""
