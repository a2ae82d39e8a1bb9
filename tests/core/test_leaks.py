"""Growth through pytest: each kind of owner is named, and its healthy twin passes."""

import pytest

FAULTS = """
import collections, functools, gc, mmap, threading
pytestmark = pytest.mark.torchperf
KEPT = []

def test_summed_loss():
    model, total = net(), 0
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for x, y in data(20):
        total += step(model, optimizer, x, y)

def test_summed_while_accumulating():
    model, total = net(), 0
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for number, (x, _) in enumerate(data(40), start=1):
        (loss := model(x).sum()).backward()
        total += loss
        if number % 4 == 0:
            optimizer.step()

def test_summed_with_grad():
    model, total = net(), 0
    for x, _ in data(30):
        torch.autograd.grad(loss := model(x).sum(), list(model.parameters()))
        total += loss

def test_optimizer_built_anew():
    model, loader, kept = net(), data(10), []
    for _ in range(4):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for x, y in loader:
            step(model, optimizer, x, y)
            kept.append(torch.ones(50_000))

def test_serving_after_training():
    model, answers = net(outputs=30_000), []
    step(model, torch.optim.SGD(model.parameters(), lr=0.01), torch.ones(8), torch.ones(30_000))
    for _ in range(60):
        answers.append(model(torch.ones(8)).detach())

def test_graph_without_backward():
    model, total = net(4096), 0
    for x, _ in data(90):
        total = total + model(x).sum()

def test_graph_freed_by_a_helper():
    def epoch(model, optimizer):
        curve = []
        for _ in range(30):
            curve.append(step(model, optimizer, torch.ones(4, 8), torch.ones(4, 1)))
    model = net()
    epoch(model, torch.optim.SGD(model.parameters(), lr=0.01))

def test_carried_over_in_a_helper():
    def evaluate(model, loader):
        outputs = []
        for _ in range(3):
            for x, _ in loader:
                outputs.append(model(x).detach())
    evaluate(net(outputs=8000), data(15))

def test_global_list(torchperf):
    torchperf.using(calls=60).forward(lambda: KEPT.append(torch.ones(50_000)))
    KEPT.clear()

@functools.cache
def features(x):
    return x.repeat(1, 8000)

def test_memoized():
    for x, _ in data(40):
        features(x)

def test_python_objects():
    model, log = net(), []
    for x, _ in data(40):
        log.append([{"value": float(i)} for i in range(2000)])

def test_joined_tensor():
    seen = torch.zeros(0)
    for _ in data(40):
        seen = torch.cat([seen, torch.ones(50_000)])

class Node:
    def __init__(self):
        self.me, self.payload = self, torch.ones(100_000)

@pytest.fixture
def lazy_collector():
    gc.disable()
    yield
    gc.enable()
    gc.collect()

def test_cycle(lazy_collector):
    for _ in data(40):
        Node()

def test_mapping(torchperf):
    regions = []
    for _ in torchperf.batches(range(40)):
        regions.append(mmap.mmap(-1, 2**19))
        regions[-1].write(bytes(2**19))

def test_hooks():
    model = net()
    for _ in range(30):
        model[2].register_forward_hook(lambda *_: None)
        model(torch.ones(8))

def test_files(tmp_path):
    files = [open(tmp_path / "log.txt", "w") for _ in data(30)]
    for file in files:
        file.close()

def test_threads():
    stop = threading.Event()
    for _ in data(30):
        threading.Thread(target=stop.wait).start()
    stop.set()

@pytest.mark.torchperf(max_ram_growth="1MB")
def test_total(torchperf):
    kept = collections.deque(maxlen=30)
    for _ in torchperf.batches(range(100)):
        kept.append(torch.ones(25_000))

@pytest.mark.torchperf(max_ram_growth="100kB/epoch")
def test_per_epoch(torchperf):
    kept = []
    for _ in torchperf.epochs(4):
        kept.append(torch.ones(250_000))
        for _ in torchperf.batches(range(10)):
            pass
"""

HEALTHY = """
import collections, functools
pytestmark = pytest.mark.torchperf

def test_cache_fills(torchperf):
    cache = collections.deque(maxlen=150)
    torchperf.forward(lambda: cache.append(torch.ones(20_000)))

def test_bounded_but_not_yet_full():
    replay = collections.deque(maxlen=1000)
    for _ in data(40):
        replay.append(torch.ones(50_000))

def test_one_off():
    for number, _ in enumerate(data(60)):
        if number == 30:
            table = torch.ones(5_000_000)

def test_sawtooth():
    pending = []
    for _ in data(100):
        pending.append(torch.ones(100_000))
        if len(pending) == 12:
            pending.clear()

def test_filling_a_preallocated_tensor():
    out = torch.empty(60, 250_000)
    for number, _ in enumerate(data(60)):
        out[number] = 1

def test_given_back():
    assert len([torch.ones(100_000) for _ in data(40)]) == 40

class Evaluator:
    def __init__(self):
        self.me, self.outputs = self, []

def test_finished_object_with_a_cycle():
    def evaluate():
        evaluator = Evaluator()
        for _ in data(40):
            evaluator.outputs.append(torch.ones(100_000))
    evaluate()

def test_history_of_numbers_beside_a_short_validation():
    model, history, train, validation = net(), [], data(60), data(2)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(11):
        for x, y in train:
            history.append({"loss": step(model, optimizer, x, y).item(), "note": "x" * 900})
        with torch.no_grad():
            for x, _ in validation:
                model(x)

def test_best_weights_kept_between_two_epochs():
    model, loader, best = net(outputs=8000), data(25), None
    for _ in range(2):
        outputs = [model(x).detach() for x, _ in loader]
        del outputs
        best = torch.ones(2_000_000)

def test_predictions_joined_once():
    model = net(outputs=20_000)
    predictions = torch.cat([model(x).detach() for x, _ in data(30)])

def test_another_model_after_evaluating():
    assert len([torch.ones(100_000) for _ in data(40)]) == 40
    larger = nn.Linear(2000, 2000)

def test_growing_inputs():
    model = net(outputs=30_000)
    with torch.no_grad():
        for length in range(1, 60):
            logits = model(torch.ones(length, 8))

def test_kernels_cached_by_shape():
    conv = nn.Conv1d(16, 32, 3)
    with torch.no_grad():
        for number in range(150):
            conv(torch.ones(8, 16, 200 + number * 37 % 151))

def test_optimizer_history():
    weight = nn.Parameter(torch.randn(30_000))
    optimizer = torch.optim.LBFGS([weight], lr=0.01, max_iter=1)
    def closure():
        optimizer.zero_grad()
        (loss := weight.pow(4).sum()).backward()
        return loss
    for _ in range(40):
        optimizer.step(closure)

def test_mock_that_records_calls():
    from unittest.mock import Mock
    model, spy = net(), Mock()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for x, y in data(30):
        spy(step(model, optimizer, x, y))

def test_truncated_backpropagation():
    cell, state = nn.GRUCell(8, 8), torch.zeros(4, 8)
    optimizer = torch.optim.SGD(cell.parameters(), lr=0.01)
    for _ in range(25):
        state = state.detach()
        for _ in range(30):
            state = cell(torch.ones(4, 8), state)
        state.sum().backward()
        optimizer.step()
"""


def test_each_owner_is_named(run):
    done = run(FAULTS)
    expected = {
        "test_summed_loss": ("ram_growth", "`total`", "autograd graph", ".item()", "for 20 steps"),
        "test_summed_while_accumulating": ("ram_growth", "`total`", "autograd graph"),
        "test_summed_with_grad": ("ram_growth", "`total`", "autograd graph"),
        "test_optimizer_built_anew": ("ram_growth", "`kept`", "for 40 steps"),
        "test_serving_after_training": ("ram_growth", "`answers`"),
        "test_graph_without_backward": ("ram_growth", "`total`", "no_grad"),
        "test_graph_freed_by_a_helper": ("ram_growth", "`curve`", "in epoch"),
        "test_carried_over_in_a_helper": ("ram_growth", "`outputs`", "from pass to pass"),
        "test_global_list": ("ram_growth", "`KEPT`", "per call", "using(setup="),
        "test_memoized": ("ram_growth", "memoized function `features`", "maxsize"),
        "test_python_objects": ("ram_growth", "`log`", "Python objects"),
        "test_joined_tensor": ("ram_growth", "`seen`", "tensors"),
        "test_cycle": ("ram_growth", "reference cycle of `Node`"),
        "test_mapping": ("ram_growth", "`regions`", "heap is flat"),
        "test_hooks": ("handle_growth", "`2` (Linear) has 30 hooks"),
        "test_files": ("handle_growth", "1 descriptor per step", "log.txt"),
        "test_threads": ("handle_growth", "1 thread per step"),
        "test_total": ("ram_growth", "max_ram_growth=1MB"),
        "test_per_epoch": ("ram_growth", "per epoch", "`kept`"),
    }
    assert set(done.tests) == set(expected)
    missing = {
        test: (done.outcome(test), done.message(test, metric))
        for test, (metric, *words) in expected.items()
        if done.outcome(test) != "failed" or not all(w in done.message(test, metric) for w in words)
    }
    assert missing == {}
    rate = done.metrics("test_joined_tensor", "eval")["ram_growth"]
    assert rate == pytest.approx(200_000, rel=0.05)


def test_healthy_memory_passes(run):
    done = run(HEALTHY)
    assert {
        test: done.message(test, "ram_growth")
        for test in done.tests
        if done.outcome(test) != "passed"
    } == {}
    assert len(done.tests) == 16
    assert all(done.verdicts(test, "ram_growth") <= {"pass", "note"} for test in done.tests)
    assert "stops at 1,000 items" in done.message("test_bounded_but_not_yet_full", "ram_growth")
    assert done.verdicts("test_given_back", "ram_growth") == {"note"}


def test_a_short_loop_says_how_many_steps_it_needs(run):
    done = run("""
        def test_short(torchperf):
            kept = [torch.ones(10**6) for _ in torchperf.batches(range(7))]
    """)
    assert done.outcome("test_short") == "passed"
    assert done.verdicts("test_short", "ram_growth") == {"inconclusive"}
    assert "needs 20 steps to be judged, and had 7" in done.message("test_short", "ram_growth")
    assert "ram_growth" not in done.metrics("test_short", "batches")


def test_one_leak_seen_by_two_loops_fails_once(run):
    done = run("""
        BYSTANDER = torch.ones(600, 600)  # as large as the growth in one validation pass

        @pytest.mark.torchperf
        def test_leak():
            model, kept, train, validation = net(), [], data(25), data(8)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            for _ in range(4):
                for x, y in train:
                    step(model, optimizer, x, y)
                    kept.append(torch.ones(50_000))
                for x, _ in validation:
                    model(x)
    """)
    failed = [
        each for each in done.findings("test_leak", "ram_growth") if each["verdict"] == "fail"
    ]
    assert len(failed) == 1
    assert failed[0] in done.measurement("test_leak", "train")["findings"]


@pytest.mark.skipif("sys.platform != 'linux'", reason="needs forked workers")
def test_growth_in_workers_is_told_from_the_main_process(run):
    done = run("""
        pytestmark = pytest.mark.torchperf

        class Names(torch.utils.data.Dataset):
            def __init__(self):
                self.names = [f"{i:>0400}" for i in range(200_000)]
            def __len__(self):
                return 64 * 50
            def __getitem__(self, index):
                return len(self.names[index * 7919 % 200_000])

        def test_copying():
            for _ in DataLoader(Names(), 64, num_workers=1, multiprocessing_context="fork"):
                pass

        def test_batches_kept():
            labels = [y for _, y in data(60, num_workers=1)]
    """)
    assert done.outcome("test_copying") == "failed"
    assert "in the loader's workers" in done.message("test_copying", "ram_growth")
    assert "`dataset.names`" in done.message("test_copying", "ram_growth")
    assert "`labels`" in done.message("test_batches_kept", "handle_growth")
    assert done.metrics("test_batches_kept", "eval")["startup"] > 0


def test_without_procfs_or_heap_statistics_a_leak_is_still_found(run, monkeypatch):
    import psutil

    from pytest_torchperf._probes.system import host, machine_load

    monkeypatch.setattr(host, "_PROC", "/nowhere")
    monkeypatch.setattr(machine_load, "_TASKS", "/nowhere")
    monkeypatch.delattr(psutil, "heap_info")
    monkeypatch.setattr(host, "heap_sees_tensors", host.heap_sees_tensors.__wrapped__)
    done = run("""
        import mmap

        def test_leak(torchperf):
            regions = []
            for _ in torchperf.batches(range(40)):
                regions.append(mmap.mmap(-1, 2**19))
                regions[-1].write(bytes(2**19))

        def test_healthy(torchperf):
            torchperf.forward(net(), torch.ones(8))
    """)
    assert (done.outcome("test_leak"), done.outcome("test_healthy")) == ("failed", "passed")
    assert "heap" not in done.measurement("test_leak", "batches")["details"]["memory"]
    assert done.findings("test_healthy", "measured") == []


def test_a_graph_that_starts_to_leak_late_is_caught(run):
    done = run("""
        @pytest.mark.torchperf
        def test_late():
            model, curve = net(), []
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            for number, (x, y) in enumerate(data(80)):
                loss = step(model, optimizer, x, y)
                curve.append(loss if number >= 50 else loss.item())
    """)
    assert "`curve`" in done.message("test_late", "ram_growth")
