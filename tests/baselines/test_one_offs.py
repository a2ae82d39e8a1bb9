"""What runs once is counted for a comparison, and no order of tests fails it."""

import json
import textwrap

import pytest

from pytest_torchperf._probes.python_calls import counting

UPDATE, STRICT = "--torchperf-update", "--torchperf-strict"
MARK = 'pytestmark = pytest.mark.torchperf(tolerance={"saved_time": None})\n'
NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*[nn.Linear(8, 8) for _ in range(8)])
        for weight in self.parameters() if TWICE else ():
            nn.init.normal_(weight)
"""


def counted(done, test):
    return [name for name in done.names(test) if "ops" in done.metrics(test, name)]


def test_a_second_initialization_fails_in_whichever_stretch_it_is(run):
    source = MARK + NET + "def test_a(): nn.Linear(512, 512), Net()\n"
    assert counted(run(source + "TWICE = False"), "test_a") == []
    run(source + "TWICE = False", UPDATE)
    run(source + "TWICE = False", STRICT).result.assert_outcomes(passed=1)
    failed = run(source + "TWICE = True")
    assert failed.outcome("test_a") == "failed"
    assert "normal_: +16" in failed.message("test_a", "ops")


WHAT_IS_COUNTED = """
import inspect

def work(torchperf):
    model = torchperf.construct(net)
    torchperf.load(model, net().state_dict())
    with torchperf.phase("use"):
        model(torch.ones(1, 8))

def test_all(torchperf): work(torchperf)

@pytest.mark.torchperf(max_time={"construct": "9s"}, max_copy_time={"load": "9s"})
def test_limits_on_time(torchperf): work(torchperf)

@pytest.mark.torchperf(max_time={"outer": "9s"})
def test_inside_a_limit(torchperf):
    with torchperf.phase("outer"):
        work(torchperf)

@pytest.mark.torchperf(max_time={"use": "9s"})
def test_around_a_limit(torchperf):
    with torchperf.phase("outer"):
        work(torchperf)

@pytest.mark.torchperf(max_time={"test": "9s"})
def test_limit_on_the_body(): net()

def test_around_repeats(torchperf):
    with torchperf.phase("outer"):
        torchperf.using(calls=20).forward(net(), torch.ones(1, 8))
    assert len(torchperf.results["forward"].samples) > 5

def test_in_a_loop(torchperf):
    for x, _ in torchperf.batches(data(20)):
        with torchperf.phase("step"):
            x + 1

class Keeps(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        self.frame = inspect.currentframe()

def test_plain(): nn.Linear(8, 8)(torch.ones(8))

def test_frame_is_kept():
    model = Keeps()
    x = torch.ones(8) + torch.ones(8)
    for _ in range(12):
        model(x)
"""


def test_counting_makes_way_for_limits_on_time_and_for_repeats(run):
    done = run(MARK + WHAT_IS_COUNTED, UPDATE)
    done.result.assert_outcomes(passed=9)
    assert counted(done, "test_all") == ["construct", "load", "use"]
    assert counted(done, "test_limits_on_time") == ["use"]
    assert counted(done, "test_inside_a_limit") == counted(done, "test_limit_on_the_body") == []
    assert counted(done, "test_around_a_limit") == ["construct", "load"]
    assert counted(done, "test_around_repeats") == ["forward"]
    assert counted(done, "test_in_a_loop") == ["batches", "step", "step2", "step3", "step4"]
    plain, kept = (done.metrics(test, "construct") for test in ("test_plain", "test_frame_is_kept"))
    assert kept["ops"] == plain["ops"] > 0


CACHES = """
import functools
TABLES = {}

def costly():
    sorted(map(lambda word: word.upper(), ["a"] * 30_000))
    return [torch.ones(64, 64).cumsum(0).sum().item() for _ in range(30)], torch.ones(2**18)

@functools.cache
def decorated():
    return costly()

@functools.cache
def shared_model():
    model = net()
    model.load_state_dict(net().state_dict())
    return model

@pytest.fixture(scope="module")
def lazy():
    return net(64)

class Net(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        if "t" not in TABLES:
            TABLES["t"] = costly()
        self.table = decorated()

@pytest.mark.parametrize("turn", [1, 2])
def test_builds(turn):
    Net()(torch.ones(8))

@pytest.mark.parametrize("turn", [1, 2])
def test_shares(turn, request):
    request.getfixturevalue("lazy")
    shared_model()(torch.ones(8))
"""


def test_a_test_that_now_comes_first_pays_no_cache_in_counts(run):
    recorded = run(MARK + CACHES, UPDATE)
    first, second = (recorded.metrics(f"test_builds[{n}]", "construct") for n in (1, 2))
    for metric in ("ops", "allocated", "syncs"):
        assert first[metric] == second[metric]
    assert first["python_calls"] == pytest.approx(second["python_calls"], abs=20)
    run(MARK + CACHES, STRICT, "-k", "2").result.assert_outcomes(passed=2)


def test_counting_raises_no_alarm_on_a_saved_time_and_hides_no_slowdown(run, spend):
    source = """
        def test_a(torchperf):
            with torchperf.phase("work"):
                torch.ones(1)
                spend({})
    """
    run(source.format(0.1), UPDATE)
    assert run(source.format(0.1)).verdicts("test_a", "time") == {"pass"}
    assert run(source.format(2)).verdicts("test_a", "time") == {"fail"}


OLD = """
def test_a(): net()(torch.ones(8))
def test_b(): net(WIDTH)(torch.ones(8))
def test_only_saves(tmp_path): torch.save({"w": torch.ones(3)}, tmp_path / "w.pt")
"""
FIRST_COUNTS = ("ops", "flops", "allocated", "peak_memory", "syncs")


def as_of_the_first_release(file):
    tests = json.loads(file.read_bytes())["tests"]
    old = {}
    for test in ("test_a", "test_b"):
        [entry] = tests[test]["forward"]
        del entry["environment"]["revision"]
        counts = {metric: entry["counts"][metric] for metric in FIRST_COUNTS}
        old[test] = {"forward": [{"counts": counts, "environment": entry["environment"]}]}
    file.write_text(json.dumps({"format": 1, "tests": old}))


@pytest.mark.parametrize("updated", [False, True])
def test_a_baseline_of_the_first_release_gates_what_it_has(run, pytester, updated):
    source = MARK + OLD + "WIDTH = 32"
    run(source, UPDATE)
    as_of_the_first_release(pytester.path / ".torchperf" / "test_user.py.json")
    if updated:
        run(source, UPDATE, "-k", "test_a")
    result = pytester.runpytest(STRICT)
    result.assert_outcomes(passed=3)
    [line] = [each for each in result.outlines if "--torchperf-update" in each]
    assert line.startswith(f"For {3 - updated} tests, --torchperf-update would add ")
    assert "model_memory" in result.stdout.str()
    assert run(MARK + OLD + "WIDTH = 64").verdicts("test_b", "flops") == {"fail"}
    run(source, UPDATE)
    assert "--torchperf-update" not in pytester.runpytest(STRICT).stdout.str()


def test_a_loop_that_the_first_release_did_not_count_passes_strict(run, pytester):
    source = MARK + textwrap.dedent("""
        def test_a():
            model, rows, held_out = net(), data(1), data(1)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for _ in range(6):
                [step(model, optimizer, x, y) for x, y in rows]
                with torch.no_grad():
                    [model(x) for x, _ in held_out]

        def test_b(): test_a()
    """)
    assert run(source, UPDATE).metrics("test_a", "train")["ops"]
    as_of_the_first_release(pytester.path / ".torchperf" / "test_user.py.json")
    run(source, STRICT).result.assert_outcomes(passed=2)


def test_a_models_only_call_is_compared_without_the_cache_that_it_fills(run):
    source = """
        MASKS = {{}}

        class Masked(nn.Linear):
            def forward(self, x):
                if x.shape not in MASKS:
                    MASKS[x.shape] = torch.ones(x.shape).tril()
                return super().forward(x) * MASKS[x.shape]

        {}

        @pytest.mark.torchperf(tolerance={{"saved_time": None}}, {})
        def test_a():
            Masked(8, 8)(torch.ones(2, 8))
    """
    warm = run(source.format("Masked(8, 8)(torch.ones(2, 8))", ""), UPDATE)
    ops = warm.metrics("test_a", "forward")["ops"]
    cold = run(source.format("", ""), STRICT)
    assert (cold.outcome("test_a"), cold.metrics("test_a", "forward")["ops"]) == ("passed", ops)
    limited = run(source.format("", "max_ops=99"))
    assert limited.metrics("test_a", "forward")["ops"] == ops + 2


def test_like_layers_that_are_built_one_by_one_add_up(run):
    source = MARK + "def test_a(): [nn.Linear(256, 256, bias=False) for _ in range(LAYERS)]\n"
    run(source + "LAYERS = 4", UPDATE)
    message = run(source + "LAYERS = 8").message("test_a", "model_memory")
    assert "module Linear: +1 MiB (1 MiB -> 2 MiB)" in message


def test_an_import_in_counted_work_is_taken_off_the_clock_once(run, pytester, spend, monkeypatch):
    monkeypatch.setattr(counting, "_cost_s", lambda _: 1e-4)  # 0.3 s for the import's calls
    pytester.makepyfile(slow_to_load="[abs(n) for n in range(3000)]\nspend(1.0)")
    pytester.syspathinsert()
    done = run(
        """
        def build():
            import slow_to_load
            spend(0.5)

        def test_it(torchperf):
            torchperf.construct(build)
        """,
        UPDATE,
    )
    metrics = done.metrics("test_it", "construct")
    assert metrics["python_calls"] < 20
    assert metrics["time"] == pytest.approx(0.5, abs=0.03)
