import sys

import pytest
import torch.distributed as dist


@pytest.mark.skipif(sys.platform == "win32" or not dist.is_available(), reason="needs gloo")
def test_the_record_of_collectives_is_no_leak_and_hides_no_large_one(run, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    done = run(
        """
        import torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        x, kept = torch.ones(4), []

        def reduce():
            for _ in range(20):
                dist.all_reduce(x)

        def test_healthy(torchperf):
            torchperf.using(calls=40).forward(reduce)

        def test_leak(torchperf):
            torchperf.using(calls=40).forward(lambda: reduce() or kept.append(torch.ones(100_000)))
        """,
        subprocess=True,
    )
    assert (done.outcome("test_healthy"), done.outcome("test_leak")) == ("passed", "failed")
