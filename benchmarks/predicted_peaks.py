"""Predicted `peak_memory` against the peak that torch.profiler sees when the size really runs.

usage: python benchmarks/predicted_peaks.py [WORD...]      (only cases with one of the words)

Exits 1 if a prediction is missing or off by more than 15%, or a case is under 100 MB.
"""

import sys
from functools import partial

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile

from pytest_torchperf._measure.recording import Recording
from pytest_torchperf._measure.sweep import measure_sweep
from pytest_torchperf._model.settings import Settings
from pytest_torchperf._probes.instruments import Instruments

TARGET = 0.15
LEAST_BYTES = 100e6


def layer(inputs, outputs, stride=1):
    conv = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return [conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def double(inputs, outputs):
    return nn.Sequential(*layer(inputs, outputs), *layer(outputs, outputs))


class UNet(nn.Module):
    def __init__(self, widths=(16, 32, 64, 128)):
        super().__init__()
        self.downs = nn.ModuleList(map(double, (3, *widths), widths))
        back = widths[:0:-1]
        self.grows = nn.ModuleList(nn.ConvTranspose2d(n, n // 2, 2, 2) for n in back)
        self.ups = nn.ModuleList(double(n, n // 2) for n in back)
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skips = []
        for down in self.downs[:-1]:
            skips.append(down(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.downs[-1](x)
        for grow, up in zip(self.grows, self.ups, strict=True):
            x = up(torch.cat([grow(x), skips.pop()], 1))
        return self.head(x)


def plain_unet():
    model = UNet((8, 16, 32, 64))
    for block in (*model.downs, *model.ups):
        block[1] = block[4] = nn.Identity()
    return model


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride, bottleneck):
        super().__init__()
        body = [*layer(inputs, outputs, stride), *layer(outputs, outputs)[:2]]
        if bottleneck:
            thin = outputs // 4
            body = [nn.Conv2d(inputs, thin, 1), nn.BatchNorm2d(thin), nn.ReLU(inplace=True)]
            body += [*layer(thin, thin, stride), nn.Conv2d(thin, outputs, 1)]
            body.append(nn.BatchNorm2d(outputs))
        self.body, self.skip = nn.Sequential(*body), nn.Identity()
        if stride > 1 or inputs != outputs:
            self.skip = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)
            )

    def forward(self, x):
        out = self.body(x)
        out += self.skip(x)
        return out.relu_()


def resnet(widths=(64, 64, 128, 256), bottleneck=False):
    stem = [nn.Conv2d(3, 64, 7, 2, 3), nn.BatchNorm2d(64), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    stages = zip((64, *widths), widths, (1, 1, 2, 2), strict=False)
    blocks = [Residual(*stage, bottleneck) for stage in stages]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10)]
    return nn.Sequential(*stem, *blocks, *head)


def transformer(batch_first=True, **options):
    block = nn.TransformerEncoderLayer(128, 4, 512, batch_first=batch_first, **options)
    return nn.TransformerEncoder(block, 2, enable_nested_tensor=False)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = transformer()

    def forward(self, x):
        padding = (torch.arange(x.size(1)) > x.size(1) - 4).expand(x.shape[:2])
        return self.encoder(x, src_key_padding_mask=padding)


class Attention(nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x, x, x)[0]


def image(side):
    return torch.randn(2, 3, side, side)


def tokens(size):
    return torch.randn(*size, 128)


SIDES, LENGTHS = [32, 64], [(2, 32), (2, 64)]
bottlenecks = partial(resnet, (256, 256, 512, 512), bottleneck=True)
attention = partial(Attention, 128, 4, batch_first=True)
#: Name, model, input, sizes to run, and the size to predict for inference and for training.
CASES = [
    ("U-Net", UNet, image, SIDES, 512, 256),
    ("U-Net, no batch norm", plain_unet, image, SIDES, 640, 384),
    ("ResNet", resnet, image, SIDES, 768, 512),
    ("ResNet, bottlenecks", bottlenecks, image, SIDES, 640, 320),
    ("transformer, unfused", partial(transformer, False), tokens, LENGTHS, (64, 384), (64, 64)),
    ("transformer, fused, long", transformer, tokens, LENGTHS, (2, 2048), (2, 640)),
    ("transformer, fused, short", transformer, tokens, LENGTHS, (1024, 32), None),
    (
        "transformer, norm first",
        partial(transformer, norm_first=True),
        tokens,
        LENGTHS,
        (1024, 32),
        None,
    ),
    ("transformer, fused, masked", Masked, tokens, LENGTHS, (2, 1536), None),
    ("attention, fused", attention, tokens, LENGTHS, (2, 2048), None),
]


def inference(model):
    return torch.inference_mode()(model.eval().forward)


def training(model):
    optimizer = torch.optim.Adam(model.parameters())

    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def profiled_peak(fn, given):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        fn(given)
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    level = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        level += event.nbytes()
        peak = max(peak, level)
    return peak


def compare(label, fn, make_input, sizes, size):
    recording = Recording(Instruments(Settings()))
    try:
        row = measure_sweep(recording, fn, make_input, sizes, [size], calls=6)[-1]
    finally:
        recording.close()
    predicted, seen = row.metrics.get("peak_memory"), profiled_peak(fn, make_input(size))
    if predicted is None:
        print(f"| {label} | {size} | {recording.finish()[0].sweep.outcomes[-1].doubt} |")
        return False
    error = predicted / seen - 1
    cells = (label, size, f"{predicted / 1e6:.0f}", f"{seen / 1e6:.0f}", f"{error:+.1%}")
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return abs(error) <= TARGET and seen >= LEAST_BYTES


def main(words):
    print(f"torch {torch.__version__}, {torch.get_num_threads()} thread(s)")
    print("| Case | Size | Predicted, MB | Profiler, MB | Error |\n|---|---|---|---|---|")
    held = []
    for name, build, make_input, sizes, *large in CASES:
        for kind, size in zip((inference, training), large, strict=True):
            label = f"{name}: {kind.__name__}"
            if size and (not words or any(word in label for word in words)):
                held.append(compare(label, kind(build()), make_input, sizes, size))
    return 0 if held and all(held) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
