"""The first request is slow, because the model builds a table when it is first called."""

import math

import pytest
import torch
from torch import nn

POSITIONS, WIDTH = 16_384, 64


class LazyEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(WIDTH, WIDTH)
        self.table = None

    def build_table(self):
        table = torch.empty(POSITIONS, WIDTH)
        for position in range(POSITIONS):
            for channel in range(WIDTH):
                table[position, channel] = math.sin(position / 10_000 ** (channel / WIDTH))
        return table

    def forward(self, frames):
        if self.table is None:
            self.table = self.build_table()
        return self.project(frames + self.table[: frames.shape[1]])


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(WIDTH, WIDTH)
        angles = torch.outer(torch.arange(POSITIONS), 10_000 ** -(torch.arange(WIDTH) / WIDTH))
        self.register_buffer("table", angles.sin(), persistent=False)

    def forward(self, frames):
        return self.project(frames + self.table[: frames.shape[1]])


@pytest.mark.torchperf(max_warmup="500ms")
def test_table_built_on_first_call(torchperf):
    with torch.no_grad():
        torchperf.forward(LazyEncoder().eval(), torch.randn(1, 20, WIDTH))


@pytest.mark.torchperf(max_warmup="500ms")
def test_table_built_with_the_model(torchperf):
    with torch.no_grad():
        torchperf.forward(Encoder().eval(), torch.randn(1, 20, WIDTH))
