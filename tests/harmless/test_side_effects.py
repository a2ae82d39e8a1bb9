"""What a test can see of patched functions, saved state and the lifetimes of its objects."""

import pickle
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_torchperf._measure.buffer_copies import Copy
from pytest_torchperf._model.errors import ProbeErrors
from pytest_torchperf._probes.clock import NetClock
from pytest_torchperf._probes.patching import Listening, Patch, Thread


def tapped(owner, name):
    patch = next(each for each in Patch if each.path.endswith((f":{name}", f".{name}")))
    return Listening(NetClock(), ProbeErrors(), Thread()).tap(patch, lambda *_: None)


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (torch, "load"),
        (safetensors.torch, "load_file"),
        (torch.Tensor, "numpy"),
        (torch.nn.Module, "load_state_dict"),
    ],
)
def test_a_patched_function_pickles_during_and_after_the_patch(owner, name, protocol):
    original = getattr(owner, name)
    called = original.__qualname__
    with tapped(owner, name):
        kept = getattr(owner, name)
        during = pickle.dumps(kept, protocol)
        assert pickle.loads(during) is kept
    assert pickle.loads(during) is original
    assert pickle.loads(pickle.dumps(kept, protocol)) is kept
    assert original.__qualname__ == called


def test_functions_from_before_and_during_a_patch_load_in_another_process():
    imported = safetensors.torch.load_file
    with tapped(safetensors.torch, "load_file"):
        early, kept = pickle.dumps(imported), safetensors.torch.load_file
    code = "import pickle, sys; print(*(pickle.load(sys.stdin.buffer).__qualname__ for _ in 'ab'))"
    sent = early + pickle.dumps(kept)
    loaded = subprocess.check_output([sys.executable, "-c", code], input=sent)
    assert loaded.split() == [b"load_file"] * 2


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    shape=st.sampled_from([(), (0,), (3, 5), (300, 400), (3, 700, 600), (1, 70_000, 1)]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16, torch.bool, torch.complex64]),
    view=st.sampled_from([lambda t: t, lambda t: t.transpose(0, -1), lambda t: t[None][:, None]]),
    change=st.sampled_from(["nothing", "values", "shape"]),
)
def test_a_copy_puts_back_what_was_there(shape, dtype, view, change):
    tensor = view(torch.randint(2, shape).to(dtype))
    expected, saved = tensor.clone(), Copy(tensor)
    if change == "values":
        tensor.fill_(1)
    elif change == "shape":
        tensor.data = tensor.new_ones(7)
    saved.put_back(tensor)
    assert torch.equal(tensor, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can keep the copies out")
def test_saved_buffers_are_not_resident(run):
    done = run(
        """
        def test_table(torchperf):
            model = nn.Identity()
            model.register_buffer("rows", torch.ones(2**26))
            with torchperf.phase("before"):
                pass
            torchperf.using(calls=4).forward(model, 1)
        """
    )
    before, during = (done.metrics("test_table", n)["peak_ram"] for n in ("before", "forward"))
    assert during - before < 2**27


def test_forward_leaves_versions_mocks_and_lifetimes_alone(run):
    done = run(
        """
        import gc, random, weakref
        from unittest import mock

        class Scaled(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("scale", torch.ones(()))

            def forward(self, x):
                return x * self.scale.add_(1)

        def test_backward_on_the_first_result(torchperf):
            model, x = Scaled(), torch.ones((), requires_grad=True)
            torchperf.using(calls=6).forward(model, x).backward()
            assert (x.grad.item(), model.scale._version) == (2, 1)

        def test_mocked_generators(torchperf):
            names = ("random.setstate", "numpy.random.set_state", "torch.get_rng_state")
            with mock.patch(names[0]) as a, mock.patch(names[1]) as b, mock.patch(names[2]) as c:
                torchperf.using(calls=6).forward(random.random)
            assert not (a.called or b.called or c.called)

        @pytest.fixture
        def no_collector():
            gc.disable()
            yield
            gc.enable()

        def test_arguments_are_freed(torchperf, no_collector):
            model, x = nn.BatchNorm1d(8), torch.ones(2, 8)
            references = [weakref.ref(each) for each in (model, x, model.running_mean)]
            torchperf.using(calls=6).forward(model, x)
            del model, x
            assert [each() for each in references] == [None] * 3

        @pytest.mark.parametrize("gather", [list, lambda rows: DataLoader(list(rows))])
        def test_batches_are_freed(torchperf, no_collector, gather):
            x = torch.ones(2)
            reference = weakref.ref(x)
            for batch in torchperf.batches(gather([(x, x)] * 4)):
                batch[0].neg()
            del x, batch
            assert reference() is None
        """
    )
    done.result.assert_outcomes(passed=5)


def test_a_tests_hooks_keep_their_numbers(run):
    run("""
        FIRST = torch.utils.hooks.RemovableHandle.next_id

        @pytest.mark.torchperf
        def test_it():
            assert torch.ones(1, requires_grad=True).register_hook(print).id == FIRST
    """).result.assert_outcomes(passed=1)
