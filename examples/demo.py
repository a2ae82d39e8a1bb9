"""Runs the examples. Exits 0 only if each planted fault was caught and each cure passed."""

import json
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent
REPORT = Path("torchperf-report").resolve()

#: Each fault, the metric that has to catch it, and its cure.
CASES = (
    ("test_constructor_retries_a_download", "time", "test_constructor_stays_offline"),
    ("test_first_request_starts_cuda", "startup", "test_cuda_started_beforehand"),
    ("test_table_built_on_first_call", "warmup", "test_table_built_with_the_model"),
    ("test_checkpoint_as_trained", "denormals", "test_checkpoint_cleaned"),
    ("test_loss_summed_as_a_tensor", "ram_growth", "test_loss_summed_as_a_number"),
    ("test_plain_unet", "failed_sizes", "test_padded_unet"),
    ("test_generation_without_a_cache", "flops", "test_generation_with_a_cache"),
    ("test_log_flushed_every_8_requests", "p95", "test_log_flushed_every_500_requests"),
    ("test_pruned_with_masks", "speedup", "test_pruned_to_smaller_layers"),
    ("test_trained_in_float32", "total_memory", "test_trained_in_bfloat16"),
)
NEEDS_GPU = {"test_first_request_starts_cuda", "test_cuda_started_beforehand"}


def failed_metrics(test):
    findings = (found for each in test["measurements"] for found in each["findings"])
    return {found["metric"] for found in findings if found["verdict"] == "fail"}


def judge(name, test, metric):
    """Whether the test did as it should, and a word for it. A cure has no `metric`."""
    if test is None:
        return False, "did not run"
    if test["outcome"] == "skipped":
        return name in NEEDS_GPU, "skipped: needs a GPU" if name in NEEDS_GPU else "skipped"
    if metric is None:
        return test["outcome"] == "passed", test["outcome"]
    caught = test["outcome"] == "failed" and metric in failed_metrics(test)
    return caught, f"caught by {metric}" if caught else f"not caught by {metric}"


def review(results):
    """Prints a line for each example, and returns whether all did as they should."""
    tests = {test["id"].rpartition("::")[2]: test for test in results["tests"]}
    all_well = True
    for fault, metric, cure in CASES:
        for role, name, expected in (("fault", fault, metric), ("cure", cure, None)):
            well, word = judge(name, tests.get(name), expected)
            print(f"{'ok' if well else 'WRONG':5} {role:5} {name:36} {word}")
            all_well &= well
    return all_well


def main():
    results = REPORT / "results.json"
    results.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pytest", str(EXAMPLES), f"--torchperf-report-dir={REPORT}"]
    status = subprocess.run([*command, "-rN", *sys.argv[1:]], check=False).returncode
    if status not in (0, 1) or not results.exists():
        return f"pytest did not finish the examples (exit status {status})"
    print("\nThe failures above are the planted faults:")
    if not review(json.loads(results.read_text("utf-8"))):
        return "Some examples did not do as they should."
    print(f"\nOpen {REPORT / 'index.html'} for the plots.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
