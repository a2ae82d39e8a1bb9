"""What a dry run does with values that do not exist, and what it leaves to later tests."""

import pytest

STEERED = {
    "tensor": "if y.max() > 0: pass",
    "item": "big = (2 * y.sum().item() + 1) > 9",
    "float": "if float(y.sum()) > 9: pass",
    "whole": "x[: int(y.sum())]",
    "rounded": "x[: round(y.sum().item())]",
    "ceiling": "x[: math.ceil(y.sum().item())]",
    "range": "torch.arange(y.argmax().item())",
    "range_to_a_tensor": "torch.arange(y.detach().sum())",
    "range_later": "last = y.argmax().item()\n            torch.arange(last + 1)",
    "float_later": "gate = float(y.sum())\n            if 2 * gate > 9: pass",
    "count": "x[: y.argmax().item()]",
    "mask": "y[y > 0]",
    "numpy": "y.detach().numpy()",
    "written": "if torch.zeros(1).add_(y.detach().sum()).tolist()[0]: pass",
    "caught": "with contextlib.suppress(RuntimeError): bool(y.any())",
    "operator": "torch.ops.dry_tests.opaque(y.detach())",
}


def test_code_that_needs_a_value_fails_with_its_line(run):
    tests = "".join(
        f"""
        def test_{name}():
            x = torch.randn(4, 8)
            y = net()(x)
            {line}
        """
        for name, line in STEERED.items()
    )
    done = run("""
        import contextlib, math
        pytestmark = pytest.mark.torchperf(dry_run=True, max_total_memory="1GB")
        torch.library.custom_op(
            "dry_tests::opaque", torch.clone, mutates_args=(), schema="(Tensor x) -> Tensor"
        )
    """ + tests)  # fmt: skip
    done.result.assert_outcomes(failed=len(STEERED))
    for name, line in STEERED.items():
        assert done.verdicts(f"test_{name}", "measured") == {"fail"}
        message = done.message(f"test_{name}", "measured")
        assert any(each.strip() in message for each in line.splitlines())
        assert "pass" not in done.verdicts(f"test_{name}", "total_memory")
        assert not done.metrics(f"test_{name}", "forward")
    assert "`dry_tests::opaque` has no fake version" in done.message("test_operator", "measured")


def test_what_can_be_read(run):
    run("""
        import copy, io, json, math, pickle
        pytestmark = pytest.mark.torchperf(dry_run=True)

        def test_logging():
            model, best = net(), math.inf
            loss = model(torch.randn(4, 8)).sum()
            assert torch.isfinite(loss) and not loss.isnan() and loss.item() > 0
            if math.isnan(loss.item()) or not math.isfinite(float(loss.detach())):
                raise ArithmeticError
            best = min(best, loss.item())
            right = (model(torch.randn(4, 8)).argmax(1) == 0).sum().item()
            assert json.dumps([best, right / 4]) == "[1.0, 0.25]"
            json.dump({"loss": loss.item()}, io.StringIO())
            assert f"{right:2d} {round(best):d} {best:.1f}" == " 1 1 1.0"
            losses = [float(loss.detach())]
            if len(losses) > 0:
                assert len(torch.arange(4.0)) == 4

        def test_masks_and_tables():
            x = torch.randn(4, 8)
            assert torch.ones(4, 4).tril().sum() == 10 and x.new_ones(3, dtype=torch.long).all()
            assert x[torch.arange(4) > 0].shape == (3, 8)
            with pytest.raises(IndexError):
                nn.Embedding(4, 2)(torch.arange(5))

        def test_experts_in_float32():
            weights, ends = torch.randn(4, 16, 32, requires_grad=True), torch.arange(1, 5).int() * 8
            out = torch._grouped_mm(torch.randn(32, 16), weights, offs=ends)
            out.backward(torch.ones_like(out))
            assert (out.shape, out.dtype, weights.grad.dtype) == ((32, 32), *[torch.float32] * 2)

        def test_tokens():
            def generate(model, tokens):
                while len(tokens) < 5 and tokens[-1] != 0:
                    tokens = torch.cat([tokens, model(tokens)[-1:].argmax(-1)])
                return tokens
            assert len(generate(nn.Embedding(10, 10), torch.tensor([1]))) == 5

        def test_weights_are_handled_like_any():
            model = nn.Sequential(nn.LazyLinear(2**30), nn.LayerNorm(2**30))
            model(torch.randn(1, 8))
            nn.init.trunc_normal_(model[0].weight), nn.init.trunc_normal_(model[0].bias, a=1.9)
            model[0].bias.data = torch.zeros(2**30)
            for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
                assert twin.half()[0].weight.shape == (2**30, 8)
                assert isinstance(twin[0].weight, nn.Parameter)
            assert model[0].weight.dtype == torch.float32
    """).result.assert_outcomes(passed=5)


def test_nothing_fake_reaches_a_later_test(run, pytester):
    pytester.makepyfile(late="import torch; TABLE = torch.randn(8); KEPT = {}")
    pytester.syspathinsert()
    run("""
        import copy, functools
        from torch._subclasses import FakeTensor
        dry, NOISE, TABLE, NOTES = pytest.mark.torchperf(dry_run=True), {}, None, []

        @functools.cache
        def noise(count):
            return (torch.randn(count),)

        class Cached(nn.Module):
            def __init__(self):
                super().__init__()
                self.body, self.length = nn.Sequential(net(), nn.BatchNorm1d(1)), 0
                self.register_buffer("table", None)

            def forward(self, x):
                global TABLE
                import late
                TABLE = torch.randn(8) if TABLE is None else TABLE
                if self.length < len(x):
                    self.table, self.length = torch.randn(len(x), 8), len(x)
                x = x + late.KEPT.setdefault(8, torch.randn(8)) + late.TABLE + self.table
                return self.body(x + noise(8)[0] + NOISE.setdefault(8, torch.randn(8)) + TABLE)

        @pytest.fixture(scope="module")
        def shared():
            model = Cached()
            return model, torch.optim.Adam(model.parameters()), copy.deepcopy(model.state_dict())

        @pytest.fixture(scope="module")
        def huge():
            return nn.Linear(2**20, 2**20)

        @dry
        def test_dry(shared, huge):
            step(*shared[:2], torch.randn(4, 8), torch.randn(4, 1))
            shared[0].half()
            NOTES.append("kept")

        @dry
        def test_dry_again(huge):
            huge(torch.randn(1, 2**20)).sum().backward()

        def test_real(shared):
            model, optimizer, before = shared
            torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
            assert all(type(p) is nn.Parameter and p.grad is None for p in model.parameters())
            loss = step(model, optimizer, torch.randn(4, 8), torch.randn(4, 1))
            assert not isinstance(loss, FakeTensor) and NOTES == ["kept"]
            assert all(type(state["exp_avg"]) is torch.Tensor for state in optimizer.state.values())
            assert not {"item", "data"} & vars(torch.Tensor).keys()
    """).result.assert_outcomes(passed=3)


def test_shared_fixtures_that_are_asked_for_by_name(run):
    run("""
        dry, MADE = pytest.mark.torchperf(dry_run=True), []
        is_real = lambda model: type(model.weight) is nn.Parameter

        @pytest.fixture(scope="module")
        def model():
            MADE.append(1)
            return nn.Linear(8, 8)

        @pytest.fixture(scope="module")
        def teacher():
            return nn.Linear(8, 8)

        @pytest.fixture(scope="module")
        def student(request):
            return request.getfixturevalue("teacher"), nn.Linear(8, 8)

        @dry
        def test_dry(request, student):
            assert not is_real(request.getfixturevalue("model")) and not is_real(student[1])

        def test_teacher(teacher):
            assert is_real(teacher)

        @dry
        def test_dry_again(model):
            assert not is_real(model) and len(MADE) == 1

        @pytest.mark.parametrize("_", range(2))
        def test_real(request, _):
            assert is_real(request.getfixturevalue("model")) and len(MADE) == 2
    """).result.assert_outcomes(passed=5)


def test_an_import_does_not_allocate_the_model(run, pytester, monkeypatch):
    monkeypatch.setattr("pytest_torchperf._measure.fake.real_tensors._IMPORTED", 2**21)
    pytester.makepyfile(app="import torch\nLAYERS = [torch.nn.Linear(512, 512) for _ in range(3)]")
    pytester.syspathinsert()
    done = run("""
        @pytest.mark.torchperf(dry_run=True)
        def test():
            import app
    """)
    done.result.assert_outcomes(failed=1)
    for words in ("an import builds", "At app.py:2", "in a function that the test calls"):
        assert words in done.message("test", "measured")


def test_a_sweep_predicts_a_training_step_that_branches_on_its_loss(run):
    run("""
        def test(torchperf):
            model = nn.Linear(8, 8)

            def train(x):
                loss = model(x).sum()
                loss.backward()
                if loss.item() > 1e9 or float(loss.detach()) < -1e9:
                    raise ArithmeticError

            rows = torchperf.using(calls=3).sweep(train, lambda n: torch.randn(n, 8), [4], [1000])
            assert rows[1].metrics["flops"] == 250 * rows[0].metrics["flops"] > 0
    """).result.assert_outcomes(passed=1)


@pytest.mark.parametrize("kind", ["pt", "safetensors"])
def test_checkpoints_give_their_shapes_and_small_integers(run, kind):
    if kind == "safetensors":
        pytest.importorskip("safetensors.torch")
    done = run(f"\n        NAME = 'weights.{kind}'" + """
        def save(state):
            if NAME.endswith("pt"):
                return torch.save(state, NAME)
            __import__("safetensors.torch").torch.save_file(state, NAME)

        def test_real():
            norm = nn.BatchNorm1d(2**17)
            norm.num_batches_tracked += 7
            save(norm.state_dict())

        @pytest.mark.torchperf(dry_run=True)
        def test_dry(torchperf):
            norm = torchperf.load(nn.BatchNorm1d(2**17), NAME, assign=True)
            assert norm.num_batches_tracked == 7
            assert norm.weight.untyped_storage().device.type == "meta"
            with torchperf.phase("saving"):
                save(nn.Linear(2**12, 2**12).state_dict())
            torchperf.using(name="own").load(nn.Linear(2**12, 2**12), NAME)
    """)  # fmt: skip
    done.result.assert_outcomes(passed=2)
    for name in ("saving", "own"):
        assert done.metrics("test_dry", name)["checkpoint_size"] == pytest.approx(2**26, rel=0.001)
    assert "read_time" not in done.metrics("test_dry", "load")


def test_what_a_broken_run_and_a_lone_step_print(run):
    done = run("""
        pytestmark = pytest.mark.torchperf(dry_run=True, max_total_memory="1MB")

        def test_broken():
            if net()(torch.randn(4, 8)).sum() > 10: pass

        def test_lone():
            model = net(2**20)
            step(model, torch.optim.Adam(model.parameters()), torch.randn(4, 8), torch.randn(4, 1))
    """)
    done.result.assert_outcomes(failed=2)
    failures = done.result.stdout.str().partition("= torchperf =")[0]
    assert failures.count("take the branch") == 1
    assert "_ops.py" not in failures
    assert "train" not in done.names("test_lone")
    assert "no second optimizer step" in done.message("test_lone", "total_memory")
