"""Ordinary CUDA code passes, and runs as it would without the plugin. Each run starts cold."""

import pytest
import torch  # noqa: F401

pytestmark = pytest.mark.skipif("not torch.cuda.is_available()", reason="needs a CUDA device")


def assert_healthy(done, count):
    done.result.assert_outcomes(passed=count)
    assert [test for test in done.tests if done.findings(test, "measured")] == []


def test_only_the_models_own_warmup_fails(run, monkeypatch):
    monkeypatch.setenv("USE_PYTORCH_KERNEL_CACHE", "0")
    done = run(
        """
        def test_compiled_at_first_use(torchperf):
            x, special = torch.rand(256, device="cuda") + 1, torch.special
            torchperf.forward(lambda: (special.zeta(x, x), special.i1e(x), x.lgamma(), x.digamma()))

        def test_tuned(torchperf, monkeypatch):
            monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
            model = nn.Sequential(*(nn.Conv2d(8 * n, 8 * n + 8, 3) for n in range(1, 12))).cuda()
            torchperf.forward(model, torch.randn(8, 8, 64, 64, device="cuda"))

        def test_lazy(torchperf):
            model, ready = net().cuda(), []
            def call(x):
                if not ready:
                    ready.append(time.sleep(2))
                return model(x)
            torchperf.forward(call, torch.ones(1, 8, device="cuda"))
        """,
        subprocess=True,
    )
    assert [done.outcome(test) for test in done.tests] == ["passed", "passed", "failed"]
    assert done.verdicts("test_lazy", "warmup") == {"fail"}


def test_training_and_decoding(run):
    done = run(
        """
        pytestmark = pytest.mark.torchperf

        def test_pinned_batches_and_forked_workers():
            model = net().cuda()
            optimizer = torch.optim.Adam(model.parameters())
            loader = data(num_workers=2, pin_memory=True)
            for _ in range(6):
                for x, y in loader:
                    step(model, optimizer, x.cuda(non_blocking=True), y.cuda(non_blocking=True))

        def test_a_plan_for_each_length(torchperf):
            keys = torch.randn(2, 4, 80, 32, device="cuda", dtype=torch.bfloat16)
            for length in torchperf.batches(range(8, 58)):
                seen = keys[:, :, :length].contiguous()
                nn.functional.scaled_dot_product_attention(keys[:, :, :1], seen, seen)
        """,
        subprocess=True,
    )
    assert_healthy(done, 2)


def test_graphs_and_forbidden_waits(run):
    done = run(
        """
        def test_result_outlasts_the_replays(torchperf):
            model, x = net().cuda(), torch.randn(4, 8, device="cuda")
            with torch.no_grad():
                result = torchperf.forward(torch.compile(model, mode="reduce-overhead"), x)
                assert torch.allclose(result, model(x), atol=1e-4)

        @pytest.mark.torchperf
        def test_captured_while_inspected():
            model = torch.compile(net(64).cuda(), mode="reduce-overhead")
            optimizer = torch.optim.Adam(model.parameters())
            for x, y in data():
                step(model, optimizer, x.cuda(), y.cuda())

        def test_no_wait_is_allowed(torchperf):
            model = nn.Sequential(nn.BatchNorm1d(8), net()).cuda()
            x = torch.randn(4, 8, device="cuda")
            torch.cuda.set_sync_debug_mode("error")
            torchperf.forward(model, x)
            assert torch.cuda.get_sync_debug_mode() == 2
            torch.cuda.set_sync_debug_mode("default")
            assert model[0].num_batches_tracked == 1
        """,
        subprocess=True,
    )
    assert_healthy(done, 3)
    assert done.metrics("test_no_wait_is_allowed", "forward")["flops"] == 2 * 4 * (8 * 32 + 32)
