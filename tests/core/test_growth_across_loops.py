"""What rises from one short loop to the next is judged across them."""

import pytest

WATCHED = """
pytestmark = pytest.mark.torchperf

def fit(model, loader):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for x, y in loader:
        loss = step(model, optimizer, x, y)
    return loss
"""

FAULTS = """
def test_each_step_keeps():
    model, outputs = net(outputs=20_000), []
    for _ in range(4):
        for x, _ in data(7):
            outputs.append(model(x).detach())

def test_each_loop_keeps():
    model, tables = net(), []
    for _ in range(14):
        for x, _ in data(3):
            model(x)
        tables.append(torch.ones(250_000))

def test_each_training_keeps():
    def search():
        tables = []
        for _ in range(12):
            fit(net(), data(4))
            tables.append(torch.ones(250_000))
    search()

def test_without_loaders():
    tables = []
    for _ in range(10):
        fit(net(), [(torch.ones(4, 8), torch.ones(4, 1))] * 4)
        tables.append(torch.ones(250_000))

def test_models_called_in_turn():
    tables = []
    for _ in range(10):
        model = net()
        for _ in range(6):
            tables.append(model(torch.ones(8)).detach().repeat(50_000))

def test_named_batches(torchperf):
    outputs = []
    for number in range(6):
        for x, _ in torchperf.using(name=f"part{number}").batches(data(5)):
            outputs.append(x.repeat(1, 3000))

def test_batches_from_one_line(torchperf):
    outputs = []
    for _ in range(6):
        for x, _ in torchperf.batches(data(5)):
            outputs.append(x.repeat(1, 3000))

def test_summed_loss(torchperf):
    model, total = net(), 0
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for number in range(6):
        for x, y in torchperf.using(name=f"part{number}").batches(data(5)):
            total += step(model, optimizer, x, y)

def test_hooks():
    model = net()
    for _ in range(16):
        model[2].register_forward_hook(lambda *_: None)
        for x, _ in data(2):
            model(x)

def test_files(tmp_path):
    files = []
    for _ in range(5):
        files += [open(tmp_path / "log.txt", "w") for _ in data(5)]
    for file in files:
        file.close()
"""

HEALTHY = """
def test_folds():
    scores = []
    for _ in range(10):
        model = net(width=30_000)
        fit(model, data(3))
        with torch.no_grad():
            scores.append(sum(model(x).sum().item() for x, _ in data(2)))

def test_a_result_from_each_fold():
    results = []
    for _ in range(5):
        fit(net(), data(5))
        results.append(torch.ones(500_000))

def test_folds_from_one_line(torchperf):
    results = []
    for _ in range(5):
        fit(net(width=30_000), torchperf.batches(data(5)))
        results.append(torch.ones(500_000))

def test_ensemble():
    members = []
    for _ in range(8):
        members.append(net(width=20_000))
        fit(members[-1], data(3))

def test_ever_larger_models():
    for size in range(1, 9):
        model = net(width=20_000 * size)
        loss = fit(model, data(3))

def test_finished_models_with_hooks_await_the_collector():
    for _ in range(10):
        model = net(width=20_000)
        for layer in model:
            layer.register_forward_hook(lambda *_, model=model: None)
        fit(model, data(3))

def test_finished_trials_await_the_collector():
    for _ in range(25):
        model = net()
        model.me, model.last = [model], fit(model, data(1))

@pytest.mark.torchperf(max_ram_growth=None)
def test_switched_off():
    outputs = []
    for _ in range(6):
        outputs += [torch.ones(100_000) for _ in data(5)]
"""


def test_growth_across_loops_fails_once_and_is_named(run):
    done = run(WATCHED + FAULTS)
    expected = {
        "test_each_step_keeps": ("ram_growth", "`outputs`", "from loop to loop"),
        "test_each_loop_keeps": ("ram_growth", "`tables`", "for 42 steps"),
        "test_each_training_keeps": ("ram_growth", "`tables`", "for 48 steps"),
        "test_without_loaders": ("ram_growth", "`tables`"),
        "test_models_called_in_turn": ("ram_growth", "`tables`"),
        "test_named_batches": ("ram_growth", "`outputs`", "from loop to loop"),
        "test_batches_from_one_line": ("ram_growth", "`outputs`", "from pass to pass"),
        "test_summed_loss": ("ram_growth", "`total`", "autograd graph"),
        "test_hooks": ("handle_growth", "`2` (Linear) has 16 hooks", "from loop to loop"),
        "test_files": ("handle_growth", "1 descriptor per step", "log.txt"),
    }
    assert set(done.tests) == set(expected)
    wrong = {}
    for test, (metric, *words) in expected.items():
        failed = [f["message"] for f in done.findings(test, metric) if f["verdict"] == "fail"]
        if len(failed) != 1 or not all(word in failed[0] for word in words):
            wrong[test] = done.message(test, metric)
    assert wrong == {}
    rate = done.metrics("test_named_batches", "part5")["ram_growth"]
    assert rate == pytest.approx(384_000, rel=0.1)


def test_healthy_runs_of_loops_pass(run):
    done = run(WATCHED + HEALTHY)
    done.result.assert_outcomes(passed=8)
    for test in ("test_a_result_from_each_fold", "test_folds_from_one_line"):
        assert "keeps a few results" in done.message(test, "ram_growth")
    assert "`members`" in done.message("test_ensemble", "ram_growth")
