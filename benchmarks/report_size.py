"""How the report scales: 2,000 measurements against 200.

usage: python benchmarks/report_size.py [--no-browser]

Targets: at most 12 times as long to write, index.html under 10 MB, and no console errors in
Chromium (which needs selenium and chromedriver). Exits with 1 if one is missed.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from pytest_torchperf._model.details import Details
from pytest_torchperf._model.footprint import KINDS, Footprint
from pytest_torchperf._model.results import MeasurementResult, TestResult, finding
from pytest_torchperf._model.serving import histogram
from pytest_torchperf._model.units import show
from pytest_torchperf._reports import folder
from pytest_torchperf._reports.document import Report

SMALL, LARGE = 200, 2000
MOST_RATIO, MOST_BYTES = 12, 10_000_000
ROUNDS = 5
STEPS = 120


def measurement(kind: str, leaks: bool, rng: random.Random) -> MeasurementResult:
    """Repeated work, which has the most to plot: its times, and its memory by step and by kind."""
    steady = rng.uniform(0.001, 0.05)
    rate = 40_000 if leaks else 0
    steps = range(1, STEPS + 1)
    calls = [(n, round(steady * rng.uniform(1, 1.2) * (5 if n < 3 else 1), 7)) for n in steps]
    series = {each: tuple(rng.randrange(10**7) for _ in range(60)) for each in KINDS}
    details = Details(
        calls=calls,
        distribution=histogram([seconds for _, seconds in calls[2:]]),
        footprint=Footprint({each: max(series[each]) for each in KINDS}, series=series),
        warmup_calls=2,
        memory={
            name: [(n, rate * n + rng.randrange(9000)) for n in steps[::2]]
            for name in ("heap", "resident")
        },
        epochs=[40, 80] if kind == "batches" else [],
    )
    metrics = {
        "time": steady,
        "warmup": 8 * steady,
        "denormals": 0.0,
        "ram_growth": rate,
        "peak_memory": rng.randrange(10**8),
        "peak_ram": rng.randrange(10**9),
        "ops": rng.randrange(2000),
        "flops": rng.randrange(10**10),
        "allocated": rng.randrange(10**8),
        "syncs": 0,
    }
    findings = [
        finding(name, "pass", f"{name} {show(name, value)} (default rule)", value=value)
        for name, value in metrics.items()
        if name in ("warmup", "denormals", "peak_memory", "ops", "flops", "allocated")
    ]
    if leaks:
        lines = ("ram_growth 39 KiB per step", "`history` holds 120 tensors.", "Fix: keep floats.")
        findings.append(finding("ram_growth", "fail", *lines, value=rate, limit=16384))
    return MeasurementResult(kind, metrics, findings, kind, details)


def report(measurements: int) -> Report:
    """One measurement to a test, and one test in twenty fails."""
    rng = random.Random(0)
    return Report(
        [
            TestResult(
                f"tests/test_models_{n // 50}.py::test_model[case-{n}]",
                "failed" if n % 20 == 0 else "passed",
                [measurement(("forward", "batches")[n % 2], n % 20 == 0, rng)],
            )
            for n in range(measurements)
        ]
    )


def seconds_to_write(results: Report, place: Path) -> float:
    start = time.perf_counter()
    folder.write(results, place)
    return time.perf_counter() - start


def console_errors(page_file: Path) -> list[str]:
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "browser"))
    from browsers import launch

    with launch("chromium") as browser:
        browser.get(f"{page_file.as_uri()}#&q=history&sort=time")
        errors = [entry["message"] for entry in browser.get_log("browser")]
        if len(browser.find_elements("css selector", ".test:not([hidden])")) != LARGE // 20:
            errors.append("the filter did not find the failed tests")
    return errors


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-browser", action="store_true", help="do not open the page")
    browse = not parser.parse_args().no_browser
    small, large = report(SMALL), report(LARGE)
    with tempfile.TemporaryDirectory() as name:
        place = Path(name)
        seconds_to_write(small, place)  # compiles the templates, which would flatter the ratio
        rounds = [
            (seconds_to_write(small, place), seconds_to_write(large, place)) for _ in range(ROUNDS)
        ]
        ratio = statistics.median(slow / quick for quick, slow in rounds)
        sizes = {file.name: file.stat().st_size for file in sorted(place.iterdir())}
        bare = (place / "index.html").read_text("utf-8").count("Plots are left out")
        errors = console_errors(place / "index.html") if browse else []
    for count, times in zip((SMALL, LARGE), zip(*rounds, strict=True), strict=True):
        print(f"{count} measurements: {statistics.median(times):.2f} s")
    print(f"ratio: {ratio:.1f} (target: at most {MOST_RATIO})")
    print(*(f"{file}: {size / 1e6:.2f} MB" for file, size in sizes.items()), sep="\n")
    print(f"measurements without plots: {bare}")
    print(f"console errors: {errors or 'none'}" if browse else "console errors: not checked")
    return int(ratio > MOST_RATIO or sizes["index.html"] >= MOST_BYTES or bool(errors))


if __name__ == "__main__":
    sys.exit(main())
