"""A baseline from another version of torch, other backends or another architecture."""

import shutil

import pytest
import torch
from baseline_samples import counted, settings

from pytest_torchperf._checks.references.counts import compare_counts
from pytest_torchperf._probes import environment

ARM = {"architecture": "arm64", "backends": (), "torch": "2.99.0"}
BACKWARD = "_scaled_dot_product_flash_attention_for_cpu_backward"


def verdicts(before, after):
    found, _ = compare_counts("m", before, after, settings(), reference="it", accept=None)
    return {each.metric: each.verdict for each in found}


def test_only_counts_that_do_not_depend_on_the_environment_are_compared():
    metrics = ("model_memory", "checkpoint_size", "flops", "ops", "peak_memory")
    before, after = dict.fromkeys(metrics, 10**6), dict.fromkeys(metrics, 2 * 10**6)
    found = verdicts(
        counted(before, operators={"mm": 1}), counted(after, ARM, operators={"bmm": 2})
    )
    assert [found[metric] for metric in metrics] == ["fail"] * 3 + ["not_comparable"] * 2
    on_gpu = verdicts(counted(before), counted(after, devices=("cuda:0",)))
    assert set(on_gpu.values()) == {"not_comparable"}


@pytest.mark.parametrize(
    ("then", "now", "verdict"),
    [
        ({"operators": {BACKWARD: 1}}, {"operators": {BACKWARD: 2}}, "fail"),
        ({"operators": {"bmm": 1}}, {"operators": {BACKWARD: 2}}, "not_comparable"),
        ({"uncounted": ("fused_mm",)}, {"operators": {"mm": 2}}, "not_comparable"),
        ({}, {"inputs": ("8x8",)}, "not_comparable"),
    ],
)
def test_flops_are_not_compared_where_the_kernel_decides_them(then, now, verdict):
    before, after = counted({"flops": 100}, **then), counted({"flops": 200}, ARM, **now)
    assert verdicts(before, after) == {"flops": verdict}


def test_the_records_that_torch_adds_to_a_small_checkpoint_fail_nothing():
    before, after = counted({"checkpoint_size": 1500}), counted({"checkpoint_size": 1900}, ARM)
    assert verdicts(before, after) == {"checkpoint_size": "not_comparable"}


KERNELS = """
import contextlib
from torch.nn.attention import SDPBackend, sdpa_kernel
def attend(x):
    return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
WORK = {
    "lstm": (nn.LSTM(8, 8, 2, bidirectional=True), (5, 2, 8)),
    "conv": (nn.Conv2d(4, 8, 3, groups=2), (2, 4, 9, 9)),
    "attention": (attend, (2, 2, 6, 8)),
}
@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("name", WORK)
def test_work(torchperf, monkeypatch, name, plain):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", not plain)
    with sdpa_kernel(SDPBackend.MATH) if plain else contextlib.nullcontext(), torch.no_grad():
        torchperf.using(calls=2).forward(WORK[name][0], torch.ones(WORK[name][1]))
"""


def test_fused_and_plain_kernels_agree_on_the_flops_that_travel(run):
    ran = run(KERNELS)
    for name in ("lstm", "conv", "attention"):
        fused, plain = (ran.metrics(f"test_work[{name}-{p}]", "forward") for p in (False, True))
        assert fused["flops"] == plain["flops"] > 0
        assert fused["ops"] < plain["ops"] or name != "attention"


SUITE = """
pytestmark = pytest.mark.torchperf(tolerance={{"saved_time": None}})
def work(torchperf, products, sums):
    def model(x):
        return [x @ x for _ in range(products)], [x.sum() for _ in range(sums)]
    torchperf.using(calls=3).forward(model, torch.ones(8, 8))
def test_a(torchperf): work(torchperf, 5, 5)
def test_b(torchperf): work(torchperf, 5, {})
def test_c(torchperf): work(torchperf, {}, 20)
"""


def test_after_an_upgrade_the_largest_change_leads(run, pytester):
    run(SUITE.format(5, 5), "--torchperf-update")
    file, version = pytester.path / ".torchperf/test_user.py.json", str(torch.__version__)
    file.write_text(file.read_text().replace(version, "1.13.0"))
    upgraded = run(SUITE.format(45, 14))
    upgraded.result.assert_outcomes(passed=2, failed=1)
    assert "another environment (torch 1.13 then" in upgraded.message("test_c", "flops")
    assert "largest change is in test_user.py::test_b: ops 50, up 400%" in " ".join(
        upgraded.result.stdout.str().split()
    )
    assert "ops 50, up 400%" in run(SUITE.format(45, 5), "--torchperf-strict").result.stdout.str()
    run(SUITE.format(45, 14), "--torchperf-update").result.stdout.fnmatch_lines(
        [
            "  added *test_b (forward: ops 10 -> 50 (+400%); torch 1.13 then, * now)",
            "  added *test_c (forward: flops 5,120 -> 14,336 (+180%); torch 1.13 then, * now)",
            "  added *test_a (forward: the same counts; *)",
        ]
    )


def test_a_laptop_takes_what_ci_recorded_in_one_step(run, pytester, monkeypatch):
    def on_laptop(source, *options):
        with monkeypatch.context() as patch:
            patch.setattr(environment, "_machine", lambda: ("Linux", "riscv64", "some"))
            return run(source, *options).result

    folder, changed = pytester.path / ".torchperf", SUITE.format(5, 14)
    run(SUITE.format(5, 5), "--torchperf-update")
    on_laptop(changed, "--torchperf-update")
    run(changed, "--torchperf-strict").result.assert_outcomes(passed=2, failed=1)
    committed = (folder / "test_user.py.json").read_bytes()
    run(changed, "--torchperf-update")
    artifact = shutil.make_archive(pytester.path / "torchperf-baselines", "zip", folder)
    (folder / "test_user.py.json").write_bytes(committed)

    shutil.unpack_archive(artifact, folder)
    run(changed, "--torchperf-strict").result.assert_outcomes(passed=3)
    on_laptop(changed, "--torchperf-strict").assert_outcomes(passed=3)
