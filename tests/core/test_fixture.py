"""The fixture's methods, as users call them."""

import queue
import sys

import pytest
import torch


def test_forward_leaves_what_one_call_leaves(run):
    done = run("""
        import random

        def test_state(torchperf):
            def outcome(call):
                torch.manual_seed(1), random.seed(1)
                model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout())
                out = call(lambda x: model.forward(x) * random.random(), torch.randn(4, 8))
                out.sum().backward()
                kept = (out, model[0].weight.grad, *model.buffers(), torch.rand(2))
                return [each.tolist() for each in kept], random.random()

            assert outcome(torchperf.forward) == outcome(lambda fn, x: fn(x))

        @pytest.mark.parametrize("cap", [1, 2, 5, 30])
        def test_cap(torchperf, cap):
            seen = []
            fresh = lambda: {"x": torch.ones(4, 4), "log": []}
            call = lambda x, log: (seen.append(len(log)), log.append(x @ x))
            torchperf.using(setup=fresh, calls=cap, name="decode").forward(call)
            assert set(seen) == {0} and min(cap, 20) <= len(seen) <= cap
            assert torchperf.results["decode"].metrics["flops"] == 128
            assert torchperf.results["decode"].metrics["time"] > 0

        def test_own_generator(torchperf):
            mine, control = torch.Generator().manual_seed(1), torch.Generator().manual_seed(1)
            torchperf.forward(torch.rand, 3, generator=mine), torch.rand(3, generator=control)
            assert torch.equal(mine.get_state(), control.get_state())

        def test_error_in_a_repeat(torchperf):
            torchperf.forward([1, 2].pop)
    """)
    done.result.assert_outcomes(passed=6, failed=1)
    done.result.stdout.fnmatch_lines(["*IndexError*", "*repeat 2 (call 3)*using(setup=*"])
    assert done.message("test_cap[1]", "time") == ""


def test_clocks_keep_startup_and_warmup_apart(run, spend):
    done = run("""
        import importlib, itertools

        def slow_on(number, seconds):
            calls = itertools.count(1)
            def build_table():
                spend(seconds)
            return lambda: (spend(0.01), next(calls) == number and build_table())

        @pytest.mark.torchperf(max_warmup="200ms", max_time="100ms")
        @pytest.mark.parametrize("number", [1, 2, 4, 8])
        def test_warmup(torchperf, number):
            torchperf.forward(slow_on(number, 0.4))

        @pytest.mark.torchperf(max_time="300ms")
        def test_import(torchperf, tmp_path, monkeypatch):
            (tmp_path / "slow_to_import.py").write_text("spend(0.4)")
            monkeypatch.syspath_prepend(tmp_path)
            with torchperf.phase("open"):
                importlib.import_module("slow_to_import")
                spend(0.1)

        @pytest.mark.torchperf(max_time="20ms")
        def test_slow_spell_is_measured_again(torchperf):
            calls = itertools.count(1)
            torchperf.forward(lambda: spend(0.025 if next(calls) <= 27 else 0.005))

        @pytest.mark.torchperf(max_data_wait="50%")
        def test_waiting(torchperf):
            def decode_images():
                for _ in range(12):
                    spend(0.03)
                    yield torch.ones(2)
            for _ in torchperf.batches(decode_images()):
                spend(0.01)
    """)
    for number in (1, 2, 4, 8):
        test = f"test_warmup[{number}]"
        assert (done.verdicts(test, "warmup"), done.verdicts(test, "time")) == ({"fail"}, {"pass"})
        assert done.metrics(test, "forward")["warmup"] == pytest.approx(0.4)
        assert done.metrics(test, "forward")["time"] == pytest.approx(0.01)
    assert "build_table" in done.message("test_warmup[2]", "warmup")
    assert done.outcome("test_import") == "passed"
    assert done.metrics("test_import", "open")["startup"] == pytest.approx(0.4)
    assert done.metrics("test_import", "open")["time"] == pytest.approx(0.1)
    assert done.outcome("test_slow_spell_is_measured_again") == "passed"
    again = done.metrics("test_slow_spell_is_measured_again", "forward")
    assert again["time"] == pytest.approx(0.005)
    assert done.outcome("test_waiting") == "failed"
    assert done.metrics("test_waiting", "batches")["data_wait"] == pytest.approx(0.75)
    assert "decode_images" in done.message("test_waiting", "data_wait")


def test_a_mock_of_time_does_not_stop_the_clock(run):
    done = run("""
        @pytest.mark.torchperf(max_time="1ns")
        def test_mocked(torchperf, monkeypatch):
            monkeypatch.setattr(time, "perf_counter", lambda: 0.0)
            torchperf.construct(net)
    """)
    assert done.outcome("test_mocked") == "failed"
    assert done.metrics("test_mocked", "construct")["time"] > 0


def test_a_tracer_is_paused_for_repeats_and_excuses_a_one_off(run, spend):
    done = run("""
        import sys

        @pytest.fixture
        def lines():
            seen, before = [], sys.gettrace()
            def tracer(frame, event, _):
                if frame.f_code.co_name == "work":
                    seen.append(event)
                    spend(0.05)
            sys.settrace(tracer)
            yield seen
            assert sys.gettrace() is tracer
            sys.settrace(before)

        def work():
            pass

        @pytest.mark.torchperf(max_time="20ms")
        def test_traced(torchperf, lines):
            torchperf.forward(work)
            assert len(lines) == 1
            torchperf.construct(work)
    """)
    done.result.assert_outcomes(passed=1)
    assert [each["verdict"] for each in done.findings("test_traced", "time")] == [
        "pass",
        "inconclusive",
    ]
    assert "a debugger was running" in done.message("test_traced", "time")


def test_loops_are_one_measurement_per_loader_or_line(run):
    done = run("""
        def test_loops(torchperf):
            loader = data(5)
            for epoch in torchperf.epochs(2):
                assert len(torchperf.batches(loader)) == 5
                assert len(list(torchperf.batches(loader))) == 5
                for _ in torchperf.batches(iter(range(3))):
                    break
            assert epoch == 1 and torchperf.batches(loader).dataset is loader.dataset
            assert list(torchperf.results) == ["epochs", "batches", "batches2"]
            assert torchperf.results["batches"].metrics["time"] > 0
    """)
    done.result.assert_outcomes(passed=1)
    assert "had 10 steps" in done.message("test_loops", "ram_growth")


def test_checkpoints(run):
    done = run("""
        from safetensors.torch import save_model

        def tied():
            model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9, bias=False))
            model[1].weight = model[0].weight
            return model

        @pytest.mark.parametrize("key", ["state_dict", "model_state_dict", "model"])
        def test_nested(torchperf, tmp_path, key):
            saved = net()
            torch.save({"epoch": 1, key: saved.state_dict()}, tmp_path / "w.pt")
            assert torch.equal(torchperf.load(net(), tmp_path / "w.pt")[0].bias, saved[0].bias)
            size = torchperf.results["load"].metrics["checkpoint_size"]
            assert size == (tmp_path / "w.pt").stat().st_size

        def test_tied(torchperf, tmp_path):
            saved = tied()
            save_model(saved, tmp_path / "w.safetensors")
            loaded = torchperf.load(tied(), str(tmp_path / "w.safetensors"))
            assert torch.equal(loaded[1].weight, saved[0].weight)

        def test_options(torchperf):
            torchperf.load(net(), lambda: {}, strict=False)

        def test_bad_files(torchperf, tmp_path):
            path = tmp_path / "w.pt"
            with pytest.raises(FileNotFoundError, match="w.pt does not exist"):
                torchperf.load(net(), path)
            torch.save(net(16).state_dict(), path)
            with pytest.raises(RuntimeError, match=r"(?s)w.pt does not fit.*0.weight"):
                torchperf.load(net(), path)
            path.write_bytes(path.read_bytes()[:900])
            with pytest.raises(RuntimeError, match="w.pt is truncated"):
                torchperf.load(net(), path)
            torch.save(net(), path)
            with pytest.raises(RuntimeError, match="w.pt holds pickled code"):
                torchperf.load(net(), path)

        def test_view(torchperf):
            torchperf.load(nn.Linear(64, 2, bias=False), {"weight": torch.ones(9000, 64)[:2]})
    """)
    done.result.assert_outcomes(passed=7)
    assert "`weight` is a view that drags in 2.2 MiB" in done.message(
        "test_view", "checkpoint_size"
    )


def test_advice_appears_where_it_matters(run, spend):
    done = run("""
        def test_gradients(torchperf):
            torchperf.using(calls=8).forward(net(2048), torch.ones(256, 8))

        def test_small_gradients(torchperf):
            torchperf.using(calls=8).forward(net(), torch.ones(8))

        def test_overwritten(torchperf, monkeypatch):
            uniform = torch.Tensor.uniform_
            slow = lambda *args, **kwargs: (spend(0.1), uniform(*args, **kwargs))[1]
            monkeypatch.setattr(torch.Tensor, "uniform_", slow)
            model = torchperf.construct(net)
            torchperf.load(model, model.state_dict())

        def test_threads(torchperf, monkeypatch):
            monkeypatch.setattr(torch, "get_num_threads", lambda: 4096)
            torchperf.forward(lambda x: (spend(0.001), x + 1), torch.ones(2))
    """)
    done.result.assert_outcomes(passed=4)
    assert "backward never runs" in done.message("test_gradients", "peak_memory")
    assert done.message("test_small_gradients", "peak_memory") == ""
    assert "400 ms went on random initialization" in done.message("test_overwritten", "time")
    assert "4096 threads" in done.message("test_threads", "time")


def patched_state():
    import importlib._bootstrap

    from torch.optim import optimizer
    from torch.utils.data import dataloader

    return (
        dict(vars(torch.nn.Module)),
        dict(vars(torch.Tensor)),
        dict(vars(torch.inference_mode)),
        dict(vars(dataloader.DataLoader)),
        dict(vars(dataloader._BaseDataLoaderIter)),
        dict(optimizer._global_optimizer_post_hooks),
        (torch.load, torch.autograd._engine_run_backward, importlib._bootstrap._find_and_load),
        (torch._C._len_torch_dispatch_stack(), torch.get_num_threads(), sys.gettrace()),
    )


@pytest.mark.parametrize(
    ("leave", "outcomes"),
    [
        ("raise ValueError('mine')", {"failed": 1}),
        ("pytest.skip('mine')", {"skipped": 1}),
        ("raise KeyboardInterrupt", {}),
    ],
)
@pytest.mark.parametrize(
    ("arguments", "body"),
    [
        (
            "",
            "[step(model, optimizer, *b) and n == 2 and leave() for n, b in enumerate(data())]",
        ),
        ("torchperf", "held = iter(torchperf.batches(data())); next(held), next(held), leave()"),
        (
            "torchperf",
            "torchperf.forward(lambda calls=[]: calls.append(1) or len(calls) == 4 and leave())",
        ),
    ],
    ids=["watched", "batches", "forward"],
)
def test_leaving_mid_inspection_leaves_nothing_behind(pytester, arguments, body, leave, outcomes):
    from conftest import PRELUDE

    source = f"""
def leave():
    {leave}

@pytest.mark.torchperf(max_time="1ns")
def test_it({arguments}):
    model = net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    {body}
"""
    pytester.makepyfile(PRELUDE + source)
    before, threads = patched_state(), len(sys._current_frames())
    recorded = pytester.inline_run(no_reraise_ctrlc=True)
    recorded.assertoutcome(**outcomes)
    assert all("mine" in str(report.longrepr) for report in recorded.getfailures())
    assert patched_state() == before
    assert len(sys._current_frames()) <= threads + 1  # the sampler may still be returning


def test_a_long_phase_shows_where_it_stands(run, monkeypatch):
    from pytest_torchperf._probes.timing import stacks
    from pytest_torchperf._session.progress import Progress

    said, heard = [], queue.SimpleQueue()
    monkeypatch.setattr(stacks, "_PROGRESS_S", 0.01)
    monkeypatch.setattr(Progress, "say", lambda _, text: (said.append(text), heard.put(text)))
    monkeypatch.setattr("builtins.heard", heard, raising=False)
    done = run("""
        def unpickle():
            while not heard.get(timeout=60).endswith("now in unpickle (test_user.py)"):
                pass

        def test_slow(torchperf):
            with torchperf.phase("weights"):
                unpickle()
    """)
    done.result.assert_outcomes(passed=1)
    assert said[0].startswith("test_user.py::test_slow: weights has run for")


def test_the_plugins_own_thread_is_no_stall(tmp_path, monkeypatch):
    from pytest_torchperf._probes.system import machine_load

    for task, waited_ns in (("1", 10**9), ("2", 5 * 10**9)):
        (tmp_path / task).mkdir()
        (tmp_path / task / "schedstat").write_text(f"0 {waited_ns} 0")
    monkeypatch.setattr(machine_load, "_TASKS", str(tmp_path))
    monkeypatch.setattr(machine_load, "own_threads", {"2"})
    assert machine_load.usage().stalled_s == 1
