"""Counts that fell are named, with one command that records them."""

import shlex

SUITE = """
pytestmark = pytest.mark.torchperf(tolerance={{"saved_time": None}})
@pytest.mark.parametrize("name", ["a b", "c", "d"])
def test_net(torchperf, name):
    width = {{"a b": {}, "c": {}, "d": {}}}[name]
    torchperf.using(calls=3).forward(nn.Linear(8, width), torch.ones(4, 8))
"""


def test_gains_are_locked_in_by_the_command_and_nothing_else_is(run, pytester):
    run(SUITE.format(100, 100, 100), "--torchperf-update")
    assert "counts fell" not in run(SUITE.format(97, 100, 100)).result.stdout.str()
    run(SUITE.format(80, 50, 104), "--collect-only")
    result = pytester.runpytest()
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines(
        [
            "torchperf: counts fell in 2 tests",
            "  test_user.py::test_net[[]c] (forward: flops 3,200, down 50% from 6,400 in the*)",
            "  test_user.py::test_net[[]a b] (forward: flops 5,120, down 20% from 6,400 in the*)",
        ],
        consecutive=True,
    )
    command = result.stdout.str().partition("To lock that in: pytest ")[2].partition("\n")[0]
    pytester.runpytest(*shlex.split(command)).assert_outcomes(passed=2)
    run(SUITE.format(100, 100, 108)).result.assert_outcomes(failed=3)
