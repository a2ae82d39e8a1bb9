"""Baselines of work that differs from step to step, by a rule or by chance."""

UPDATE = "--torchperf-update"
ADVERSARIES = """
    pytestmark = pytest.mark.torchperf(tolerance={{"saved_time": None}}, max_warmup=None)

    def train(batches, every, offset):
        torch.manual_seed(0)
        maker, critic = net(outputs=8), net()
        making, judging = (torch.optim.SGD(each.parameters(), lr=0.01) for each in (maker, critic))
        for number, (x, y) in enumerate(batches):
            step(critic, judging, torch.cat([x, maker(x).detach()]), torch.cat([y, -y]))
            if number % every == offset:
                for _ in range({passes}):
                    maker(torch.ones(256, 8))
                step(lambda noise: critic(maker(noise)), making, torch.randn(4, 8), y)

    rhythms = pytest.mark.parametrize(("every", "offset"), [(3, 0), (3, 2), (5, 0), (5, 4)])

    @rhythms
    def test_watched(every, offset):
        train(data(20), every, offset)

    @rhythms
    def test_batches(torchperf, every, offset):
        train(torchperf.batches(data(20)), every, offset)
"""
DROPPING = """
    import random

    pytestmark = pytest.mark.torchperf(tolerance={{"saved_time": None}}, max_warmup=None)

    class Dropping(nn.Sequential):
        def forward(self, x):
            for number, layer in enumerate(self):
                x = layer(x) if number == 0 or random.random() < 0.5 else x
            return x

    @pytest.fixture(params=range(3))
    def model(request):
        before = random.getstate()
        random.seed({seed} * 100 + request.param)
        yield Dropping(*(nn.Linear(8, 8) for _ in range(7)))
        random.setstate(before)

    def test_one_call(model):
        model(torch.ones(4, 8))

    def test_calls(model):
        for _ in range(30):
            model(torch.ones(4, 8))

    def test_training(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for x, _ in data(20):
            step(model, optimizer, x, x)
"""


def test_a_heavier_rare_step_fails(run):
    run(ADVERSARIES.format(passes=0), UPDATE).result.assert_outcomes(passed=8)
    run(ADVERSARIES.format(passes=0)).result.assert_outcomes(passed=8)
    done = run(ADVERSARIES.format(passes=4))
    assert [test for test in done.tests if "fail" not in done.verdicts(test, "flops")] == []
    done.result.assert_outcomes(failed=8)


def test_layers_dropped_by_pythons_random_fail_no_test(run):
    run(DROPPING.format(seed=0), UPDATE).result.assert_outcomes(passed=9)
    for seed in (1, 2, 3):
        done = run(DROPPING.format(seed=seed))
        done.result.assert_outcomes(passed=9)
        assert all(done.verdicts(test, "flops") - {"no_baseline"} for test in done.tests)


def test_one_call_after_the_same_draws_is_gated(run):
    source = DROPPING.format(seed=0)
    run(source, UPDATE, "-k", "one_call").result.assert_outcomes(passed=3)
    done = run(source.replace("x = layer(x) if", "x = layer(layer(x)) if"), "-k", "one_call")
    done.result.assert_outcomes(failed=3)
    assert all(done.verdicts(test, "flops") == {"fail"} for test in done.tests)
