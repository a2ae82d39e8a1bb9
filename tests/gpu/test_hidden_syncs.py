"""`hidden_syncs` agrees with torch's own sync debug mode."""

import runpy
from pathlib import Path

import pytest
import torch  # noqa: F401

pytestmark = pytest.mark.skipif("not torch.cuda.is_available()", reason="needs a CUDA device")
CALLS = runpy.run_path(str(Path(__file__).parents[1] / "counts" / "waiting_calls.py"))["CALLS"]


def test_it_counts_the_calls_that_torch_flags(run):
    done = run(
        CALLS
        + """
    import warnings

    def flagged(call):
        call()  # a first call may load kernels
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                call()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return any("called a synchronizing" in str(each.message) for each in caught)

    def test_hidden(torchperf):
        x, host = torch.ones(8, device="cuda"), torch.ones(8).pin_memory()
        calls = calls_on("cuda") | {
            "to_host": (1, lambda: x.cpu()),
            "into_host": (1, lambda: host.copy_(x)),
            "to_host_later": (0, lambda: x.to("cpu", non_blocking=True)),
            "into_host_later": (0, lambda: host.copy_(x, non_blocking=True)),
            "mask_on_host": (0, lambda: (x + 1, host.nonzero())),
        }
        by_torch = {name: int(flagged(call)) for name, (_, call) in calls.items()}
        ours = {name: measured(torchperf, calls[name][1])["hidden_syncs"] for name in calls}
        assert ours == by_torch == {name: waits for name, (waits, _) in calls.items()}

    @pytest.mark.parametrize("read", ["item", "tolist"])
    def test_a_read_is_counted_once(torchperf, read):
        x = torch.ones(1, device="cuda")
        assert flagged(lambda: getattr(x, read)())
        metrics = measured(torchperf, lambda: getattr(x, read)())
        assert (metrics["syncs"], metrics["hidden_syncs"]) == (1, 0)
    """,
        subprocess=True,
    )
    done.result.assert_outcomes(passed=3)
