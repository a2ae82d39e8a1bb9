"""A test that has only the marker: what is found in it, and that it runs as it would unwatched."""

import pytest

from pytest_torchperf._probes.clock import INSPECTION_S_PER_OP


def test_measurements_are_named_by_what_ran(run):
    done = run("""
        import asyncio, unittest
        pytestmark = pytest.mark.torchperf

        def test_everything(tmp_path):
            model = net()
            torch.save(model.state_dict(), tmp_path / "w.pt")
            model.load_state_dict(torch.load(tmp_path / "w.pt"))
            optimizer = torch.optim.Adam(model.parameters())
            train, validation = data(12), data(6)
            for _ in range(2):
                for x, y in train:
                    step(model, optimizer, x, y)
                with torch.inference_mode():
                    for x, _ in validation:
                        model(x)

        def test_backward_without_an_optimizer():
            model = net()
            for x, _ in data(8):
                model(x).sum().backward()

        def test_repeated_calls():
            model = net()
            for _ in range(25):
                model(torch.ones(8))

        def test_one_batch_is_no_loop():
            net()(next(iter(data()))[0])

        def test_two_optimizers_are_one_loop():
            a, b = net(), net()
            optimizers = [torch.optim.SGD(m.parameters(), lr=0.1) for m in (a, b)]
            for x, y in data(25):
                step(a, optimizers[0], x, y)
                step(b, optimizers[1], x, y)

        def test_two_fits_are_two_loops():
            for width in (8, 16):
                model = net(width)
                optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
                for x, y in data(6):
                    step(model, optimizer, x, y)

        @pytest.mark.asyncio
        async def test_async():
            await asyncio.sleep(0)
            net()(torch.ones(8))

        class TestCase(unittest.TestCase):
            def test_subtests(self):
                for width in (4, 8):
                    with self.subTest(width=width):
                        net(width)(torch.ones(8))

        def test_nothing():
            assert 1 + 1 == 2
    """)
    once = ["test", "construct", "forward"]
    assert {test: sorted(done.names(test)) for test in done.tests} == {
        "test_everything": sorted([*once, "load", "save", "train", "eval"]),
        "test_backward_without_an_optimizer": sorted([*once, "train"]),
        "test_repeated_calls": sorted([*once, "eval"]),
        "test_one_batch_is_no_loop": sorted(once),
        "test_two_optimizers_are_one_loop": sorted([*once, "forward2", "train"]),
        "test_two_fits_are_two_loops": sorted([*once, "forward2", "train", "train2"]),
        "test_async": sorted(once),
        "test_subtests": sorted([*once, "forward2"]),
        "test_nothing": ["test"],
    }
    assert {done.outcome(test) for test in done.tests} == {"passed"}
    assert "nothing could be judged" in done.message("test_nothing", "measured")
    assert [test for test in done.tests if done.findings(test, "measured")] == ["test_nothing"]
    assert done.measurement("test_everything", "train")["details"]["epochs"] == [12]
    assert done.metrics("test_everything", "eval")["flops"] == 2 * 4 * (8 * 32 + 32)
    assert {"read_time", "copy_time", "checkpoint_size"} < set(
        done.metrics("test_everything", "load")
    )


def test_watching_changes_no_result(run):
    done = run("""
        from unittest import mock
        RESULTS = []

        def work():
            torch.manual_seed(0)
            model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
            optimizer = torch.optim.AdamW(model.parameters())
            for _ in range(2):
                for x, y in data(3, shuffle=True):
                    step(model, optimizer, x, y)
                with torch.inference_mode():
                    for x, _ in data(3):
                        model(x)
                        break
            layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
            kernel = torch._transformer_encoder_layer_fwd
            spy = mock.patch("torch._transformer_encoder_layer_fwd", wraps=kernel)
            with torch.inference_mode(), spy as called:
                encoded = layer(torch.randn(2, 5, 16))
            fused = called.called
            with torch.inference_mode():
                sequence = nn.LSTM(8, 8)(torch.randn(3, 2, 8))[0]
            traced = torch.jit.trace(net(), torch.ones(8))(torch.ones(8))
            graph = torch.fx.symbolic_trace(net())(torch.ones(8))
            mapped = torch.vmap(net())(torch.ones(3, 8))
            values = [*model.state_dict().values(), encoded, sequence, traced, graph, mapped]
            return fused, [each.tolist() for each in (*values, torch.rand(3))]

        def test_plain():
            RESULTS.append(work())

        @pytest.mark.torchperf
        def test_watched():
            assert work() == RESULTS[0]
            assert RESULTS[0][0]
    """)
    done.result.assert_outcomes(passed=2)
    assert done.findings("test_watched", "measured") == []


def test_compiled_code_is_compiled_as_often_and_stays_compiled(run):
    done = run("""
        COUNTS = []

        def work():
            torch.compiler.reset()
            graphs, runs = [], []

            def backend(graph, _):
                graphs.append(graph)
                return lambda *inputs: runs.append(1) or graph(*inputs)

            model = net()
            compiled = torch.compile(model, backend=backend)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            whole_step = torch.compile(step, backend=backend)
            for x, y in data(8):
                compiled(x)
                whole_step(model, optimizer, x, y)
            return len(graphs), len(runs)

        def test_plain():
            COUNTS.append(work())

        @pytest.mark.torchperf
        def test_watched():
            assert work() == COUNTS[0]
    """)
    done.result.assert_outcomes(passed=2)
    assert done.metrics("test_watched", "test")["compile_time"] > 0


def test_recompiles_and_breaks_name_their_source(run):
    done = run("""
        @pytest.mark.torchperf
        def test_guard():
            torch.compiler.reset()
            tagged = torch.compile(lambda x, tag: x * len(tag), backend="eager")
            for tag in "abcd":
                tagged(torch.ones(2), tag)

        @pytest.mark.torchperf(max_graph_breaks=0)
        def test_break(torchperf):
            torch.compiler.reset()

            def clipped(x):
                if (x * 2).sum() > 0:
                    return x + 1

            torchperf.forward(torch.compile(clipped, backend="eager"), torch.ones(2))

        @pytest.mark.torchperf
        def test_models_that_share_code():
            torch.compiler.reset()
            for depth in range(1, 6):
                model = nn.Sequential(*[nn.Linear(4, 4) for _ in range(depth)])
                torch.compile(model, backend="eager")(torch.ones(4))
    """)
    assert [done.outcome(test) for test in done.tests] == ["failed", "failed", "passed"]
    assert done.metrics("test_guard", "test")["recompiles"] == 3
    assert "tag == 'c'" in done.message("test_guard", "recompiles")
    assert "if (x * 2).sum() > 0:" in done.message("test_break", "graph_breaks")


def test_recompiles_of_an_earlier_test_that_ended_with_a_reset_are_not_counted(run):
    done = run("""
        def test_unmeasured():
            tagged = torch.compile(lambda x, tag: x * len(tag), backend="eager")
            for tag in "abcd":
                tagged(torch.ones(2), tag)
            torch.compiler.reset()

        @pytest.mark.torchperf
        def test_innocent():
            torch.compile(lambda x: x + 1, backend="eager")(torch.ones(2))
    """)
    done.result.assert_outcomes(passed=2)
    assert done.metrics("test_innocent", "test")["recompiles"] == 0


def test_a_limit_by_name_covers_every_model_and_construction(run, spend):
    done = run("""
        class Slow(nn.Linear):
            def __init__(self):
                super().__init__(8, 8)
                self.read_metadata()

            def read_metadata(self):
                spend(0.3)

            def forward(self, x):
                spend(0.3)
                return x

        @pytest.mark.torchperf(max_time={"construct": "250ms", "forward": "250ms"})
        def test_second_model():
            net()(torch.ones(8))
            Slow()(torch.ones(8))
    """)
    failed = [
        each["name"]
        for each in done.tests["test_second_model"]["measurements"]
        if any(found["verdict"] == "fail" for found in each["findings"])
    ]
    assert failed == ["construct", "forward2"]
    times = [done.metrics("test_second_model", name)["time"] for name in failed]
    assert times == pytest.approx([0.3, 0.3])
    assert "read_metadata" in done.message("test_second_model", "time")


def test_watching_keeps_nothing_alive(run):
    done = run("""
        import gc, weakref

        @pytest.mark.torchperf
        def test_freed():
            model = net()
            optimizer = torch.optim.Adam(model.parameters())
            loader = data(30)
            for x, y in loader:
                step(model, optimizer, x, y)
            references = [weakref.ref(each) for each in (model, optimizer, loader, x)]
            del model, optimizer, loader, x
            gc.collect()
            assert [each() for each in references] == [None] * 4
    """)
    assert done.outcome("test_freed") == "passed"


@pytest.mark.parametrize(
    "target",
    [
        "_probes.operators.tally.Tally.add",
        "_probes.system.host.heap",
        "_checks.limits.doubt_meta",
        "_probes.growth.graphs.Graphs._tag",
        "_probes.denormals.bits.count",
        "_measure.watch.loops.LoopFinder._start_stepping",
    ],
)
@pytest.mark.plugin_errs
def test_a_probe_that_raises_is_reported_and_spares_the_test(run, monkeypatch, target):
    def broken(*_, **__):
        raise RuntimeError("out of order")

    monkeypatch.setattr(f"pytest_torchperf.{target}", broken)
    done = run("""
        def train(batches):
            model = net()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for x, y in batches:
                step(model, optimizer, x, y)
            return model

        @pytest.mark.torchperf
        def test_watched():
            train(data(25))

        def test_fixture(torchperf):
            torchperf.forward(train(torchperf.batches(data(25))), torch.ones(8))
    """)
    done.result.assert_outcomes(passed=2)
    assert "out of order" in done.message("test_watched", "internal_error")


def test_warmup_is_the_models_own_not_the_tests_set_up(run, spend):
    done = run("""
        pytestmark = pytest.mark.torchperf(max_warmup="400ms")

        def test_pause_between_steps():
            model = net()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            model(torch.ones(8)).sum().backward()
            for number in range(12):
                spend(0.6 if number < 2 else 0)
                step(model, optimizer, torch.ones(8), torch.ones(1))

        class Lazy(nn.Linear):
            delay = 0.6

            def forward(self, x):
                spend(self.delay)
                self.delay = 0
                return super().forward(x)

        def test_first_of_ragged_calls():
            model = Lazy(8, 1)
            for length in range(1, 16):
                model(torch.ones(length, 8))
    """)
    assert [done.outcome(test) for test in done.tests] == ["passed", "failed"]
    assert done.metrics("test_pause_between_steps", "train")["warmup"] == 0
    first = done.metrics("test_first_of_ragged_calls", "forward")
    assert first["warmup"] == pytest.approx(0.6 - 2 * INSPECTION_S_PER_OP)


def test_a_profiler_sees_each_operator_once(run):
    done = run("""
        @pytest.mark.torchperf
        def test_profiled():
            with torch.profiler.profile() as profile:
                net()(torch.ones(4, 8))
            assert sum(event.name == "aten::addmm" for event in profile.events()) == 2
    """)
    done.result.assert_outcomes(passed=1)


def test_an_epoch_of_one_step_is_counted_without_its_validation(run):
    source = """
        def train(batches, epochs, validates):
            model, rows, held_out = net(), data(batches), data(3)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for _ in range(epochs):
                for x, y in rows:
                    step(model, optimizer, x, y)
                with torch.no_grad():
                    for x, _ in held_out if validates else ():
                        model(x)

        @pytest.mark.torchperf
        def test_one_step():
            train(1, 8, True)

        @pytest.mark.torchperf
        def test_many_steps():
            train(8, 1, False)
    """
    done = run(source, "--torchperf-update")
    one, many = (done.metrics(test, "train") for test in ("test_one_step", "test_many_steps"))
    assert (one["ops"], one["flops"]) == (many["ops"], many["flops"])
    assert one["python_calls"] > 0
    slower = source.replace("step(model,", "torch.eye(64) @ torch.eye(64), step(model,")
    assert "fail" in run(slower).verdicts("test_one_step", "flops")


def test_work_after_the_update_is_counted_where_only_some_epochs_validate(run):
    done = run("""
        @pytest.mark.torchperf
        @pytest.mark.parametrize("every", [2, 3, 99])
        def test_it(every):
            model, rows, held_out = net(), data(1), data(3)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for epoch in range(12):
                for x, y in rows:
                    step(model, optimizer, x, y)
                    torch.eye(64) @ torch.eye(64)
                with torch.no_grad():
                    for x, _ in held_out if epoch % every == 0 else ():
                        model(x)
    """)
    for every in (2, 3, 99):
        assert done.metrics(f"test_it[{every}]", "train")["flops"] == 4864 + 2 * 64**3


def test_a_validation_that_is_left_unfinished_is_counted_without_the_training_after_it(run):
    done = run("""
        @pytest.mark.torchperf
        def test_it():
            model, rows, held_out, kept = net(), data(6), data(6), []
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for batches in (2, 6, 6):
                with torch.no_grad():
                    kept.append(iter(held_out))
                    for _ in range(batches):
                        model(next(kept[-1])[0])
                for x, y in rows:
                    step(model, optimizer, x, y)
    """)
    assert done.metrics("test_it", "eval")["flops"] == 2 * 4 * (8 * 32 + 32)
    assert done.metrics("test_it", "train")["python_calls"] > 0
