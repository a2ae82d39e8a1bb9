"""Each known mistake earns one note that names its place and cost; its healthy twin earns none."""

import re

import pytest

#: Runs `work(wrap)` watched and through the fixture, with the mistake and without it.
BOTH_WAYS = """
    @pytest.mark.torchperf
    @pytest.mark.parametrize("wrong", [True, False])
    def test_watched(wrong):
        work(lambda batches: batches, wrong)

    @pytest.mark.parametrize("wrong", [True, False])
    def test_fixture(torchperf, wrong):
        work(torchperf.batches, wrong)
"""


def notes(done, test):
    assert done.outcome(test) == "passed"
    found = (f for each in done.tests[test]["measurements"] for f in each["findings"])
    return [each for each in found if each.get("code") == "mistake"]


@pytest.fixture
def noted(run, pytester, spend):
    """The line that ends in `# here` is the one to be named."""

    def noted(source, metric, *words, tests=BOTH_WAYS):
        done = run(source + tests)
        lines = (pytester.path / "test_user.py").read_text("utf-8").splitlines()
        [place] = [f"test_user.py:{n}" for n, at in enumerate(lines, 1) if at.endswith("# here")]
        assert done.tests
        for test in done.tests:
            if not test.endswith("[True]"):
                assert notes(done, test) == [], test
                continue
            assert len(notes(done, test)) == 1, test
            [note] = notes(done, test)
            assert (note["metric"], note["verdict"], note["places"]) == (metric, "note", [place])
            assert [w for w in (place, *words) if not re.search(w, note["message"])] == [], note

    return noted


def test_a_collection_at_each_step(noted, monkeypatch, spend):
    monkeypatch.setattr("gc.collect", lambda *_: spend(0.03))
    source = """
    import gc

    def work(wrap, wrong):
        model, rows = net(), data(8)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(3):
            for x, y in wrap(rows):
                step(model, optimizer, x, y)
                spend(0.01)
                if wrong:
                    gc.collect()  # here
            gc.collect()
    """
    noted(source, "time", r"`gc.collect\(\)`", "75% of the time", "30 ms a call")


def test_more_threads_than_cores(noted, monkeypatch):
    threads = [2]
    monkeypatch.setattr("pytest_torchperf._probes.environment.usable_cores", lambda: 2)
    monkeypatch.setattr("torch.set_num_threads", lambda number: threads.append(number))
    monkeypatch.setattr("torch.get_num_threads", lambda: threads[-1])
    source = """
    @torch.no_grad()
    def work(wrap, wrong):
        torch.set_num_threads(8 if wrong else 2)  # here
        model = net()
        for x, _ in wrap(data(10)):
            model(x)
            spend(0.001)
            spend(0.003, stalled=True)
        torch.set_num_threads(2)
    """
    noted(source, "time", "8 threads where only 2", "3 ms of 4 ms", r"set_num_threads\(2\)")


def test_gradients_that_no_optimizer_uses(noted):
    source = """
    def work(wrap, wrong):
        model = nn.Sequential(nn.Linear(8, 512), nn.Linear(512, 1024, False), nn.Linear(1024, 1))
        model[1].requires_grad_(wrong)
        optimizer = torch.optim.SGD([*model[0].parameters(), *model[2].parameters()], lr=0.001)
        for x, y in wrap(data(6)):
            nn.functional.l1_loss(model(x), y).backward()
            optimizer.step()  # here
            model.zero_grad()
    """
    noted(source, "total_memory", "2 MiB of gradients", "`1.weight`", "requires_grad_")


def test_gradients_that_are_used_in_other_ways(run, spend):
    done = run("""
    pytestmark = pytest.mark.torchperf

    def parts():
        model = nn.Sequential(nn.Linear(8, 512), nn.Linear(512, 1024), nn.Linear(1024, 1))
        return model, torch.optim.SGD(model[2].parameters(), lr=1e-4)

    def test_by_a_late_optimizer():
        model, optimizer = parts()
        rare = torch.optim.SGD(model[:2].parameters(), lr=1e-4)
        for number, (x, y) in enumerate(data(7)):
            step(model, optimizer, x, y)
            if number == 5:
                rare.step()

    def test_by_hand():
        model, optimizer = parts()
        for x, y in data(5):
            step(model, optimizer, x, y)
            with torch.no_grad():
                model[1].weight -= 1e-4 * model[1].weight.grad

    def test_through_master_weights():
        model, _ = parts()
        masters = [each.detach().clone() for each in model.parameters()]
        optimizer = torch.optim.SGD(masters, lr=1e-4)
        for x, y in data(5):
            step(model, optimizer, x, y)

    def test_left_from_earlier_work():
        (old, _), model = parts(), net()
        old(torch.ones(8)).backward()
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
        for x, y in data(5):
            step(model, optimizer, x, y)
    """)
    assert [notes(done, test) for test in done.tests] == [[]] * 4


@pytest.mark.parametrize(
    ("holder", "twin"),
    [
        ("local", "del local"),
        ("KEPT['last']", "model.load_state_dict(KEPT['last'], assign=True)"),
        ("model.resumed", "model.resumed = other.state_dict(); load(model, model.resumed)"),
    ],
)
def test_a_checkpoint_kept_after_loading(noted, holder, twin):
    source = f"""
    KEPT = {{}}

    def load(model, state):
        model.load_state_dict(state)  # here

    @torch.no_grad()
    def work(wrap, wrong):
        model, other = (nn.Linear(8, 2**16, bias=False) for _ in range(2))
        torch.save(other.state_dict(), "weights.pt")
        {holder} = torch.load("weights.pt")
        load(model, {holder})
        if not wrong:
            {twin}
        for x, _ in wrap(data(4)):
            model(x[:1])
    """
    noted(source, "total_memory", re.escape(f"`{holder}`"), "keeps 2 MiB")


def test_decoding_with_no_cache(noted):
    source = """
    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(100, 100), nn.Linear(100, 100)

        def forward(self, tokens, mask):
            return self.head(self.embed(tokens))[:, -1:]

    @torch.no_grad()
    def work(wrap, wrong, model=Decoder()):
        tokens = torch.zeros(1, 20, dtype=torch.long)
        for _ in wrap(range(12)):
            scores = model(tokens if wrong else tokens[:, -1:], torch.ones_like(tokens))  # here
            tokens = torch.cat([tokens, scores.argmax(2)], 1)

    @pytest.mark.parametrize("wrong", [True, False])
    def test_whole(torchperf, wrong):
        torchperf.using(calls=3).forward(work, iter, wrong)

    @pytest.mark.torchperf
    def test_each_length(model=Decoder().requires_grad_(False)):
        for length in range(20, 32):
            model(torch.zeros(1, length, dtype=torch.long), None)
    """
    noted(source, "flops", "`Decoder` decodes with no KV cache", "20,000 more with each")


def test_accumulating_without_no_sync(noted):
    source = """
    import contextlib

    @pytest.fixture(autouse=True, scope="module")
    def group():
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        yield
        torch.distributed.destroy_process_group()

    def work(wrap, wrong):
        model = nn.parallel.DistributedDataParallel(net(), bucket_cap_mb=1e-4)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for number, (x, y) in enumerate(wrap(data(20)), 1):
            with contextlib.nullcontext() if wrong or number % 4 == 0 else model.no_sync():
                nn.functional.l1_loss(model(x), y).backward()  # here
            if number % 4 == 0:
                optimizer.step()
                optimizer.zero_grad()
    """
    noted(source, "collectives", "4 times", "5.02 KiB a step, where 1.25 KiB", "no_sync")


@pytest.mark.parametrize("switch", ["set_detect_anomaly(True)", "detect_anomaly()"])
def test_anomaly_detection_left_on(noted, switch):
    source = f"""
    def work(wrap, wrong):
        model = net()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for number, (x, y) in enumerate(wrap(data(5))):
            if wrong or not number:
                with torch.autograd.{switch}:  # here
                    step(model, optimizer, x, y)
            else:
                step(model, optimizer, x, y)
    """
    noted(source, "time", "anomaly detection is on for 5 backward passes", "6 nodes")


def test_compiling_what_never_runs(noted):
    """The second healthy twin finds its code compiled by the first."""
    source = """
    class Model(nn.Linear):
        def forward(self, x):
            return x @ self.weight.T

        def generate(self, x):
            return self(x)

    @torch.no_grad()
    def work(wrap, wrong, model=Model(8, 8)):
        compiled = torch.compile(model, backend="eager")  # here
        torch.compiler.disable(abs)(1)
        for x, _ in wrap(data(5)):
            compiled.generate(x) if wrong else compiled(x)
            spend(0.002)
    """
    noted(source, "time", "nothing ran compiled", "`Model`", "2 ms each time")


def test_a_slow_import(noted, pytester):
    pytester.makepyfile(app="import plots; spend(0.01)", plots="spend(2)", light="spend(0.05)")
    pytester.syspathinsert()
    source = """
    import importlib, sys

    def work(wrap, wrong):
        for name in ("app", "plots", "light"):
            sys.modules.pop(name, None)
        for _ in wrap(data(3)):
            importlib.import_module("app" if wrong else "light")  # here
    """
    noted(source, "startup", "importing `app`.* took 2.01 s", r"pulled in `plots` \(2 s\)")
