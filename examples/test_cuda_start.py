"""Loading a small model onto a GPU seems to take seconds. The time is CUDA starting."""

import pytest
import torch
from models import MobileNet

pytestmark = pytest.mark.skipif(torch.cuda.device_count() == 0, reason="needs a CUDA device")


@pytest.fixture
def checkpoint(tmp_path):
    torch.save(MobileNet().state_dict(), tmp_path / "mobilenet.pt")
    return tmp_path / "mobilenet.pt"


@pytest.mark.torchperf(isolate=True, max_startup="20ms")
def test_first_request_starts_cuda(torchperf, checkpoint):
    torchperf.load(MobileNet(), lambda: torch.load(checkpoint, map_location="cuda"))


@pytest.mark.torchperf(isolate=True, max_startup="20ms")
def test_cuda_started_beforehand(torchperf, checkpoint):
    torch.load(checkpoint, map_location="cuda")  # as a server would, before it reports ready
    torchperf.load(MobileNet(), lambda: torch.load(checkpoint, map_location="cuda"))
