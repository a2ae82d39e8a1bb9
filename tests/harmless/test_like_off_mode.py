"""Odd but lawful tests, which pass alike whether they are measured or not."""

import pytest

ODD = """
    import random
    from unittest import mock

    @pytest.fixture(params=[None, True])
    def mocked_load(request):
        with mock.patch("torch.load", autospec=request.param, return_value={}) as fake:
            yield fake

    @pytest.mark.torchperf
    def test_a_mock_stays_in_place(mocked_load):
        torch.load("x")
        assert torch.load is mocked_load and torch.load.call_count == 1

    @pytest.mark.torchperf
    def test_a_mock_of_random_is_not_called():
        model = nn.Linear(8, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        with mock.patch("random.Random") as fake:
            for x, y in data(40):
                step(model, optimizer, x, y)
        fake.assert_not_called()

    def test_epochs_are_like_a_range(torchperf):
        epochs = torchperf.epochs(3)
        assert (len(epochs), list(epochs), list(epochs)) == (3, [0, 1, 2], [0, 1, 2])

    class Bag:
        def __getattr__(self, name):
            return {}[name]

        def __iter__(self):
            return iter(range(3))

    def test_an_iterable_that_refuses_attributes(torchperf):
        assert [each for each in torchperf.batches(Bag())] == [0, 1, 2]

    class Output(dict):
        def values(self):
            raise NotImplementedError

    def test_a_result_that_refuses_its_values(torchperf):
        assert torchperf.forward(lambda: Output(a=1))["a"] == 1

    def test_batches_can_be_swapped(torchperf):
        batches = [torch.ones(2) for _ in range(3)]
        for batch in torchperf.batches(batches):
            torch.utils.swap_tensors(batch, torch.zeros(2))
        assert not torch.cat(batches).any()

    @pytest.fixture
    def saves_afterwards(torchperf):
        yield
        with torchperf.phase("save"):
            assert torchperf.forward(abs, -1) == 1
        assert [*torchperf.batches([1]), *torchperf.epochs(1)] == [1, 0]

    def test_methods_in_a_teardown(saves_afterwards, torchperf):
        torchperf.construct(nn.Identity)
"""


@pytest.mark.parametrize("mode", ["off", "gate"])
def test_odd_tests_pass(run, mode):
    run(ODD, f"--torchperf-mode={mode}").result.assert_outcomes(passed=8)


def test_next_steps_through_epochs(run):
    done = run("""
        def test_it(torchperf):
            epochs = torchperf.epochs(3)
            assert (next(epochs), list(epochs)) == (0, [1, 2])
    """)
    done.result.assert_outcomes(passed=1)
    assert done.names("test_it") == ["epochs"]


def test_a_misspelt_marker_from_a_hook_is_a_usage_error(run, pytester):
    pytester.makeconftest("""
        import pytest

        def pytest_collection_modifyitems(items):
            items[0].add_marker(pytest.mark.torchperf(max_tme="1s"))
    """)
    result = run("def test_it(): pass").result
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*max_tme*"])


def test_a_dead_models_denormals_outlast_later_models_at_its_address(run):
    done = run("""
        def dirty():
            model = nn.Linear(64, 64)
            model.weight.data.fill_(1e-40)
            return model

        def test_it(torchperf):
            for factory in (dirty, *[lambda: nn.Linear(64, 64)] * 6):
                torchperf.construct(factory)
    """)
    assert done.metrics("test_it", "construct")["denormals"] > 0.9
    done.result.assert_outcomes(failed=1)
