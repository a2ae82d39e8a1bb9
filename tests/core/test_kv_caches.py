"""A decoder's cache grows by design within one sequence, and is a leak from call to call."""

import pytest

SOURCE = """
class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.{name} = nn.Linear(8, 2**13), [torch.empty(0, 2**13)] * {layers}

    def forward(self, x):
        self.{name} = [torch.cat([old, self.project(x)]) for old in self.{name}]

@pytest.mark.torchperf
@torch.no_grad()
def test_loop():
    model = Decoder()
    for _ in range(80):
        model(torch.ones(1, 8))

@torch.no_grad()
def test_calls(torchperf):
    torchperf.using(calls=60).forward(Decoder(), torch.ones(1, 8))
"""


@pytest.mark.parametrize(
    ("name", "layers", "verdict"),
    [("kv_cache", 2, "note"), ("past_key_values", 4, "note"), ("mask_cache", 4, "fail")],
)
def test_only_a_kv_cache_in_one_loop_is_excused(run, name, layers, verdict):
    done = run(SOURCE.format(name=name, layers=layers))
    assert done.verdicts("test_loop", "ram_growth") == {verdict}
    assert f"`model.{name}`" in done.message("test_loop", "ram_growth")
    assert done.verdicts("test_calls", "ram_growth") == {"fail"}


def test_a_cache_for_every_request_is_a_leak(run):
    done = run("""
        @pytest.mark.torchperf
        @torch.no_grad()
        def test_it():
            model, kv_caches = nn.Linear(8, 2**14), {}
            for request in range(80):
                kv_caches[request] = torch.cat([model(torch.ones(1, 8))] * 2)
    """)
    assert done.verdicts("test_it", "ram_growth") == {"fail"}
