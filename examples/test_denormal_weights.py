"""The same code runs slower on a CPU after fine-tuning: its weights decayed into denormals."""

import pytest
import torch
from models import MobileNet


@pytest.fixture
def fine_tuned():
    """The weights of dead channels get no gradient, so weight decay alone acts on them."""
    torch.manual_seed(0)
    weights = MobileNet().state_dict()
    for name in ("blocks.3.0.weight", "blocks.5.0.weight"):
        weights[name][::3] *= 0.99**8700  # that many steps of decay
    return weights


def zero_denormals(weights):
    return {
        name: value.masked_fill(value.abs() < torch.finfo(value.dtype).tiny, 0)
        if value.dtype in (torch.float32, torch.bfloat16)
        else value
        for name, value in weights.items()
    }


def classify(torchperf, weights):
    model = torchperf.load(MobileNet(), weights).eval()
    with torch.no_grad():
        torchperf.forward(model, torch.randn(1, 3, 96, 96))


def test_checkpoint_as_trained(torchperf, fine_tuned):
    classify(torchperf, fine_tuned)


def test_checkpoint_cleaned(torchperf, fine_tuned):
    classify(torchperf, zero_denormals(fine_tuned))
