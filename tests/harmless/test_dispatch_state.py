"""An inspected operator finds the dispatcher as a plain one does, and so do the test's tools."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from pytest_torchperf._model.settings import Settings
from pytest_torchperf._probes.instruments import Instruments
from pytest_torchperf._probes.operators import keys

aten = torch.ops.aten


@pytest.fixture
def inspector():
    tools = Instruments(Settings())
    yield tools.inspector
    tools.inspector.close()
    assert not tools.errors.first
    assert torch._C._len_torch_dispatch_stack() == 0


@pytest.fixture
def library():
    with torch.library._scoped_library("harmless", "FRAGMENT") as library:
        yield library


class FlightRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(func)
        return func(*args, **(kwargs or {}))


def both(inspector, work):
    plain = work()
    with inspector.inspecting() as tally:
        inspected = work()
    assert tally.ops
    assert not tally.spoiled
    return plain, inspected


@pytest.mark.parametrize("device", ["cpu", "cuda", "xpu", "mps"])
@pytest.mark.parametrize("enabled", [True, False])
def test_a_kernel_sees_each_devices_autocast(inspector, library, device, enabled):
    library.define("casts(Tensor x) -> bool")
    library.impl("casts", lambda x: torch.is_autocast_enabled(device), "CPU")
    torch.set_autocast_enabled(device, enabled)
    try:
        assert both(inspector, lambda: torch.ops.harmless.casts(torch.ones(1))) == (enabled,) * 2
    finally:
        torch.set_autocast_enabled(device, False)


def test_each_device_has_its_own_autocast_kernels():
    cpu, cuda = (keys.bits(f"Autocast{name}") for name in ("CPU", "CUDA"))
    left_on = {
        func: (bool(keys.unspent(func) & cpu), bool(keys.unspent(func) & cuda))
        for func in (aten.mm.default, aten.exp.default, aten.pinverse.default, aten.gru.input)
    }
    assert list(left_on.values()) == [(False, False), (True, False), (False, True), (True, True)]


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.inference_mode])
def test_autocast_stays_off_inside_an_operator_that_it_keeps_in_float32(inspector, grad_mode):
    x = torch.randn(30, 30)

    def work():
        with grad_mode(), torch.autocast("cpu"):
            return torch.pinverse(x), torch.cdist(x, x), torch.linalg.pinv(x)

    torch.testing.assert_close(*both(inspector, work), rtol=0, atol=0)
    assert not torch._C._dispatch_has_kernel_for_dispatch_key("aten::cdist", "PythonTLSSnapshot")


@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}, {}], ids=str)
def test_an_optimizer_moves_versions_as_usual(inspector, options):
    def work():
        weight = torch.ones(3, requires_grad=True)
        weight.grad = torch.ones(3)
        torch.optim.AdamW([weight], **options).step()
        return weight._version

    plain, inspected = both(inspector, work)
    assert inspected == plain


def test_a_view_under_inference_mode_shares_its_version(inspector):
    def work():
        base = torch.ones(4)
        with torch.inference_mode():
            base.reshape(2, 2).add_(1)
        return base._version

    assert both(inspector, work) == (1, 1)


@pytest.mark.filterwarnings("ignore:.*autograd kernel was not registered")
def test_gradients_flow_through_a_custom_operator_with_no_derivative(inspector, library):
    library.define("tripled(Tensor x) -> Tensor")
    library.impl("tripled", lambda x: 3 * x, "CPU")

    def work():
        x = torch.ones((), requires_grad=True)
        torch.ops.harmless.tripled(x).backward()
        return x.grad.item()

    assert both(inspector, work) == (3, 3)


def test_a_profiler_opened_meanwhile_sees_each_operator_once(inspector):
    x = torch.ones(2, 2)
    with inspector.inspecting() as tally, torch.profiler.profile() as profile:
        x.mm(x)
    counts = {row.key: row.count for row in profile.key_averages()}
    assert counts["aten::mm"] == 1
    assert "PythonDispatchMode" not in counts
    assert tally.spoiled
    assert both(inspector, lambda: x.sum().item()) == (4, 4)


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.inference_mode])
def test_a_mode_entered_meanwhile_sees_and_computes_the_same(inspector, grad_mode):
    x = torch.randn(4, 4)

    def work():
        with grad_mode(), torch.autocast("cpu"), FlightRecorder() as recorder:
            return torch.linalg.pinv(x).tolist(), recorder.seen

    plain, inspected = both(inspector, work)
    assert inspected == plain


def test_a_pause_takes_the_mode_off_and_puts_it_back_in_its_place(inspector):
    x = torch.ones(2)
    with inspector.inspecting() as tally:
        inspector.pause(1)
        assert torch._C._len_torch_dispatch_stack() == 0
        x.neg()
        with FlightRecorder() as recorder:
            inspector.pause(-1)
            x.exp()
        with FakeTensorMode():
            inspector.pause(1)
            inspector.pause(-1)
        x.sin()
    assert recorder.seen == [aten.exp.default]
    assert [name for _, name, _ in tally.ops] == ["exp", "sin"]
    assert not tally.spoiled


def test_a_sweep_predicts_a_model_under_autocast(run):
    done = run(
        """
        def test_sizes(torchperf):
            front, cell = nn.Linear(8, 8), nn.GRU(8, 8)

            def speech(x):
                with torch.inference_mode(), torch.autocast("cpu"):
                    return cell(front(x))

            rows = torchperf.sweep(speech, lambda n: torch.ones(3, n, 8), [2, 4], predict=[64])
            assert rows[2].metrics["flops"] == 16 * rows[1].metrics["flops"]
        """
    )
    done.result.assert_outcomes(passed=1)
