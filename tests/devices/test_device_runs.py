"""Users' tests on the stand-in, through the plugin."""

import os

import pytest
import torch

pytestmark = pytest.mark.skipif(torch.cuda._is_compiled(), reason="the stand-in needs a CPU build")

CONFTEST = f"""
import sys
import pytest
sys.path.insert(0, {os.path.dirname(__file__)!r})
from standin import Card, Driver

@pytest.fixture
def gpu(monkeypatch):
    return Driver(monkeypatch, Card(context_s=0.5), Card((12, 0), context_s=0.5), init_s=0.1)
"""


@pytest.fixture(autouse=True)
def standin(pytester):
    pytester.makeconftest(CONFTEST)


def test_startup_is_booked_whichever_phase_triggers_it(run):
    done = run(
        """
        def test_construct(gpu, torchperf):
            torchperf.construct(lambda: gpu.launch(0) or net())

        def test_load(gpu, torchperf):
            model = net()
            torchperf.load(model, lambda: gpu.launch(0) or model.state_dict())

        def test_phase(gpu, torchperf):
            with torchperf.phase("phase"):
                gpu.launch(0)

        @pytest.mark.torchperf
        def test_test(gpu):
            gpu.launch(0)

        def test_forward(gpu, torchperf):
            torchperf.forward(gpu.launch, 0.002)

        def test_batches(gpu, torchperf):
            for _ in torchperf.batches(range(30)):
                gpu.launch(0.002)

        @pytest.mark.torchperf(max_startup="200ms")
        def test_no_binary(gpu, torchperf):
            torchperf.construct(lambda: gpu.launch(0, 1) or net())
        """
    )
    for name in ("construct", "load", "phase", "test", "forward", "batches"):
        metrics = done.metrics(f"test_{name}", name)
        assert metrics["startup"] >= 0.5, name
        assert metrics["time"] + metrics.get("warmup", 0) < metrics["startup"], name
    assert done.outcome("test_no_binary") == "failed"
    for words in ("context on cuda:1", "no binary for Stand-in 1", "sm_120"):
        assert words in done.message("test_no_binary", "startup")


def test_asynchronous_work_is_timed_and_device_memory_judged(run):
    done = run(
        """
        @pytest.mark.torchperf(max_time="5ms")
        def test_slow(gpu, torchperf):
            torchperf.forward(lambda: (gpu.launch(0.001, 0), gpu.launch(0.015, 1)))

        def test_one_off(gpu, torchperf):
            gpu.launch(0)
            with torchperf.phase("phase"):
                gpu.launch(0.1)

        def test_leak(gpu, torchperf):
            for _ in torchperf.batches(range(80)):
                gpu.allocate(2**20, 1)

        def test_workspace(gpu, torchperf):
            for step in torchperf.batches(range(80)):
                gpu.allocate(2**23 if step == 0 else 0)

        def test_cpu(gpu, torchperf):
            torchperf.forward(net(), torch.ones(1, 8))
            assert not torch.cuda.is_initialized()

        def test_tuning(gpu, torchperf, monkeypatch):
            monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
            conv = nn.Conv2d(1, 1, 3, device="meta")
            for side in torchperf.batches(range(8, 48)):
                gpu.launch(0.001)
                conv(torch.ones(1, 1, side, side, device="meta"))
        """
    )
    failed = {name for name in done.tests if done.outcome(name) == "failed"}
    assert failed == {"test_slow", "test_leak"}
    slow = done.metrics("test_slow", "forward")
    # The device works on through the plugin's own time. Without a wait, these would be near zero.
    assert min(slow["time"], slow["device_time"]) >= 0.014
    assert done.metrics("test_one_off", "phase")["time"] >= 0.09
    assert done.metrics("test_leak", "batches")["device_growth"] == pytest.approx(2**20, rel=0.05)
    assert "cuda:1" in done.message("test_leak", "device_growth")
    assert done.verdicts("test_workspace", "device_growth") == {"pass"}
    assert not {"device_time", "device_growth"} & set(done.metrics("test_cpu", "forward"))
    assert "cudnn.benchmark" in done.message("test_tuning", "time")


def test_loading_kernels_is_a_note_but_the_models_own_warmup_fails(run):
    done = run(
        """
        import selectors, threading

        def cold(gpu, prepare):
            gpu.launch(0)
            due = [prepare]
            return lambda: (due and due.pop()(), gpu.launch(0.001))

        def test_kernels(gpu, torchperf):
            torchperf.forward(cold(gpu, lambda: gpu.load_kernel(1.3)))

        def test_kernels_in_a_loop(gpu, torchperf):
            call = cold(gpu, lambda: gpu.load_kernel(1.3))
            for _ in torchperf.batches(range(30)):
                call()

        @pytest.mark.torchperf(max_warmup="200ms")
        def test_limited(gpu, torchperf):
            torchperf.forward(cold(gpu, lambda: gpu.load_kernel(0.4)))

        def download():
            selectors.DefaultSelector().select(1.5)

        def test_own(gpu, torchperf):
            torchperf.forward(cold(gpu, download))

        def test_own_in_step_three(gpu, torchperf):
            gpu.launch(0)
            for number in torchperf.batches(range(30)):
                gpu.launch(0.001)
                if number == 2:
                    download()

        def test_after_a_slow_setup(gpu, torchperf):
            measure = torchperf.using(setup=cold(gpu, download), calls=8)
            measure.forward(lambda *_, call=cold(gpu, lambda: gpu.load_kernel(1.3)): call())

        def test_after_compiling(gpu, torchperf):
            compiled = torch.compile(net(), backend=lambda graph, _: download() or graph.forward)
            call = cold(gpu, lambda: gpu.load_kernel(1.3))
            torchperf.forward(lambda: (compiled(torch.ones(8)), call()))

        def test_in_a_replica(gpu, torchperf):
            replica = threading.Thread(target=gpu.load_kernel, args=(1.3,))
            torchperf.forward(cold(gpu, lambda: (replica.start(), replica.join())))
        """
    )
    verdicts = [done.verdicts(test, "warmup") for test in done.tests]
    assert verdicts == [{"note"}] * 2 + [{"fail"}] * 3 + [{"note"}] * 3
    assert done.metrics("test_kernels", "forward")["warmup"] >= 1.25
    assert "Set max_warmup" in done.message("test_kernels", "warmup")
