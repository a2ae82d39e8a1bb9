"""The same work gives the same baseline, however the run around it differs."""

# pytester drops modules first imported in a run, and the compiler cannot load twice.
import torch._dynamo.repro.after_dynamo  # noqa: F401

SOURCE = """
import os, random
SEED, THREADS, BATCHES = map(int, os.environ["RUN"].split())
pytestmark = pytest.mark.torchperf(tolerance={"saved_time": None})

@pytest.fixture(autouse=True)
def circumstances():
    threads = torch.get_num_threads()
    torch.set_num_threads(THREADS)
    torch.manual_seed(SEED)
    random.seed(SEED)
    yield
    torch.set_num_threads(threads)

MODES = {
    "grad": torch.enable_grad,
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
}

@pytest.mark.parametrize("mode", MODES)
def test_mode(torchperf, mode):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    with MODES[mode]():
        torchperf.using(calls=8).forward(layer, torch.randn(2, 5, 16))

def test_compiled(torchperf):
    torch.compiler.reset()
    torchperf.using(calls=8).forward(torch.compile(net(), backend="eager"), torch.randn(4, 8))

def train(batches, accumulate=1):
    model = nn.Sequential(nn.Dropout(), net())
    optimizer = torch.optim.AdamW(model.parameters())
    for index, (x, y) in enumerate(batches, start=1):
        loss = nn.functional.mse_loss(model(x), y)
        loss.backward()
        if index % accumulate == 0:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            loss.item()

def test_loop(torchperf):
    train(torchperf.batches(data(BATCHES, shuffle=True)))

def test_accumulating(torchperf):
    train(torchperf.batches(data(BATCHES)), accumulate=4)

def test_watched():
    train(data(BATCHES, shuffle=True))

def test_short_last_batch():
    rows = BATCHES * 4 + SEED % 3
    train(DataLoader(TensorDataset(torch.randn(rows, 8), torch.randn(rows, 1)), batch_size=4))

def test_chance_sampling(torchperf):
    model = net(outputs=8)

    @torch.no_grad()
    def generate(x):
        for _ in range(50):
            x = model(x)
            if torch.multinomial(x.softmax(-1), 1).item() == 0:
                break

    torchperf.using(calls=8).forward(generate, torch.randn(1, 8))

def test_chance_ragged(torchperf):
    lengths = [random.randint(2, 60) for _ in range(BATCHES)]
    train(torchperf.batches([(torch.randn(n, 8), torch.randn(n, 1)) for n in lengths]))

def test_chance_mask(torchperf):
    model = net()
    torchperf.using(calls=8).forward(lambda x: model(x[x[:, 0] > 0]), torch.randn(16, 8))
"""
REVERSED = "def pytest_collection_modifyitems(items): items.reverse()"


def test_seed_threads_order_and_length_change_nothing(run, pytester, monkeypatch):
    monkeypatch.setenv("RUN", "0 1 40")
    assert run(SOURCE, "--torchperf-update").result.ret == 0
    file = pytester.path / ".torchperf" / "test_user.py.json"
    recorded = file.read_text("utf-8")

    monkeypatch.setenv("RUN", "1 2 57")
    pytester.makeconftest(REVERSED)
    again = run(SOURCE)
    assert again.result.ret == 0
    for test in again.tests:
        allowed = {"pass", "not_comparable"} if "chance" in test else {"pass"}
        verdicts = again.verdicts(test, "flops")
        assert verdicts, test
        assert verdicts <= allowed, test
    monkeypatch.setenv("RUN", "2 1 23")
    assert run(SOURCE, "--torchperf-update").result.ret == 0
    assert file.read_text("utf-8") == recorded
