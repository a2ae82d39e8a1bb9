"""`model_memory` and `total_memory`, against figures worked out by hand."""

#: Of `net()`: 8 * 32 + 32 + 32 + 1 values.
NET = 4 * 321


def kinds(done, test, name):
    return done.measurement(test, name)["details"]["footprint"]["kinds"]


def test_the_weights_that_count(run):
    done = run("""
        def infer(torchperf, model, x=torch.ones(4, 8)):
            with torch.no_grad():
                torchperf.using(calls=2).forward(model, x)

        def test_tied(torchperf):
            model = nn.Sequential(nn.Embedding(100, 8), nn.Linear(8, 100, bias=False))
            model[1].weight = model[0].weight
            infer(torchperf, model, torch.arange(4))

        def test_buffers(torchperf):
            infer(torchperf, nn.BatchNorm1d(8).eval())

        def test_loose(torchperf):
            weight = nn.Parameter(torch.ones(8, 3))
            infer(torchperf, lambda x: x @ weight)

        def test_spare_parts(torchperf):
            class Routed(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.experts = nn.ModuleList(net() for _ in range(3))
                    self.unused = nn.Linear(100, 100)

                def forward(self, x):
                    return self.experts[1](x)
            infer(torchperf, Routed())

        @pytest.mark.filterwarnings("ignore")
        @pytest.mark.parametrize("dtype", [torch.qint8, torch.float16], ids=["int8", "half"])
        def test_packed(torchperf, dtype):
            model = nn.Sequential(nn.Linear(8, 100))
            infer(torchperf, torch.ao.quantization.quantize_dynamic(model, dtype=dtype))

        def test_wrapped(torchperf):
            from torch.testing._internal.two_tensor import TwoTensor
            model = nn.Linear(8, 10, bias=False)
            model.weight = nn.Parameter(TwoTensor(torch.ones(10, 8), torch.ones(10, 8)))
            infer(torchperf, model)

        def test_sparse(torchperf):
            weight = nn.Parameter(torch.eye(4).to_sparse())
            infer(torchperf, lambda x: torch.sparse.mm(weight, x))
    """)
    assert {test: done.metrics(test, "forward")["model_memory"] for test in done.tests} == {
        "test_tied": 4 * 800,
        "test_buffers": 4 * 4 * 8 + 8,
        "test_loose": 4 * 24,
        "test_spare_parts": 3 * NET,
        "test_packed[int8]": 800 + 4 * 100,
        "test_packed[half]": 2 * 800 + 4 * 100,
        "test_wrapped": 2 * 4 * 80,
        "test_sparse": 2 * 4 * 8 + 4 * 4,
    }


def test_total_memory_by_kind(run):
    done = run("""
        SHARED, LEFT = net(), []

        @pytest.mark.torchperf(max_total_memory="1kB")
        def test_training():
            model = nn.Linear(8, 1000, bias=False)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
            for x in torch.ones(6, 1, 8).clone():
                model(x).sum().backward()
                optimizer.step()
                optimizer.zero_grad()

        def test_old_gradients_outlive_the_forward(torchperf):
            model = nn.Linear(8, 8, bias=False)
            for x, _ in torchperf.batches(data(6)):
                loss = model(x).sum() + torch.ones(1000).sum()
                model.zero_grad()
                loss.backward()

        def test_leaves_things():
            SHARED(torch.ones(4, 8)).sum().backward()
            LEFT.append(torch.ones(10_000))

        def test_inference(torchperf):
            torchperf.using(calls=2).forward(SHARED, torch.ones(1000, 8)[:4])

        def test_accumulation(torchperf):
            model = nn.Linear(1000, 1, bias=False)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for number, x in enumerate(torchperf.batches(torch.ones(50, 1000) for _ in range(32))):
                model(x).sum().backward()
                if number % 8 == 7:
                    optimizer.step()
    """)
    held = kinds(done, "test_training", "train")
    assert [held[kind] for kind in ("weights", "gradients", "optimizer state")] == [32_000] * 3
    assert done.metrics("test_training", "train")["total_memory"] == sum(held.values())
    message = done.message("test_training", "total_memory")
    assert "optimizer state 31.2 KiB" in message
    assert "in the backward of `Linear`" in message
    held = kinds(done, "test_old_gradients_outlive_the_forward", "batches")
    assert (held["gradients"], held["activations"]) == (256, 4008)
    held = kinds(done, "test_inference", "forward")
    assert held == {"weights": NET, "inputs": 4 * 32, "activations": 2 * 4 * 4 * 32}
    series = done.measurement("test_inference", "forward")["details"]["footprint"]["series"]
    assert max(map(sum, zip(*series.values(), strict=True))) == sum(held.values())
    assert kinds(done, "test_accumulation", "batches")["inputs"] == 200_000


def test_a_rise_is_blamed_on_its_kind_and_module(run):
    source = """
        @pytest.mark.torchperf
        def test_state():
            model = net(512)
            optimizer = torch.optim.Adam(model.parameters(), amsgrad={more})
            for x, y in data(6):
                step(model, optimizer, x, y)

        def test_table(torchperf):
            model = nn.Sequential()
            model.table, model.head = nn.Embedding(2048 if {more} else 1024, 8), net()
            torchperf.using(calls=2).forward(model, torch.arange(4))
    """
    run(source.format(more=False), "--torchperf-update")
    done = run(source.format(more=True))
    assert "optimizer state: +20 KiB" in done.message("test_state", "total_memory")
    assert done.verdicts("test_state", "model_memory") == {"pass"}
    for metric in ("model_memory", "total_memory"):
        assert "module table: +32 KiB" in done.message("test_table", metric)
