"""Ten small inference workloads, for the benchmarks of timing."""

import time

import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1, bias=False),
        )

    def forward(self, x):
        return torch.relu(x + self.body(x))


def _resnet(batch):
    model = nn.Sequential(nn.Conv2d(3, 32, 3, stride=2), *(Residual(32) for _ in range(4)))
    return model, torch.randn(batch, 3, 80, 80)


def _audio(batch):
    layers = [nn.Conv1d(48, 48, 5, dilation=2**depth) for depth in range(5)]
    model = nn.Sequential(*(part for layer in layers for part in (layer, nn.GELU())))
    return model, torch.randn(batch, 48, 1500)


def _attention(batch):
    layer = nn.TransformerEncoderLayer(192, 6, 768, batch_first=True)
    return nn.TransformerEncoder(layer, 2), torch.randn(batch, 80, 192)


def _gru(batch):
    return nn.GRU(96, 160, batch_first=True), torch.randn(batch, 120, 96)


def _ranker(batch):
    tower = (part for _ in range(4) for part in (nn.Linear(512, 512), nn.LayerNorm(512), nn.SiLU()))
    return nn.Sequential(nn.Embedding(5000, 512), *tower), torch.randint(5000, (batch, 96))


_KINDS = {each.__name__[1:]: each for each in (_resnet, _audio, _attention, _gru, _ranker)}
NAMES = [f"{kind}-{batch}" for kind in _KINDS for batch in (1, 2)]


def build(name):
    """The model, in evaluation mode, and its input."""
    kind, batch = name.split("-")
    torch.manual_seed(0)
    model, x = _KINDS[kind](int(batch))
    return model.eval(), x


def workload(name, slowdown=0.0):
    """A function and its input. The slowdown is busy waiting, which changes no count."""
    model, x = build(name)

    def infer(x):
        started = time.perf_counter()
        with torch.no_grad():
            output = model(x)
        until = started + (time.perf_counter() - started) * (1 + slowdown)
        while time.perf_counter() < until:
            pass
        return output

    return infer, x
