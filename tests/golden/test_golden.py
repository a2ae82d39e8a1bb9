"""What the examples report and record, less all that a clock or the machine decides.

To accept a change, delete the golden file and run this once.
"""

import json
import platform
import re
import shutil
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
EXACT = ("ops", "flops", "allocated", "peak_memory", "syncs", "checkpoint_size", "failed_sizes")
REPEATABLE = (*EXACT, "denormals", "memory_exponent", "flops_exponent")
#: They follow the machine, and the version of Python.
PASSING = ("times", "python_calls")
QUANTITY = re.compile(r"\d[\d,.]*(x| [KMG]iB| B| million| G)?")
FREE = re.compile(r"[\d.]+ [KMGT]iB(?= are free)|(?<=room for )[\d.]+ [KMGT]iB")

pytestmark = pytest.mark.skipif(
    (torch.__version__, platform.machine()) != ("2.13.0+cpu", "x86_64"),
    reason="counts depend on the build of torch",
)


def lasting(measurement):
    findings = [
        [found["metric"], found["verdict"], found["unit"], lines(found)]
        for found in measurement["findings"]
        if (found["metric"] in REPEATABLE and "taken for the baseline" not in found["message"])
        or (found["metric"], found["verdict"]) == ("ram_growth", "fail")
    ]
    metrics = {name: value for name, value in measurement["metrics"].items() if name in EXACT}
    return {"kind": measurement["kind"], "metrics": metrics, "findings": findings}


def lines(found):
    if found["metric"] in EXACT:
        return FREE.sub("N", found["message"]).splitlines()
    kept = [line for line in found["message"].splitlines() if "heap fragments" not in line]
    return [QUANTITY.sub("N", line) for line in kept]


def untimed(value):
    if isinstance(value, dict):
        return {key: untimed(each) for key, each in value.items() if key not in PASSING}
    if isinstance(value, list):
        return [untimed(each) for each in value if not isinstance(each, dict) or each["counts"]]
    return value


def test_the_examples_report_and_record_what_they_did(pytester, monkeypatch):
    shutil.copytree(HERE.parent.parent / "examples", pytester.path, dirs_exist_ok=True)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    pytester.runpytest_subprocess(
        "--torchperf-report", "--torchperf-update", "--torchperf-mode=warn"
    )
    tests = json.loads(Path("torchperf-report/results.json").read_text("utf-8"))["tests"]
    stored = {
        file.name: untimed(json.loads(file.read_text("utf-8"))["tests"])
        for file in sorted(Path(".torchperf").glob("*.json"))
    }
    seen = {
        "results.json": {
            test["id"]: {each["name"]: lasting(each) for each in test["measurements"]}
            for test in tests
        },
        "baselines.json": {
            f"{file}::{test}::{name}": entries
            for file, by_test in stored.items()
            for test, measurements in by_test.items()
            for name, entries in measurements.items()
            if entries
        },
    }
    missing = [name for name in seen if not (HERE / name).exists()]
    for name in missing:
        (HERE / name).write_text(json.dumps(seen[name], indent=1) + "\n", "utf-8")
    assert not missing, "recorded now"
    assert seen == {name: json.loads((HERE / name).read_text("utf-8")) for name in seen}
