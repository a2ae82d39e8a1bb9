"""`hidden_syncs`, `collectives` and `collective_bytes`."""

import pytest
import torch
from waiting_calls import CALLS

needs_gloo = pytest.mark.skipif(not torch.distributed.is_available(), reason="needs distributed")
GROUPS = """
    import torch.distributed as dist

    @pytest.fixture
    def alone():
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        yield
        dist.destroy_process_group()

    @pytest.fixture
    def mesh():
        from torch.testing._internal.distributed.fake_pg import FakeStore
        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=4)
        yield dist.init_device_mesh("cpu", (4,))
        dist.destroy_process_group()
"""


def test_what_counts_as_a_hidden_sync(run):
    done = run(
        CALLS
        + """
    @pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
    def test_each(torchperf, mode):
        with mode():
            calls = calls_on("cpu")
            seen = {name: measured(torchperf, call) for name, (_, call) in calls.items()}
        expected = {name: waits for name, (waits, _) in calls.items()}
        assert {name: each["hidden_syncs"] for name, each in seen.items()} == expected
        assert not any(each["syncs"] or "collectives" in each for each in seen.values())

    @pytest.mark.torchperf(max_hidden_syncs=0)
    def test_limit(torchperf):
        x = torch.ones(4, requires_grad=True)
        def loss():
            kept = x[x > 0]
            kept.sum().backward()
        measured(torchperf, loss)
    """
    )
    done.result.assert_outcomes(passed=2, failed=1)
    message = done.message("test_limit", "hidden_syncs")
    assert message.endswith("`kept = x[x > 0]`: 2 (index, index_put)")


def test_copies_to_the_host_on_fake_devices():
    from pytest_torchperf._probes.operators.calls import Call, describe
    from pytest_torchperf._probes.operators.waits import WAITS

    with torch._subclasses.FakeTensorMode() as mode:
        far = torch._subclasses.FakeTensor(
            mode, torch.empty(2, device="meta"), torch.device("xla:0")
        )
    near, aten = torch.ones(2), torch.ops.aten

    def waits(func, *args, out=near, **kwargs):
        operator = describe(func.default)
        return WAITS[operator.name](Call(operator, args, kwargs, [], out))

    assert [waits(aten._to_copy, far), waits(aten.copy_, near, far)] == [True, True]
    assert not waits(aten._to_copy, far, non_blocking=True)
    assert not waits(aten.copy_, near, far, True)
    assert not waits(aten._to_copy, near)
    assert not waits(aten._to_copy, near, out=far)


@needs_gloo
def test_collectives_and_their_bytes(run):
    done = run(
        GROUPS
        + """
    def test_by_hand(torchperf, mesh):
        part, whole = torch.ones(10), torch.ones(40)
        def call():
            dist.all_reduce(part)
            dist.all_gather(list(whole.chunk(4)), part)
            dist.reduce_scatter(part, list(whole.chunk(4)))
            dist.barrier()
        torchperf.using(calls=2).forward(call)

    def test_none(torchperf, alone):
        torchperf.using(calls=2).forward(net(), torch.ones(4, 8))

    @pytest.mark.torchperf
    def test_ddp(alone):
        model = nn.parallel.DistributedDataParallel(net())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for x, y in data(6):
            step(model, optimizer, x, y)

    def test_inside_an_operator(torchperf, mesh):
        from torch.distributed.tensor import DTensor, Partial
        x = DTensor.from_local(torch.ones(100), mesh, [Partial()])
        torchperf.using(calls=2).forward(torch.relu, x)

    def sharded(mesh):
        from torch.distributed.fsdp import fully_shard
        layers = [nn.Linear(64, 64, bias=False) for _ in range(17)]
        for layer in layers[1:]:
            fully_shard(layer, mesh=mesh)
        return fully_shard(nn.Sequential(*layers), mesh=mesh)

    @pytest.mark.filterwarnings("ignore")
    def test_fsdp(torchperf, mesh):
        model = sharded(mesh)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for x in torchperf.batches([torch.ones(1, 64)] * 4):
            step(model, optimizer, x, x)
        with torch.no_grad():
            torchperf.using(calls=2).forward(model, x)
    """
    )

    def of(test, name):
        metrics = done.metrics(test, name)
        return metrics["collectives"], metrics["collective_bytes"]

    done.result.assert_outcomes(passed=5)
    assert of("test_by_hand", "forward") == (4, 40 + 160 + 160)
    assert of("test_none", "forward") == (0, 0)
    assert of("test_ddp", "forward") == (0, 0)  # not the broadcasts that lay out its buckets
    assert of("test_ddp", "train") == (1, 4 * 321)
    assert of("test_inside_an_operator", "forward") == (1, 400)
    layer = 4 * 64 * 64
    # Each layer is gathered twice and scattered once; the root's stays gathered for backward.
    assert of("test_fsdp", "batches") == (50, 50 * layer)
    for name in ("batches", "forward"):
        assert done.metrics("test_fsdp", name)["model_memory"] == 17 * layer // 4
    # Shards and their gradients, and a few layers whole: never all of them.
    assert 17 * layer / 2 < done.metrics("test_fsdp", "batches")["total_memory"] < 15 * layer
