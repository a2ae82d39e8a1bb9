"""A model of 4.8 billion weights no longer fits an 80 GB card. This machine need not hold it."""

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.torchperf(dry_run="cuda", max_total_memory="80GB")


def train(torchperf, dtype):
    model = nn.Sequential(*[nn.Linear(24_576, 24_576, dtype=dtype) for _ in range(8)]).cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    def step(batch):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    torchperf.forward(step, torch.randn(4096, 24_576, dtype=dtype, device="cuda"))


def test_trained_in_float32(torchperf):
    train(torchperf, torch.float32)


def test_trained_in_bfloat16(torchperf):
    train(torchperf, torch.bfloat16)
