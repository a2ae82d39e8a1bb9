"""A failure says what was switched since the baseline."""

import json

import pytest

from pytest_torchperf._checks.references.switches import _frozen

SOURCE = """
    import contextlib
    import torch.distributed as dist
    from torch.utils.checkpoint import checkpoint

    CHANGED = {changed}
    pytestmark = pytest.mark.torchperf

    def fit(model, optimizer=None, within=contextlib.nullcontext, forward=None):
        optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
        for x, y in data(6):
            with within():
                step(forward or model, optimizer, x, y)

    def maybe_checkpointed(part, x, reentrant):
        return checkpoint(part, x, use_reentrant=reentrant) if CHANGED else part(x)

    def test_checkpointing():
        model = net()
        fit(model, forward=lambda x: maybe_checkpointed(model, x, False))

    def test_checkpointing_of_a_function():
        model = net()
        fit(model, forward=lambda x: maybe_checkpointed(lambda y: y.exp().sin(), model(x), True))

    def test_frozen():
        blocks = [{{"base": nn.Linear(8, 8), "adapter": nn.Linear(8, 8)}} for _ in "ab"]
        model = nn.Sequential(*map(nn.ModuleDict, blocks))
        for block in model:
            block.base.requires_grad_(CHANGED)
        fit(model, forward=lambda x: sum(b.base(x) + b.adapter(x) for b in model)[:, :1])

    def test_autocast():
        fit(net(), within=lambda: torch.autocast("cpu", enabled=CHANGED))

    def test_fused():
        model = net()
        fit(model, torch.optim.Adam(model.parameters(), fused=not CHANGED))

    def test_mode(torchperf):
        model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 8)).eval()
        model[1].train(CHANGED)
        torchperf.using(calls=4).forward(model, torch.ones(4, 8))

    def test_layout(torchperf):
        layout = torch.contiguous_format if CHANGED else torch.channels_last
        model, x = nn.Conv2d(4, 4, 3).to(memory_format=layout), torch.ones(1, 4, 8, 8)
        x = x.to(memory_format=layout)
        last = torch.channels_last
        torchperf.using(calls=4).forward(lambda: model(x).contiguous(memory_format=last))

    def test_compiled(torchperf):
        def work(x):
            return (x.sin() + 1).clone() if CHANGED else x.sin() + 1
        run = work if CHANGED else torch.compile(work, backend="eager")
        torchperf.using(calls=4).forward(run, torch.ones(4))

    def test_no_sync():
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        try:
            model = nn.parallel.DistributedDataParallel(net())
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for _ in range(8):
                for last in (False, True):
                    with contextlib.nullcontext() if last or CHANGED else model.no_sync():
                        model(torch.ones(4, 8)).sum().backward()
                optimizer.step()
        finally:
            dist.destroy_process_group()
"""
SAID = {
    "test_checkpointing": "Activation checkpointing was off, and is now on.",
    "test_checkpointing_of_a_function": "Activation checkpointing was off, and is now on.",
    "test_frozen": "Parameters with requires_grad=False: 4 in N.base -> none.",
    "test_autocast": "Autocast was off, and is now on.",
    "test_fused": "The optimizer's step was fused, and is now plain.",
    "test_mode": "Train or eval mode changed: eval -> eval, but train in Dropout.",
    "test_layout": "Memory layout changed: channels_last -> contiguous.",
    "test_compiled": "torch.compile: the work ran compiled, and now runs eager.",
    "test_no_sync": "DDP's no_sync() covered 50% of the forward passes, and now covers 0%.",
}
TIMED = """
    @pytest.mark.torchperf
    def test_it(torchperf, request):
        request.addfinalizer(lambda threads=torch.get_num_threads(): torch.set_num_threads(threads))
        torch.set_num_threads({threads})
        model = nn.Linear(8, {width}).train({training})
        torchperf.using(calls=20).forward(lambda: (model(torch.ones(8)), spend({seconds})))
"""


def timed(**changes):
    return TIMED.format(**{"threads": 1, "width": 8, "training": False, "seconds": 0.02} | changes)


def test_each_switch_is_named_first_and_alone(run):
    run(SOURCE.format(changed=False), "--torchperf-update")
    ran = run(SOURCE.format(changed=True))
    for test, sentence in SAID.items():
        failures = [found for found in ran.findings(test, "ops") if found["verdict"] == "fail"]
        lines = failures[-1]["message"].split("\n")
        assert lines[1] == sentence, test
        assert not set(lines[2:]) & set(SAID.values())


@pytest.mark.parametrize("is_old", [False, True])
def test_a_time_names_a_switch_unless_the_baseline_lacks_it(run, spend, pytester, is_old):
    run(timed(), "--torchperf-update")
    if is_old:
        [file] = (pytester.path / ".torchperf").rglob("*.json")
        document = json.loads(file.read_text())
        del document["tests"]["test_it"]["forward"][0]["work"]["switches"]
        file.write_text(json.dumps(document))
    ran = run(timed(training=True, seconds=0.1))
    assert ran.verdicts("test_it", "time") == {"fail"}
    assert ("mode changed: eval -> train." in ran.message("test_it", "time")) != is_old


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("4 in embed, head", "2 in embed", "4 -> 2. No longer frozen: head."),
        ("53 outside h.N.lora", "52 outside h.N.lora, wte", "53 -> 52. No longer frozen: wte."),
        ("2 in embed", "2 in head", "2 -> 2. No longer frozen: embed. Now frozen: head."),
        ("24 in h.N", "12 in h.N", "24 in h.N -> 12 in h.N."),
        ("9 in a, b, ...", "8 in b, c, ...", "9 in a, b, ... -> 8 in b, c, ...."),
        ("all", "none", "all -> none."),
    ],
)
def test_frozen_parameters_are_told_by_what_differs(old, new, said):
    assert _frozen(old, new) == f"Parameters with requires_grad=False: {said}"


def test_threads_fail_no_count_but_are_named_beside_one_that_fails(run, spend):
    run(timed(), "--torchperf-update")
    assert run(timed(threads=2)).outcome("test_it") == "passed"
    assert "Threads went from 1 to 2." in run(timed(threads=2, width=16)).message(
        "test_it", "flops"
    )
