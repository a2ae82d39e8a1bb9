"""A service takes too long to come up. Is it building the model, or loading its weights?"""

import pytest
import torch
from torch import nn

VOCABULARY, WIDTH = 20_000, 128


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.head = nn.Linear(WIDTH, 17)
        self.initialize()

    def initialize(self):
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)

    def forward(self, tokens):
        return self.head(self.embedding(tokens))


class SlowTagger(Tagger):
    @torch.no_grad()
    def initialize(self):
        """Draws the same distribution, two values at a time."""
        for row in self.embedding.weight:
            for pair in row.split(2):
                pair.copy_(torch.rand(2) * 0.2 - 0.1)


@pytest.fixture
def checkpoint(tmp_path):
    torch.save(Tagger().state_dict(), tmp_path / "tagger.pt")
    return tmp_path / "tagger.pt"


@pytest.mark.torchperf(max_time={"construct": "500ms", "load": "2s"})
def test_weights_drawn_in_a_python_loop(torchperf, checkpoint):
    model = torchperf.construct(SlowTagger)
    torchperf.load(model, checkpoint)


@pytest.mark.torchperf(max_time={"construct": "500ms", "load": "2s"})
def test_weights_drawn_at_once(torchperf, checkpoint):
    model = torchperf.construct(Tagger)
    torchperf.load(model, checkpoint)
