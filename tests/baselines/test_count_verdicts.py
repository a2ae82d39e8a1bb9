from dataclasses import replace

import pytest
from baseline_samples import counted, settings

from pytest_torchperf._checks.references.counts import compare_counts
from pytest_torchperf._model.topics import topic_of


def compare(before, after, **arguments):
    findings, _ = compare_counts(
        "forward", before, after, settings(**arguments), reference="the baseline", accept="ACCEPT"
    )
    return {found.metric: found for found in findings}


@pytest.mark.parametrize(
    ("metric", "old", "new", "arguments", "verdict"),
    [
        ("ops", 100, 105, {}, "pass"),
        ("ops", 100, 106, {}, "fail"),
        ("ops", 100, 97, {}, "pass"),
        ("ops", 100, 50, {}, "note"),
        ("ops", 100, 102, {"tolerance": {"ops": "1%"}}, "fail"),
        ("ops", 100, 150, {"tolerance": {"ops": "50%"}}, "pass"),
        ("ops", 100, 150, {"max_ops": 1000}, "fail"),
        ("ops", 100, 150, {"max_ops": {"other": None}}, "fail"),
        ("syncs", 0, 0.1, {}, "fail"),
        ("syncs", 0.333, 1 / 3, {}, "pass"),
        ("syncs", 1, 3, {"tolerance": {"syncs": 2}}, "pass"),
        ("allocated", 0, 1024, {"tolerance": {"allocated": "1KiB"}}, "pass"),
        ("memory_exponent", 1.0, 1.15, {}, "pass"),
        ("memory_exponent", 1.0, 2.0, {}, "fail"),
    ],
)
def test_verdict(metric, old, new, arguments, verdict):
    found = compare(counted({metric: old}), counted({metric: new}), **arguments)[metric]
    assert found.verdict == verdict
    assert found.message.endswith("ACCEPT") == (verdict != "pass")


@pytest.mark.parametrize(
    "arguments", [{"max_ops": None}, {"max_ops": {"forward": None}}, {"tolerance": {"ops": None}}]
)
def test_a_metric_can_be_switched_off(arguments):
    assert compare(counted({"ops": 1}), counted({"ops": 9}), **arguments) == {}


@pytest.mark.parametrize(
    ("after", "reason"),
    [
        ({"environment": {"torch": "2.14.0"}}, "torch 2.13 then, 2.14 now"),
        ({"environment": {"architecture": "aarch64"}}, "architecture x86_64 then, arm64 now"),
        ({"environment": {"backends": ("mkl",)}}, "backends mkl+mkldnn then, mkl now"),
        ({"devices": ("cpu", "cuda:1")}, "device cpu then, cuda now"),
        ({"inputs": ("8x8",)}, "were 4x8 and are now 8x8"),
        ({"inputs": ("4x8", "4x9")}, "input shapes vary"),
        ({"varies": True}, "varies from call to call"),
        ({"decisions": {"a.py: if done:": "T"}}, "another path at a.py: if done:"),
    ],
)
def test_what_may_not_be_compared_shows_its_difference(after, reason):
    before = counted({"ops": 10}, decisions={"a.py: if done:": "F"})
    found = compare(before, counted({"ops": 20}, **after))["ops"]
    assert found.verdict == "not_comparable"
    assert "up 100% from 10" in found.message
    assert reason in found.message


def test_another_machine_system_and_patch_release_are_compared():
    other = {"torch": "2.13.1", "architecture": "AMD64", "system": "Windows", "processor": "Xeon"}
    found = compare(counted({"ops": 10}), counted({"ops": 20}, other))["ops"]
    assert found.verdict == "fail"
    assert "torch 2.13.0+cpu -> 2.13.1" in found.message


def test_a_new_branch_on_data_is_no_excuse():
    after = counted({"ops": 20}, decisions={"a.py: if done:": "T"})
    assert compare(counted({"ops": 10}), after)["ops"].verdict == "fail"


def test_a_metric_on_one_side_only():
    full, bare = counted({"ops": 1, "graph_breaks": 2}), counted({})
    lost = {metric: found.verdict for metric, found in compare(full, bare).items()}
    gained = {metric: found.verdict for metric, found in compare(bare, full).items()}
    assert lost == {"ops": "not_comparable"}
    assert gained == {"ops": "no_baseline", "graph_breaks": "note"}


def blamed(before, after):
    message = compare(counted(modules=before), counted(modules=after))["flops"].message
    return [line.removeprefix("module ") for line in message.splitlines() if "module " in line]


def blocks(count, attention=100, mlp=100):
    parts = {"attention.query": attention, "attention.key": attention, "mlp": mlp}
    return {f"blocks.{i}.{part}": flops for i in range(count) for part, flops in parts.items()}


def test_modules_come_largest_first():
    lines = blamed({"a.x": 10, "b.y": 10, "c": 10}, {"a.x": 20, "b.y": 90, "c": 10})
    assert lines == ["b.y: +80 (10 -> 90)", "a.x: +10 (10 -> 20)"]


def test_a_change_in_every_block_is_laid_on_their_parent():
    [line] = blamed(blocks(12), blocks(12, mlp=200))
    assert line == "blocks: +1,200 (3,600 -> 4,800), over 12 modules, most in blocks.N.mlp"


def test_a_new_block_is_named_once():
    assert blamed(blocks(2), blocks(3)) == ["blocks.2: +300 (0 -> 300), over 3 modules"]


def test_a_replaced_module_shows_beside_its_replacement():
    assert blamed({"old": 50}, {"new": 80}) == ["new: +80 (0 -> 80)", "old: -50 (50 -> 0)"]


def test_a_folded_row_points_to_its_largest_module():
    [line] = blamed({"head": 50, "blocks.*": 20}, {"head": 50, "blocks.1": 10, "blocks.2.a": 70})
    assert line == "blocks.*: +60 (20 -> 80), largest now blocks.2.a at 70"


def test_what_else_changed():
    before = counted(
        {"flops": 10},
        {"packages": {"timm": "1.0", "einops": "0.8"}},
        operators={"flash": 10, "stack": 0},
        dtypes=("float16",),
        grad_mode="no_grad",
    )
    after = counted(
        {"flops": 30},
        {"packages": {"timm": "1.1"}},
        operators={"bmm": 30},
        dtypes=("float32",),
        grad_mode="grad",
    )
    assert compare(before, after)["flops"].message.splitlines() == [
        "flops 30, up 200% from 10 in the baseline (limit 10.5, +5%)",
        "Grad mode changed: no_grad -> grad.",
        "Dtypes changed: float16 -> float32.",
        "Kernel changed: flash -> bmm.",
        "operator bmm: +30 (0 -> 30)",
        "operator flash: -10 (10 -> 0)",
        "Operators no longer run: stack.",
        "New operators: bmm.",
        "Versions changed: timm 1.0 -> 1.1.",
        "To accept the change: ACCEPT",
    ]


@pytest.mark.parametrize(
    ("work", "kind", "said"),
    [
        ({"operators": {"bernoulli_": 0}}, "eval", "as dropout does: bernoulli_."),
        ({"lengthening": "[., +1]"}, "eval", "grow at each step, as [., +1]"),
        ({"grad_mode": "grad"}, "phase", "Grad mode changed"),
        ({"grad_mode": "grad", "operators": {"bernoulli_": 0}}, "construct", None),
    ],
)
def test_what_most_likely_explains_a_rise(work, kind, said):
    before = counted({"ops": 10}, grad_mode="no_grad")
    after = replace(counted({"ops": 30}, **{"grad_mode": "no_grad", **work}), kind=kind)
    switches = [line for line in compare(before, after)["ops"].body if topic_of(line) == "switch"]
    assert [said in line for line in switches] == ([True] if said else [])


def test_a_decoder_that_gained_a_cache_is_not_said_to_have_lost_it():
    before = counted({"ops": 10}, lengthening="[., +1] [., +1]")
    after = counted({"ops": 30}, lengthening="[., .] [., +1]")
    assert "cache" not in compare(before, after)["ops"].message
    assert (
        "cache" in compare(counted({"ops": 5}, lengthening="[., .] [., +1]"), before)["ops"].message
    )


def test_only_the_new_sync_is_blamed_although_lines_moved():
    before = counted({"syncs": 1}, syncs={"a.py:3: log(loss.item())": 1})
    after = counted({"syncs": 5}, syncs={"a.py:9: log(loss.item())": 1, "a.py:4: n.item()": 4})
    assert compare(before, after)["syncs"].message.splitlines()[1:-1] == [
        "a.py:4: n.item() (0 -> 4)"
    ]


def test_a_new_sync_comes_before_the_operators_that_it_adds():
    found = compare(counted({"ops": 10, "syncs": 0}), counted({"ops": 20, "syncs": 5}))
    assert list(found) == ["syncs", "ops"]


@pytest.mark.parametrize(
    ("modules", "reads", "metric", "verdict"),
    [
        ({"a": 30}, 3, "flops", "not_comparable"),  # the loop ran longer
        ({"a": 30}, 1, "flops", "fail"),  # each turn got heavier
        ({"a": 10, "b": 20}, 3, "flops", "fail"),  # the model got deeper
        ({"a": 10}, 3, "syncs", "fail"),  # more reads of the same work
    ],
)
def test_a_loop_that_a_float_or_list_may_have_ended(modules, reads, metric, verdict):
    def loop(modules, reads):
        flops = sum(modules.values())
        syncs = {"a.py:3: ids = x.tolist()": reads}
        metrics = {"flops": flops, "syncs": reads}
        return counted(metrics, modules=modules, operators={"mm": flops}, syncs=syncs)

    assert compare(loop({"a": 10}, 1), loop(modules, reads))[metric].verdict == verdict


def test_an_interrupted_loop_that_never_had_counts_has_lost_none():
    now = replace(counted({}), work=None, interrupted=True)
    assert compare(counted({"recompiles": 0, "graph_breaks": 0}), now) == {}
    assert compare(counted({"flops": 8, "syncs": 0}), now).keys() == {"ops"}
