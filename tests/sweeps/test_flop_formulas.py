"""FLOPs against figures derived by hand, and scratch memory against the profiler."""

import contextlib
import platform

import pytest
import torch
from torch import nn

from pytest_torchperf._checks.references.counts import compare_counts
from pytest_torchperf._model.evidence import Cost, Environment, Work
from pytest_torchperf._model.observation import Observation
from pytest_torchperf._model.settings import Settings
from pytest_torchperf._probes.instruments import Instruments

INFERENCE = pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
BATCH, LENGTH, WIDTH, HEADS, HIDDEN = 3, 10, 16, 2, 24
TOKENS = BATCH * LENGTH
#: Query, key, value and output, each a square matrix; then scores and their weighted sum.
PROJECTIONS = 4 * 2 * TOKENS * WIDTH * WIDTH
ATTENTION = 2 * 2 * BATCH * LENGTH * LENGTH * WIDTH
FEED_FORWARD = 2 * 2 * TOKENS * WIDTH * HIDDEN


def tally_of(fn):
    with (
        contextlib.closing(Instruments(Settings())) as tools,
        tools.inspector.inspecting() as tally,
    ):
        fn()
    assert not tally.spoiled, tools.errors.first
    assert not tally.work(tally.names({}), {}, 1).uncounted
    return tally


def flops(fn):
    return tally_of(fn).metrics()["flops"]


def tokens(**options):
    return torch.randn(BATCH, LENGTH, WIDTH, **options)


def encoder(**options):
    return nn.TransformerEncoderLayer(WIDTH, HEADS, HIDDEN, 0.0, batch_first=True, **options)


#: Layer, input shape, and multiply-adds: results (inputs, if transposed) times weights for each.
PRODUCTS = {
    "linear": (lambda: nn.Linear(16, 24), (3, 10, 16), 3 * 10 * 24 * 16),
    "conv": (lambda: nn.Conv2d(4, 6, 3), (2, 4, 8, 8), 2 * 6 * 6 * 6 * 4 * 9),
    "strided conv1d": (lambda: nn.Conv1d(4, 6, 3, 2), (2, 4, 9), 2 * 6 * 4 * 4 * 3),
    "grouped": (lambda: nn.Conv2d(4, 6, 3, groups=2), (2, 4, 8, 8), 2 * 6 * 6 * 6 * 2 * 9),
    "depthwise": (lambda: nn.Conv2d(4, 4, 3, groups=4), (2, 4, 8, 8), 2 * 4 * 6 * 6 * 9),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 2, 2), (2, 4, 8, 8), 2 * 4 * 8 * 8 * 6 * 4),
    "grouped transposed": (
        lambda: nn.ConvTranspose2d(4, 6, 2, 2, groups=2),
        (2, 4, 8, 8),
        2 * 4 * 8 * 8 * 3 * 4,
    ),
}


@INFERENCE
@pytest.mark.parametrize("name", PRODUCTS)
def test_products_forward(name, mode):
    build, shape, multiply_adds = PRODUCTS[name]
    layer, x = build(), torch.randn(shape)
    with mode():
        assert flops(lambda: layer(x)) == 2 * multiply_adds


@pytest.mark.parametrize(("input_gradient", "passes"), [(False, 2), (True, 3)])
@pytest.mark.parametrize("name", PRODUCTS)
def test_each_gradient_costs_another_forward(name, input_gradient, passes):
    build, shape, multiply_adds = PRODUCTS[name]
    layer, x = build(), torch.randn(shape, requires_grad=input_gradient)
    assert flops(lambda: layer(x).sum().backward()) == passes * 2 * multiply_adds


@pytest.mark.skipif(
    torch.__version__ < "2.11", reason="older CPU builds lack it, or need alignment"
)
def test_each_row_meets_one_expert():
    rows, experts = (torch.randn(*size, requires_grad=True) for size in ((32, 16), (4, 16, 24)))
    ends, back = torch.tensor([4, 8, 24, 32]).int(), torch.ones(32, 24)
    total = flops(lambda: torch._grouped_mm(rows, experts, offs=ends).backward(back))
    assert total == 3 * 2 * 32 * 16 * 24


@pytest.mark.parametrize(("others", "verdict"), [(100, "pass"), (200, "fail")])
def test_a_baseline_from_before_a_formula_gates_the_rest(others, verdict):
    def seen(work):
        here = Environment("2.13.0", "3.12", "Linux", "x86_64", "", 2, ())
        total = sum(cost.flops for cost in work.operators.values())
        return Observation({"flops": total}, work=work, name="f", kind="forward", environment=here)

    then = seen(Work(operators={"mm": Cost(flops=100)}, uncounted=("_grouped_mm",)))
    now = seen(Work(operators={"mm": Cost(flops=others), "_grouped_mm": Cost(flops=900)}))
    [found], _ = compare_counts("f", then, now, Settings(), reference="main", accept=None)
    assert found.verdict == verdict


@INFERENCE
def test_attention(mode):
    query, key = torch.randn(2, 4, 10, 8), torch.randn(2, 4, 7, 8)
    with mode():
        counted = flops(lambda: nn.functional.scaled_dot_product_attention(query, key, key))
    assert counted == 2 * 2 * (2 * 4 * 10 * 7 * 8)


def test_attention_backward_computes_the_scores_again():
    x = torch.randn(2, 4, 10, 8, requires_grad=True)
    counted = flops(lambda: nn.functional.scaled_dot_product_attention(x, x, x).sum().backward())
    assert counted == (2 + 5) * 2 * (2 * 4 * 10 * 10 * 8)


@INFERENCE
def test_fused_layers(mode):
    layer, x = encoder().eval(), tokens()
    with mode():
        whole, part = tally_of(lambda: layer(x)), tally_of(lambda: layer.self_attn(x, x, x))
    assert "_transformer_encoder_layer_fwd" in whole.work(whole.names({}), {}, 1).operators
    assert "_native_multi_head_attention" in part.work(part.names({}), {}, 1).operators
    assert whole.metrics()["flops"] == PROJECTIONS + ATTENTION + FEED_FORWARD
    assert part.metrics()["flops"] == PROJECTIONS + ATTENTION


def test_attention_layers_in_training():
    layer, x = encoder(), tokens(requires_grad=True)
    assert flops(lambda: layer(x)) == PROJECTIONS + ATTENTION + FEED_FORWARD
    whole = flops(lambda: layer(x).sum().backward())
    assert whole == 3 * (PROJECTIONS + FEED_FORWARD) + 3.5 * ATTENTION
    # Returning the weights takes plain products, which are not computed again.
    part = flops(lambda: layer.self_attn(x, x, x)[0].sum().backward())
    assert part == 3 * (PROJECTIONS + ATTENTION)


RECURRENT = pytest.mark.parametrize(("kind", "gates"), [(nn.LSTM, 4), (nn.GRU, 3)])


@INFERENCE
@RECURRENT
def test_recurrent(kind, gates, mode):
    layer, x = kind(WIDTH, HIDDEN, 2, batch_first=True, bidirectional=True), tokens()
    weights = gates * HIDDEN * ((WIDTH + HIDDEN) + (2 * HIDDEN + HIDDEN))
    with mode():
        assert flops(lambda: layer(x)) == 2 * 2 * TOKENS * weights


@RECURRENT
def test_recurrent_in_training(kind, gates):
    layer, x = kind(WIDTH, HIDDEN, batch_first=True), tokens(requires_grad=True)
    state = torch.zeros(1, BATCH, HIDDEN, requires_grad=True)
    start = (state, state) if kind is nn.LSTM else state
    counted = flops(lambda: layer(x, start)[0].sum().backward())
    assert counted == 3 * 2 * TOKENS * gates * HIDDEN * (WIDTH + HIDDEN)


def profiled_peak(fn):
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        fn()
    events = [each for each in profile.kineto_results.events() if each.name() == "[memory]"]
    level = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        level += event.nbytes()
        peak = max(peak, level)
    return peak


@pytest.mark.parametrize("length", [8, 200])
@pytest.mark.parametrize("path", ["layer", "norm first", "masked", "weights", "no weights"])
@torch.no_grad()
def test_memory_inside_fused_attention(path, length):
    layer, x = encoder(norm_first=path == "norm first").eval(), torch.randn(8, length, WIDTH)
    mask = nn.Transformer.generate_square_subsequent_mask(length) if path == "masked" else None

    def call():
        if "weights" in path:
            return layer.self_attn(x, x, x, need_weights=path == "weights")
        return layer(x, src_mask=mask)

    assert tally_of(call).metrics()["peak_memory"] == pytest.approx(profiled_peak(call), rel=0.05)


@pytest.mark.skipif(
    platform.machine().lower() not in ("x86_64", "amd64")
    or not torch.backends.mkldnn.is_available(),
    reason="the formula is that of oneDNN on x86-64",
)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("channels", [(32, 16), (16, 32)])
def test_memory_inside_convolutions(channels, backward, channels_last):
    layer, x = nn.Conv2d(*channels, 3, padding=1), torch.randn(2, channels[0], 128, 128)
    x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
    made = layer(x.requires_grad_())
    given = torch.ones_like(made)

    def call():
        if backward:
            return torch.autograd.grad(made, [x, layer.weight], given, retain_graph=True)
        return layer(x)

    assert tally_of(call).metrics()["peak_memory"] == pytest.approx(profiled_peak(call), rel=0.15)


@torch.no_grad()
def test_convolution_without_onednn_holds_only_its_result(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    layer, x = nn.Conv2d(16, 16, 3, padding=1), torch.randn(2, 16, 8, 8)
    assert tally_of(lambda: layer(x)).metrics()["peak_memory"] == x.nbytes
