"""A dry run counts what the real run does, at sizes that no machine holds."""

import pytest

WORK = """
    from torch.utils.checkpoint import checkpoint

    class Tied(nn.Module):
        def __init__(self, width=64):
            super().__init__()
            self.embed, self.norm = nn.Embedding(100, width), nn.LayerNorm(width)
            self.mix, self.head = nn.Linear(width, width), nn.Linear(width, 100, bias=False)
            self.head.weight = self.embed.weight
            self.scale = nn.Parameter(torch.ones(width))

        def forward(self, tokens, again=False):
            assert (tokens >= 0).all()
            x = self.norm(self.embed(tokens)) * self.scale
            x = checkpoint(self.mix, x, use_reentrant=False) if again else self.mix(x)
            heads = x.unflatten(2, (-1, 16)).transpose(1, 2)
            x = nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
            return self.head(x.transpose(1, 2).flatten(2)).float().square().mean()

    def work(way, width=64):
        model, tokens = Tied(width), torch.randint(100, (2, 32))
        if way == "bfloat16":
            model = model.bfloat16()
            assert model.head.weight is model.embed.weight
        optimizer = torch.optim.AdamW(model.parameters())
        scaler = torch.amp.GradScaler("cpu", init_scale=1.0, enabled=way == "autocast")

        def train():
            for _ in range(2):
                with torch.autocast("cpu", enabled=way == "autocast"):
                    loss = model(tokens, again=way == "checkpoint")
                scaler.scale(loss).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
            return f"{loss:.3f} {loss.item()}"

        return torch.inference_mode()(lambda: model(tokens)) if way == "inference" else train
"""
WAYS = ("inference", "bfloat16", "autocast", "checkpoint")


def test_counts_are_those_of_the_real_run(run):
    done = run(f"{WORK}\n    WAYS = {WAYS}" + """
    @pytest.mark.parametrize("dry", [0, pytest.param(1, marks=pytest.mark.torchperf(dry_run=True))])
    def test(torchperf, dry):
        for way in WAYS:
            torchperf.using(name=way, calls=3).forward(work(way))
    """)  # fmt: skip
    done.result.assert_outcomes(passed=2)
    for way in WAYS:
        real, dry = (done.metrics(f"test[{n}]", way) for n in (0, 1))
        assert not dry.keys() & {"time", "peak_ram", "denormals", "warmup"}
        assert dry == {metric: real[metric] for metric in dry}, way
        assert dry["total_memory"] > dry["model_memory"] > 0 < dry["flops"]
        assert done.measurement("test[1]", way)["details"]["dry_run"] == "native"


def test_running_statistics_and_what_an_lstm_keeps(run):
    done = run("""
        DRY = pytest.param(True, marks=pytest.mark.torchperf(dry_run=True))

        @pytest.mark.parametrize("dry", [False, DRY])
        def test(torchperf, dry):
            norm, lstm = nn.BatchNorm1d(8), nn.LSTM(24, 64)
            work = lambda x: lstm(norm(x))[0].sum().backward()
            torchperf.using(calls=3).forward(work, torch.randn(50, 8, 24))
            assert norm.num_batches_tracked == 1
    """)
    done.result.assert_outcomes(passed=2)
    real, dry = (done.metrics(f"test[{dry}]", "forward")["total_memory"] for dry in (False, True))
    assert dry == pytest.approx(real, rel=0.01)


def test_a_failure_says_what_fills_the_memory(run):
    done = run("""
        @pytest.fixture
        def model():
            return nn.Linear(2**20, 2**20, bias=False)

        @pytest.mark.torchperf(dry_run=True, max_total_memory={"train": "1TB"})
        def test_training(model):
            optimizer = torch.optim.Adam(model.parameters(), fused=True)
            for _ in range(4):
                step(model, optimizer, torch.randn(4, 2**20), torch.randn(4, 2**20))

        @pytest.mark.torchperf(dry_run=True, max_total_memory=2**42 + 2**30)
        def test_sizes(torchperf, model):
            with torch.no_grad():
                rows = torchperf.sweep(model, lambda n: torch.randn(n, 2**20), [64, 512])
            assert all(row.predicted for row in rows)
    """)
    done.result.assert_outcomes(failed=2)
    message = done.message("test_training", "total_memory")
    for words in ("(predicted)", "weights 4 TiB, gradients 4 TiB, optimizer state 8 TiB"):
        assert words in message
    assert "Fix, for the optimizer state" in message
    assert "largest size that fits is 128 " in done.message("test_sizes", "total_memory")


def test_loops_and_generations(run):
    done = run("""
        pytestmark, WIDTH = pytest.mark.torchperf(dry_run=True), 2**20

        def test(torchperf):
            model = nn.Sequential(nn.Embedding(10, WIDTH), nn.Linear(WIDTH, 10, bias=False))

            @torch.no_grad()
            def extend(tokens):
                for _ in range(3):
                    tokens = torch.cat([tokens, model(tokens[-1:]).argmax(-1)])
                return tokens

            assert len(torchperf.generate(extend, torch.ones(4).long())) == 7
            optimizer, calls = torch.optim.SGD(model.parameters()), []
            for tokens in torchperf.batches(DataLoader(torch.ones(24).long(), 4)):
                step(model, optimizer, tokens, torch.randn(4, 10))
            torchperf.forward(lambda: calls.append(bool(tokens.all())) or model(tokens))
            assert len(calls) == 3
    """)
    done.result.assert_outcomes(passed=1)
    token = 2 * 10 * 2**20
    assert done.metrics("test", "decode")["flops"] == token
    assert done.metrics("test", "batches")["flops"] == 3 * 4 * token


def test_a_gpus_choices(run):
    done = run("""
        pytestmark = pytest.mark.torchperf(dry_run="cuda", max_total_memory="1TB")
        attend, N = nn.functional.scaled_dot_product_attention, 2**15

        def test(torchperf):
            x = torch.randn(1, 4, N, 64, device="cuda", dtype=torch.half, requires_grad=True)
            torchperf.using(name="flash").forward(attend, x, x, x, dropout_p=0.1)
            mask = torch.ones(1, 1, 1, N, dtype=torch.bool).cuda()
            torchperf.using(name="masked").forward(attend, x, x, x, mask, 0.1)
            torchperf.using(name="dropout").forward(nn.Dropout(), x)
            torchperf.using(name="tiny").forward(torch.randn, 3)
            torch.set_default_device("cuda")
            layer = nn.Linear(1024, 1024).to("cuda:0")
            torch.set_default_device(None)
            with torch.autocast("cuda"):
                out = layer(torch.randn(2, 1024))
                assert (out.dtype, out.softmax(1).dtype) == (torch.half, torch.float)
            out.sum().backward()
            torchperf.using(name="adam").forward(torch.optim.Adam(layer.parameters()).step)

        @pytest.mark.torchperf(dry_run=False)
        def test_afterwards():
            with torch.autocast("cpu"):
                assert torch.ones(2, 2).bfloat16().softmax(1).dtype == torch.bfloat16
            assert "Mul" in nn.Dropout()(torch.ones(2, requires_grad=True)).grad_fn.name()
    """)
    done.result.assert_outcomes(passed=2)
    values = 4 * 2**15 * 64
    for name in ("flash", "masked"):
        assert done.metrics("test", name)["peak_memory"] < 3 * values
        assert done.metrics("test", name)["flops"] == 4 * values * 2**15
    assert done.metrics("test", "dropout")["peak_memory"] == 3 * values
    assert done.metrics("test", "tiny")["total_memory"] == 512
    assert done.metrics("test", "adam")["peak_memory"] == 4 * 1024 * 1025
    assert "leaves out the CUDA context" in done.message("test", "total_memory")


def test_building_on_the_host_is_mentioned_only_where_it_may_be_the_cause(run):
    done = run("""
        @pytest.mark.torchperf(dry_run="cuda", max_total_memory={"test": "3GB"})
        @pytest.mark.parametrize("trains", [False, True])
        def test(trains):
            model = nn.Linear(2**15, 2**15).half().cuda().requires_grad_(trains)
            loss = model(torch.randn(1, 2**15).half()).sum()
            if trains:
                loss.backward(), torch.optim.Adam(model.parameters()).step()
    """)
    done.result.assert_outcomes(failed=2)
    for trains in (False, True):
        assert ("on the host" in done.message(f"test[{trains}]", "total_memory")) != trains


def test_one_rank_of_a_sharded_model(run):
    done = run("""
        import torch.distributed as dist
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.tensor import parallel
        from torch.testing._internal.distributed.fake_pg import FakeStore

        @pytest.fixture
        def mesh():
            dist.init_process_group("fake", rank=0, world_size=64, store=FakeStore())
            yield dist.device_mesh.init_device_mesh("cpu", (64,))
            dist.destroy_process_group()

        @pytest.mark.torchperf(dry_run=True)
        @pytest.mark.parametrize("way", ["fsdp", "tp"])
        def test(torchperf, mesh, way):
            model = nn.Sequential(*[nn.Linear(2**16, 2**16, bias=False) for _ in range(2)])
            if way == "tp":
                plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
                parallel.parallelize_module(model, mesh, plan)
            for part in (*model, model) if way == "fsdp" else ():
                fully_shard(part, mesh=mesh)
            x = torch.randn(8, 2**16)
            torchperf.forward(step, model, torch.optim.SGD(model.parameters()), x, x)
    """)
    done.result.assert_outcomes(passed=2)
    layer, fsdp, tp = 2**34, *(done.metrics(f"test[{way}]", "forward") for way in ("fsdp", "tp"))
    assert fsdp["model_memory"] == tp["model_memory"] == 2 * layer / 64
    assert (fsdp["collectives"], fsdp["collective_bytes"]) == (6, 6 * layer)
    assert (tp["collectives"], tp["collective_bytes"]) == (1, 8 * 2**16 * 4)
    assert tp["total_memory"] < layer / 8
    assert 2 * layer < fsdp["total_memory"] < 6 * layer


def test_baselines_of_dry_and_real_runs_are_kept_apart(run, monkeypatch):
    source = """
        import os

        @pytest.mark.torchperf(dry_run=bool(os.environ["DRY"]))
        def test(torchperf):
            torchperf.using(calls=3).forward(net(int(os.environ["WIDTH"])), torch.randn(4, 8))
    """
    for dry, width, options, verdicts in (
        ("1", "32", ["--torchperf-update"], None),
        ("1", "64", [], {"fail"}),
        ("", "64", [], {"not_comparable"}),
    ):
        monkeypatch.setenv("DRY", dry), monkeypatch.setenv("WIDTH", width)
        done = run(source, *options)
        assert verdicts in (None, done.verdicts("test", "flops"))


@pytest.mark.parametrize(
    ("marker", "words"),
    [
        ("dry_run='gpu'", "Accepted: True"),
        ("dry_run=True, max_time='1s'", "a dry run has no time"),
        ("dry_run='cuda', max_peak_ram={'load': '1GB'}", "a dry run has no peak_ram"),
    ],
)
def test_markers_that_are_refused(run, marker, words):
    done = run(f"\n@pytest.mark.torchperf({marker})\ndef test(): pass")
    assert done.result.ret == pytest.ExitCode.USAGE_ERROR
    assert words in done.result.stderr.str()


def test_other_limits_on_time_are_passed_over_and_mode_off_stays_dry(run):
    source = """
        pytestmark = pytest.mark.torchperf(max_peak_ram="1MB")

        @pytest.mark.torchperf(dry_run=True)
        def test():
            net(2**36)(torch.randn(4, 8))
    """
    done = run(source, "-o", "torchperf_max_time=1ns")
    done.result.assert_outcomes(passed=1)
    assert not done.findings("test", "time") + done.findings("test", "peak_ram")
    run(source, "--torchperf-mode=off").result.assert_outcomes(passed=1)
