"""`make demo` succeeds only when every example does as it should."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
DEMO = runpy.run_path(str(EXAMPLES / "demo.py"))
LEAK, CURE = "test_loss_summed_as_a_tensor", "test_loss_summed_as_a_number"


def review(**changed):
    """Reviews a flawless run, but for the changed tests' outcomes and failed metrics."""
    outcomes = {}
    for fault, metric, cure in DEMO["CASES"]:
        outcomes |= {fault: ("failed", [metric]), cure: ("passed", [])}
    tests = [
        {
            "id": f"test_example.py::{name}",
            "outcome": did[0],
            "measurements": [{"findings": [{"metric": m, "verdict": "fail"} for m in did[1]]}],
        }
        for name, did in (outcomes | changed).items()
        if did is not None
    ]
    return DEMO["review"]({"tests": tests})


def test_a_flawless_run_succeeds_with_or_without_a_gpu():
    assert review()
    assert review(**dict.fromkeys(DEMO["NEEDS_GPU"], ("skipped", [])))


@pytest.mark.parametrize(
    ("name", "did"),
    [
        (LEAK, ("passed", [])),
        (LEAK, ("passed", ["ram_growth"])),
        (LEAK, ("failed", [])),
        (LEAK, ("failed", ["warmup"])),
        (LEAK, ("skipped", [])),
        (LEAK, None),
        (CURE, ("failed", ["ram_growth"])),
        (CURE, ("skipped", [])),
        (CURE, None),
    ],
)
def test_anything_else_does_not(name, did):
    assert not review(**{name: did})


def test_every_example_is_reviewed():
    source = "".join(path.read_text("utf-8") for path in EXAMPLES.glob("test_*.py"))
    reviewed = [name for fault, _, cure in DEMO["CASES"] for name in (fault, cure)]
    assert sorted(re.findall(r"^def (test_\w+)", source, re.MULTILINE)) == sorted(reviewed)
