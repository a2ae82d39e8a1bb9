"""A decoder's cache grows by design within one sequence, and is a leak from call to call."""

import itertools

import pytest

from pytest_torchperf._probes.system import host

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
@pytest.mark.parametrize("fragments", [0, 2**23])
def test_only_a_kv_cache_in_one_loop_is_excused(run, monkeypatch, name, layers, verdict, fragments):
    sizes = itertools.count(0, fragments)
    monkeypatch.setattr(
        host, "resident", lambda: dict.fromkeys(("resident", "mapped"), next(sizes))
    )
    monkeypatch.setattr(host, "trim", lambda: 2**30)
    done = run(SOURCE.format(name=name, layers=layers))
    assert done.verdicts("test_loop", "ram_growth") == {verdict}
    assert f"`model.{name}`" in done.message("test_loop", "ram_growth")
    assert done.verdicts("test_calls", "ram_growth") == {"fail"}


@pytest.mark.parametrize("tokens", [1, 8])
def test_a_cache_for_every_request_is_a_leak(run, tokens):
    done = run(f"""
        @pytest.mark.torchperf
        @torch.no_grad()
        def test_it():
            model, kv_caches = nn.Linear(8, 2**14), {{}}
            for token in range(160):
                past = kv_caches.get(token // {tokens}, torch.empty(0, 2**14))
                kv_caches[token // {tokens}] = torch.cat([past, model(torch.ones(1, 8))])
    """)
    assert done.verdicts("test_it", "ram_growth") == {"fail"}
