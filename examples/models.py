"""The models of the examples. They are small, so that the examples run in seconds."""

import torch
from torch import nn
from torch.nn import functional


def conv_block(inputs, outputs, *, kernel=3, stride=1, groups=1):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )


class MobileNet(nn.Module):
    """An image classifier of depthwise-separable convolutions."""

    def __init__(self, classes=10):
        super().__init__()
        self.stem = conv_block(3, 16, stride=2)
        self.blocks = nn.Sequential()
        for inputs, outputs in ((16, 32), (32, 64), (64, 96)):
            self.blocks.append(conv_block(inputs, inputs, stride=2, groups=inputs))
            self.blocks.append(conv_block(inputs, outputs, kernel=1))
        self.head = nn.Linear(96, classes)

    def forward(self, images):
        return self.head(self.blocks(self.stem(images)).mean((2, 3)))


class Denoiser(nn.Sequential):
    def __init__(self, features=32, hidden=64):
        super().__init__(
            nn.Linear(features, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, features),
        )


class Up(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.enlarge = nn.ConvTranspose2d(inputs, outputs, 2, stride=2)
        self.mix = conv_block(2 * outputs, outputs)

    def forward(self, features, skip):
        return self.mix(torch.cat([self.enlarge(features), skip], dim=1))


class UNet(nn.Module):
    """Halves the image four times, so its side has to be a multiple of 16."""

    def __init__(self, widths=(4, 8, 16, 32, 64)):
        super().__init__()
        self.down = nn.ModuleList(map(conv_block, (3, *widths), widths))
        self.up = nn.ModuleList(map(Up, widths[::-1], widths[-2::-1]))
        self.head = nn.Conv2d(widths[0], 1, 1)

    def forward(self, images):
        features, skips = self.down[0](images), []
        for block in self.down[1:]:
            skips.append(features)
            features = block(functional.max_pool2d(features, 2))
        for block in self.up:
            features = block(features, skips.pop())
        return self.head(features)


class PaddedUNet(UNet):
    """Takes any size: pads the image to a multiple of 16, and crops the mask."""

    def forward(self, images):
        height, width = images.shape[-2:]
        padded = functional.pad(images, (0, -width % 16, 0, -height % 16))
        return super().forward(padded)[..., :height, :width]


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.project, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, features, cache, start):
        queries, *new = self.project(features)[:, None].chunk(3, dim=3)
        end = start + features.shape[1]
        cache[:, :, :, start:end] = torch.stack(new)
        keys, values = cache[:, :, :, :end]
        seen = functional.scaled_dot_product_attention(queries, keys, values, is_causal=not start)
        return features + self.mix(seen[:, 0])


class Decoder(nn.Module):
    """A language model. It takes the tokens from `start` on, and finds the others in `caches`."""

    def __init__(self, words=256, width=64):
        super().__init__()
        self.embed, self.head = nn.Embedding(words, width), nn.Linear(width, words)
        self.layers = nn.ModuleList(Attention(width) for _ in range(2))

    def caches(self, batch, length):
        return torch.zeros(len(self.layers), 2, batch, 1, length, self.embed.embedding_dim)

    def forward(self, tokens, caches, start):
        features = self.embed(tokens[:, start:])
        for layer, cache in zip(self.layers, caches, strict=True):
            features = layer(features, cache, start)
        return self.head(features[:, -1:])
