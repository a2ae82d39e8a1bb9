"""The first request is slow, because the model builds a table when it is first called."""

import math

import pytest
import torch
from torch import nn

POSITIONS, WIDTH = 8192, 64


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(WIDTH, WIDTH)
        self.table = None

    def build_table(self):
        rates = 10_000 ** -(torch.arange(WIDTH) / WIDTH)
        return torch.outer(torch.arange(POSITIONS), rates).sin()

    def forward(self, frames):
        if self.table is None:
            self.table = self.build_table()
        return self.project(frames + self.table[: frames.shape[1]])


class SlowEncoder(Encoder):
    def build_table(self):
        table = torch.empty(POSITIONS, WIDTH)
        for position in range(POSITIONS):
            for channel in range(WIDTH):
                table[position, channel] = math.sin(position / 10_000 ** (channel / WIDTH))
        return table


@pytest.mark.torchperf(max_warmup="300ms")
def test_table_filled_cell_by_cell(torchperf):
    with torch.no_grad():
        torchperf.forward(SlowEncoder().eval(), torch.randn(1, 200, WIDTH))


@pytest.mark.torchperf(max_warmup="300ms")
def test_table_computed_at_once(torchperf):
    with torch.no_grad():
        torchperf.forward(Encoder().eval(), torch.randn(1, 200, WIDTH))
