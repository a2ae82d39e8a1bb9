"""Exact metrics, against figures worked out by hand."""


def test_counts(run):
    done = run("""
        def test_peak(torchperf):
            def call(x):
                big = x.repeat(10)
                small = big.view(10, -1).sum(0)
                del big
                return small + 1
            torchperf.forward(call, torch.ones(1000))

        @pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
        def test_modes(torchperf, mode):
            with mode():
                torchperf.forward(net(), torch.ones(4, 8))

        def test_syncs(torchperf):
            weight = nn.Parameter(torch.ones(3))
            optimizer = torch.optim.Adam([weight])
            def call():
                weight.sum().backward()
                optimizer.step()
                return weight.sum().item(), weight.tolist(), bool(weight[0] > -1e9)
            torchperf.forward(call)

        @pytest.mark.parametrize("every", [1, 3, 8])
        def test_cycle(torchperf, every):
            layer = nn.Linear(8, 16, bias=False)
            optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
            for number, (x, _) in enumerate(torchperf.batches(data(30)), start=1):
                layer(x).sum().backward()
                if number % every == 0:
                    torch.ones(24, 24) @ torch.ones(24, 24)
                    optimizer.step()

        @pytest.mark.torchperf(max_peak_memory="1kB")
        def test_one_off(torchperf):
            torchperf.construct(nn.Linear, 100, 100)

        @pytest.mark.torchperf(max_flops=1)
        def test_backward_is_booked_to_its_module():
            model = net()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for x, y in data(6):
                step(model, optimizer, x, y)

        def test_no_formula(torchperf):
            torchperf.forward(torch.fft.rfft, torch.ones(64))

    """)
    peak = done.metrics("test_peak", "forward")
    assert (peak["peak_memory"], peak["allocated"], peak["ops"]) == (44_000, 48_000, 4)
    for mode in ("no_grad", "inference_mode"):
        metrics = done.metrics(f"test_modes[{mode}]", "forward")
        assert (metrics["flops"], metrics["peak_memory"]) == (2 * 4 * 288, 2 * 4 * 32 * 4)
    assert done.metrics("test_syncs", "forward")["syncs"] == 3
    for every in (1, 3, 8):
        flops = done.metrics(f"test_cycle[{every}]", "batches")["flops"]
        assert flops == 2 * 2 * 4 * 8 * 16 + 2 * 24**3 / every
    assert done.metrics("test_one_off", "construct")["peak_memory"] == 40_400
    assert done.outcome("test_one_off") == "failed"
    train = done.measurement("test_backward_is_booked_to_its_module", "train")
    assert (
        "`0` (Linear) 4,096, `2` (Linear) 768"
        in next(f for f in train["findings"] if f["metric"] == "flops")["message"]
    )
    assert "no formula for _fft_r2c" in done.message("test_no_formula", "flops")


def test_scripted_and_compiled_modules_are_counted(run):
    done = run("""
        def test_scripted(torchperf):
            with torch.no_grad():
                torchperf.forward(torch.jit.script(net()), torch.ones(4, 8))

        def test_compiled(torchperf):
            torch.compiler.reset()
            torchperf.forward(torch.compile(nn.Linear(8, 36), backend="eager"), torch.ones(4, 8))
    """)
    assert [done.metrics(test, "forward")["flops"] for test in done.tests] == [2 * 4 * 288] * 2


def test_a_growing_cache_is_counted_at_a_fixed_step(run):
    done = run("""
        def test_decode(torchperf):
            cache = torch.ones(0)
            for _ in torchperf.batches(range(12)):
                cache = torch.cat([cache, torch.ones(100)])
    """)
    assert done.metrics("test_decode", "batches")["allocated"] == 4 * (300 + 100)


def test_steps_that_a_gradient_scaler_skips_are_not_counted(run):
    done = run("""
        def fit(batches, overflows):
            model, scaler = net(), torch.amp.GradScaler("cpu")
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            for number, (x, y) in enumerate(batches):
                optimizer.zero_grad()
                factor = float("inf") if number in overflows else 1.0
                scaler.scale(nn.functional.mse_loss(model(x), y) * factor).backward()
                scaler.step(optimizer)
                scaler.update()

        @pytest.mark.torchperf
        @pytest.mark.parametrize("overflows", [(), (1, 3, 5, 7)], ids=["0", "4"])
        def test_watched(overflows):
            fit(data(), overflows)

        @pytest.mark.parametrize("overflows", [(), (1, 3, 5, 7)], ids=["0", "4"])
        def test_wrapped(torchperf, overflows):
            fit(torchperf.batches(data()), overflows)

        @pytest.mark.torchperf(max_peak_memory=1)
        def test_one_off(torchperf):
            with torchperf.phase("fit"):
                fit(data(5), (1,))
    """)
    assert done.verdicts("test_one_off", "peak_memory") == {"fail"}
    for test, name in (("test_watched", "train"), ("test_wrapped", "batches")):
        plain, skipping = (done.metrics(f"{test}[{n}]", name) for n in (0, 4))
        assert (skipping["flops"], skipping["ops"]) == (plain["flops"], plain["ops"])
