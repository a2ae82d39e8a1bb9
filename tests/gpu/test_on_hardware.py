"""What the stand-in assumes, checked on a real accelerator. Each run is a fresh process."""

import json

import pytest
import torch


def needs(kind, count=1):
    """A string, so that collection starts no driver."""
    return pytest.mark.skipif(
        f"not torch.{kind}.is_available() or torch.{kind}.device_count() < {count}",
        reason=f"needs {count} {kind} device(s)",
    )


KINDS = [pytest.param(kind, marks=needs(kind)) for kind in ("cuda", "xpu", "mps")]


@pytest.mark.parametrize("kind", KINDS)
def test_queued_work_is_timed_and_a_leak_is_found(run, record_property, kind):
    record_property("torch", str(torch.__version__))
    done = run(
        f"""
        def test_sizes(torchperf):
            for name, side in (("small", 64), ("large", 4096)):
                x = torch.randn(side, side, device="{kind}")
                torchperf.using(name=name).forward(lambda: x @ x @ x @ x)

        def test_leak(torchperf):
            kept = []
            for _ in torchperf.batches(range(80)):
                kept.append(torch.ones(2**18, device="{kind}"))
        """,
        subprocess=True,
    )
    small, large = (done.metrics("test_sizes", name)["time"] for name in ("small", "large"))
    assert done.outcome("test_sizes") == "passed"
    assert large > 5 * small  # launching them costs the same
    assert done.verdicts("test_leak", "device_growth") == {"fail"}


@needs("cuda")
def test_the_benchmark_fixture_times_queued_work(run, pytester):
    done = run(
        """
        @pytest.mark.torchperf
        @pytest.mark.parametrize("side", [64, 4096])
        def test_sizes(benchmark, side):
            x = torch.randn(side, side, device="cuda")
            benchmark.pedantic(lambda: x @ x @ x @ x, rounds=20, warmup_rounds=2)
        """,
        "--benchmark-json=timings.json",
        subprocess=True,
    )
    done.result.assert_outcomes(passed=2)
    entries = json.loads((pytester.path / "timings.json").read_text())["benchmarks"]
    small, large = (entry["stats"]["median"] for entry in entries)
    assert large > 5 * small


@needs("cuda")
def test_the_context_is_startup_and_the_users_state_is_kept(run):
    done = run(
        """
        def test_cpu(torchperf):
            torchperf.forward(net(), torch.ones(1, 8))
            assert not torch.cuda.is_initialized()

        def test_cold(torchperf):
            torchperf.construct(lambda: net().cuda())

        def test_peak(torchperf):
            torch.empty(2**26, device="cuda")
            torchperf.forward(net().cuda(), torch.ones(1, 8, device="cuda"))
            assert torch.cuda.max_memory_allocated() >= 2**28

        @pytest.mark.torchperf
        def test_capture():
            model, x, graph = net().cuda(), torch.ones(1, 8, device="cuda"), torch.cuda.CUDAGraph()
            with torch.no_grad():
                expected = model(x)
                with torch.cuda.graph(graph):
                    y = model(x)
            graph.replay()
            assert torch.allclose(y, expected)

        def test_workers(torchperf):
            model = net().cuda()
            for x, _ in torchperf.batches(data(num_workers=2)):
                model(x.cuda())
        """,
        subprocess=True,
    )
    done.result.assert_outcomes(passed=5)
    cold = done.metrics("test_cold", "construct")
    assert cold["startup"] > cold["time"]


@needs("cuda", 2)
def test_only_the_device_in_use_gets_a_context(run):
    done = run(
        """
        def test_second(torchperf):
            torchperf.forward(net().to("cuda:1"), torch.ones(1, 8, device="cuda:1"))
            assert not torch._C._cuda_hasPrimaryContext(0)

        def test_both(torchperf):
            x = torch.ones(2**20, device="cuda:1")
            torchperf.forward(lambda: x.to("cuda:0") + 1)
        """,
        subprocess=True,
    )
    done.result.assert_outcomes(passed=2)
    assert done.metrics("test_both", "forward")["startup"] > 0
    copies = done.measurement("test_both", "forward")["details"]["device_copies"]
    assert copies == {"cuda:1 -> cuda:0": 2**22}


@needs("cuda")
def test_nvml_finds_the_card_by_its_uuid():
    from pytest_torchperf._probes.devices import nvml

    if torch.version.hip:
        pytest.skip("NVML is NVIDIA's")
    card = torch.cuda.get_device_properties(0)
    assert nvml.free(str(card.uuid)) > 0
