"""Plain against inspected calls, on torch's own samples. `test_torch_samples.py` runs this file.

Importing the samples changes torch's global flags, so they need a process of their own. Set
SAMPLED_SHARE=1 to take every operator and module.
"""

import copy
import itertools
import os
import random

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves, tree_map_only

pytestmark = [pytest.mark.torchperf(mode="warn"), pytest.mark.filterwarnings("ignore")]

SHARE = float(os.environ.get("SAMPLED_SHARE", "0.06"))
CONTEXTS = list(
    itertools.product((torch.enable_grad, torch.no_grad, torch.inference_mode), (False, True))
)
#: These return memory that nothing has written, or need a GPU.
UNWRITTEN = ("empty", "resize", "as_strided", "jiterator", "max_unpool")
#: Their kernels call other operators, or are reached through an autocast kernel.
NESTED = {
    *("pinverse", "linalg.pinv", "cdist", "matrix_exp", "nn.functional.bilinear"),
    *("nn.functional.scaled_dot_product_attention", "nn.GRU", "nn.TransformerEncoderLayer"),
}


def some_of(infos):
    chance = random.Random(0)
    usable = [info for info in infos if not any(word in info.name for word in UNWRITTEN)]
    taken = [info for info in usable if chance.random() < SHARE or info.name in NESTED]
    return pytest.mark.parametrize("info", taken, ids=lambda info: info.formatted_name)


def two_of(samples):
    samples = list(itertools.islice(samples, 16))
    return random.Random(0).sample(samples, min(2, len(samples)))


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def fresh(value):
    return tree_map_only(
        torch.Tensor, lambda t: t.detach().clone().requires_grad_(t.requires_grad), value
    )


def outcome(function, args, kwargs, grad_mode, cast):
    """The results, the gradients and the inputs' versions; or the kind of error."""
    torch.manual_seed(0)
    given = tensors_in((args, kwargs))
    if isinstance(function, torch.nn.Module):
        given += [*function.parameters(), *function.buffers()]
    try:
        with grad_mode(), torch.autocast("cpu", enabled=cast):
            results = tensors_in(function(*args, **kwargs))
        dense = [t for t in results if t.requires_grad and t.layout is torch.strided]
        sources = [t for t in given if t.requires_grad]
        if dense and sources and grad_mode is torch.enable_grad:
            loss = sum(t.abs().sum() for t in dense)
            results += tensors_in(torch.autograd.grad(loss, sources, allow_unused=True))
    except Exception as error:
        return type(error)
    return [*results, torch.tensor([t._version for t in given])]


def agree(one, other):
    if isinstance(one, type) or isinstance(other, type):
        return one is other
    try:
        torch.testing.assert_close(one, other, equal_nan=True)
    except AssertionError:
        return False
    return True


def assert_transparent(torchperf, samples):
    def cases():
        return [
            (copy.deepcopy(f) if isinstance(f, torch.nn.Module) else f, *fresh(given), *context)
            for f, *given in samples
            for context in CONTEXTS
        ]

    def outcomes(taken):
        return [outcome(*case) for case in taken]

    plain, again, taken = outcomes(cases()), outcomes(cases()), cases()
    inspected = torchperf.using(calls=1).forward(lambda: outcomes(taken))
    assert "ops" in torchperf.results["forward"].metrics
    differing = [
        (case[-2].__name__, f"autocast={case[-1]}")
        for case, first, second, ours in zip(taken, plain, again, inspected, strict=True)
        if agree(first, second) and not agree(first, ours)
    ]
    assert differing == []


@some_of(op_db)
def test_operator(torchperf, info):
    samples = []
    for dtype in (torch.float32, torch.complex64):
        if info.supports_dtype(dtype, "cpu"):
            learns = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
            for each in two_of(info.sample_inputs("cpu", dtype, requires_grad=learns)):
                samples.append((info.op, (each.input, *each.args), each.kwargs))
    assert_transparent(torchperf, samples)


@some_of(module_db)
def test_module(torchperf, info):
    samples = []
    for training in (True, False):
        options = {"dtype": torch.float32, "requires_grad": training, "training": training}
        for each in two_of(info.module_inputs_func(info, device="cpu", **options)):
            made, called = each.constructor_input, each.forward_input
            module = info.module_cls(*made.args, **made.kwargs).train(training)
            if not info.is_lazy:
                samples.append((module, called.args, called.kwargs))
    assert_transparent(torchperf, samples)
