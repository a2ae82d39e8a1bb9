"""Host memory grows from epoch to epoch. These are ordinary tests that only gained the marker."""

import pytest
import torch
from models import Denoiser
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset


@pytest.fixture
def loader():
    torch.manual_seed(0)
    clean = torch.randn(60 * 16, 32)
    return DataLoader(TensorDataset(clean + torch.randn_like(clean) / 4, clean), batch_size=16)


def train_step(model, optimizer, noisy, clean):
    optimizer.zero_grad()
    loss = functional.l1_loss(model(noisy), clean)
    loss.backward()
    optimizer.step()
    return loss


@pytest.mark.torchperf
def test_loss_summed_as_a_tensor(loader):
    model, history = Denoiser(), []
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        epoch_loss = 0
        for noisy, clean in loader:
            epoch_loss += train_step(model, optimizer, noisy, clean)
        history.append(epoch_loss.item())
    assert history[1] < history[0]


@pytest.mark.torchperf
def test_loss_summed_as_a_number(loader):
    model, history = Denoiser(), []
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        epoch_loss = 0
        for noisy, clean in loader:
            epoch_loss += train_step(model, optimizer, noisy, clean).item()
        history.append(epoch_loss)
    assert history[1] < history[0]
