"""Results with every kind of content, built without measuring anything."""

import math

from pytest_torchperf._model.details import Change, Details, Interval, SizeResult, Standing
from pytest_torchperf._model.evidence import Environment
from pytest_torchperf._model.results import (
    Finding,
    MeasurementResult,
    StoredFinding,
    TestResult,
    finding,
)
from pytest_torchperf._reports.document import Report

MACHINE = Environment("2.13.0", "3.11.9", "Linux", "x86_64", "Some CPU", 4, ("mkldnn",))
HOSTILE = "<script>alert(1)</script>|`*_[x](y)\x1b[31m\r\n::error::no ##[error]\ud800%0A\"'&\\"


def measured(name="forward", *findings, kind=None, details=None, **metrics):
    kind = name if kind is None else kind
    return MeasurementResult(name, metrics, list(findings), kind, details or Details())


def result(name, *measurements, outcome="passed"):
    return TestResult(f"test_model.py::{name}", outcome, list(measurements), "test_model.py", 7)


def over(metric="time", value=0.03, limit=0.02, *lines):
    return finding(metric, "fail", *(lines or [f"{metric} is over"]), value=value, limit=limit)


def within(metric="time", value=0.01, limit=0.02):
    return finding(metric, "pass", f"{metric} is within its limit", value=value, limit=limit)


def failing(name, value=0.03, outcome="failed"):
    return result(name, measured("forward", over(value=value), time=value), outcome=outcome)


def passing(name, time=0.01):
    return result(name, measured("forward", within(value=time), time=time, peak_memory=1 / time))


def leak():
    steps = range(0, 121, 2)
    details = Details(
        calls=[(i, 0.001 + 0.0002 * math.sin(i)) for i in range(1, 121)],
        memory={
            "heap": [(i, i * 8400) for i in steps],
            "resident": [(i, i // 16 * 131072) for i in steps],
            "workers": [(i, i % 40 * 300) for i in steps],
        },
        epochs=[40, 80],
    )
    found = over(
        "ram_growth",
        8400,
        None,
        "ram_growth 8.2 KiB per step for 120 steps",
        "`epoch_loss` holds an autograd graph that gains 14 nodes a step.",
        "Fix: add loss.item(), not loss.",
    )
    batches = measured("batches", found, details=details, time=0.001, ram_growth=8400, ops=61)
    return result("test_leak", batches, outcome="failed")


def inference():
    details = Details(
        calls=[(1, 0.4), (2, 0.05), *((i, 0.03 + i % 3 / 1000) for i in range(3, 40))],
        warmup_calls=2,
        denormals={"weights": {"features.3.weight": 0.62, "head.weight": 0.04}},
        changes=[
            Change("flops", "module", "features.3", 2e6, 4e6),
            Change("flops", "operator", "aten.mm", 3e6, 2.5e6),
        ],
        intervals=[Interval("time", 0.06, 0.04, 0.08, 5)],
    )
    return result(
        "test_inference",
        measured("construct", time=0.2, startup=1.5),
        measured("load", time=0.1, read_time=0.07, copy_time=0.03),
        measured(
            "forward",
            over(),
            within("warmup", 0.39, 1),
            details=details,
            time=0.03,
            warmup=0.39,
            flops=6.5e6,
            peak_memory=3e6,
        ),
        outcome="failed",
    )


def sweep():
    sizes = [
        *(SizeResult((n,), {"time": n / 1e5, "peak_memory": 4 * n * n}) for n in (64, 128, 256)),
        SizeResult((512,), {}, error="RuntimeError: shapes cannot be multiplied"),
        SizeResult((4096,), {"peak_memory": 4 * 4096**2}, predicted=True),
    ]
    note = finding("memory_exponent", "note", "memory grows with the square of size", value=2)
    return result(
        "test_sweep", measured("sweep", note, details=Details(sizes=sizes), memory_exponent=2)
    )


def everything():
    short = finding("ram_growth", "inconclusive", "ram_growth needs 20 steps, and 5 ran")
    missing = finding("ops", "no_baseline", "ops has no baseline")
    tests = [
        passing("test_small", 0.001),
        sweep(),
        inference(),
        result("test_short", measured("batches", short, missing, time=0.002)),
        leak(),
        failing("test_lenient", outcome="passed"),
        passing("test_big", 2.0),
        result("test_idle", measured("test", time=0.0001)),
    ]
    return Report(tests, [MACHINE], unjudged=["test_model.py::test_idle"])


def hostile(word=HOSTILE):
    """`word` in every place where text can be."""
    details = Details(
        memory={word: [(0, 0), (9, 90)]},
        denormals={word: {word: 0.5}},
        device_copies={word: 5},
        sizes=[SizeResult((1,), {word: 1, f"copied[{word}]": 1}, error=word)],
        changes=[Change(word, "module", word, 1, 2)],
        intervals=[Interval(word, 0.1, 0, 0.2, 3)],
        against=Standing(word, word, "not_compared", word, word, [word]),
    )
    findings = [
        Finding.restored(
            StoredFinding(word, verdict, 2, 1, word or "s", f"{word}\n{word}\nFix: {word}")
        )
        for verdict in ("fail", "note", "inconclusive", "pass", "not_comparable")
    ]
    each = MeasurementResult(word, {word: 1, "time": 1}, findings, word, details)
    tests = [
        TestResult(word, end, [each], word, 1, word, word) for end in ("failed", "passed", word)
    ]
    machine = Environment(word, word, word, word, word, 1, (word,), {word: word})
    return Report(tests, [machine], [word], [word], other_failures=[word])
