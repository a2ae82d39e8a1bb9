"""A U-Net works from 64 to 1024 pixels, then dies at 2056. It is not out of memory."""

import torch
from models import PaddedUNet, UNet


def try_sizes(torchperf, model):
    with torch.no_grad():
        torchperf.sweep(
            model.eval(),
            lambda side: torch.randn(1, 3, side, side),
            sizes=[64, 128, 256],
            predict=[1024, 2056],
        )


def test_plain_unet(torchperf):
    try_sizes(torchperf, UNet())


def test_padded_unet(torchperf):
    try_sizes(torchperf, PaddedUNet())
