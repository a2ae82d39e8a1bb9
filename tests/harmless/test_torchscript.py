"""TorchScript hands its constants to operators as tensors, which a mode gets as numbers."""

import pytest

SOURCE = """
pytestmark = pytest.mark.filterwarnings("ignore")

class Net(nn.Module):
    def forward(self, x):
        return {}

def check(call):
    x = torch.arange(8.0).reshape(2, 4)
    traced, wanted = torch.jit.trace(Net(), x, check_trace=False), Net()(x)
    for _ in range(4):
        got = call(traced, x)
        assert got.dtype == wanted.dtype and torch.equal(got, wanted)

@pytest.mark.torchperf
def test_watched():
    check(lambda traced, x: traced(x))

@pytest.mark.torchperf(max_ops=999)
def test_counted_throughout():
    torch.jit.trace(Net(), torch.ones(2, 4))
    check(lambda traced, x: traced(x))

def test_fixture(torchperf):
    check(torchperf.using(calls=2).forward)
"""


@pytest.mark.parametrize(
    "result",
    [
        "x * 2",
        "(x.long() * 2.5 + 2.5) / 3",
        "x.reshape(x.shape[0] * 2, x.shape[1] // 2) * 2",
        "torch.where(x > 2, x, 0.5) - 2 * x.shape[0]",
        "torch.stack([torch.as_tensor(x.shape[0] * 2), x.long().sum() * 2])",
    ],
)
def test_a_traced_model_gives_its_own_result(run, result):
    run(SOURCE.format(result)).result.assert_outcomes(passed=3)


def test_tracing_in_counted_work_gives_the_same_graph_and_no_warning(run):
    run("""
        pytestmark = pytest.mark.filterwarnings("error::torch.jit.TracerWarning")

        def traced():
            graph = torch.jit.trace(net(), torch.ones(4, 8)).inlined_graph
            return [node.kind() for node in graph.nodes()]

        PLAIN = traced()

        @pytest.mark.torchperf(max_ops=9999)
        def test_it():
            assert traced() == PLAIN
    """).result.assert_outcomes(passed=1)
