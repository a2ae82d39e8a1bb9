"""A service takes too long to come up. Is it building the model, or loading its weights?"""

import time

import pytest
import torch
from models import MobileNet


def download(name):
    """Stands in for a model hub that a firewall hides from the server."""
    raise ConnectionError(f"cannot fetch {name}")


class Classifier(MobileNet):
    def __init__(self, pretrained=True):
        super().__init__()
        if pretrained:
            self.start_from("mobilenet-imagenet")

    def start_from(self, name):
        for pause_s in (0.5, 1, 2):
            try:
                self.load_state_dict(download(name))
                return
            except ConnectionError:
                time.sleep(pause_s)


@pytest.fixture
def checkpoint(tmp_path):
    torch.save(MobileNet().state_dict(), tmp_path / "classifier.pt")
    return tmp_path / "classifier.pt"


@pytest.mark.torchperf(max_time={"construct": "2s", "load": "2s"})
def test_constructor_retries_a_download(torchperf, checkpoint):
    model = torchperf.construct(Classifier)
    torchperf.load(model, checkpoint)


@pytest.mark.torchperf(max_time={"construct": "2s", "load": "2s"})
def test_constructor_stays_offline(torchperf, checkpoint):
    model = torchperf.construct(Classifier, pretrained=False)  # the checkpoint has every weight
    torchperf.load(model, checkpoint)
