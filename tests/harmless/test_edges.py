"""Less common ways in which measuring could change a test, or fail a healthy one."""

import argparse
import json

import pytest
import torch

from pytest_torchperf._measure.checkpoint.files import CheckpointError, read_files
from pytest_torchperf._probes.timing.stacks import Sampler


def test_healthy_tests_pass(run):
    done = run(
        """
        import weakref
        from unittest import mock
        from torch.utils.data import IterableDataset

        pytestmark = pytest.mark.torchperf

        def test_an_iterator_is_let_go(torchperf):
            rows = torch.ones(16, 8)
            reference = weakref.ref(rows)
            for _ in torchperf.batches(zip([rows], [rows])):
                pass
            del rows, _
            assert reference() is None

        @pytest.mark.filterwarnings("error")
        def test_a_stream_is_not_asked_for_its_length(torchperf):
            class Stream(IterableDataset):
                def __len__(self): return 1
                def __iter__(self): return iter(torch.ones(4, 2))
            assert sum(1 for _ in torchperf.batches(DataLoader(Stream()))) == 4

        def test_a_wrapped_loader_is_a_loader(torchperf):
            assert isinstance(torchperf.batches(data()), DataLoader)

        def test_autocast_switched_on_by_its_function():
            class Inverse(nn.Module):
                def forward(self, x):
                    torch.set_autocast_enabled("cpu", True)
                    try:
                        return torch.pinverse(x)
                    finally:
                        torch.set_autocast_enabled("cpu", False)
            x = torch.eye(4) + 0.1
            torch.testing.assert_close(Inverse()(x), Inverse().forward(x), rtol=0, atol=0)

        def test_a_buffer_of_nans_spoils_no_other(torchperf):
            model = nn.BatchNorm1d(8)
            model.register_buffer("unset", torch.tensor(float("nan")).expand(4))
            model = nn.Sequential(model, nn.BatchNorm1d(8))
            torchperf.using(calls=5).forward(model, torch.randn(4, 8))
            assert model[1].num_batches_tracked == 1

        def test_a_mock_of_distributed_sees_nothing(torchperf):
            with mock.patch("torch.distributed.is_initialized") as asked:
                list(torchperf.batches(range(3)))
            asked.assert_not_called()

        def test_the_best_state_of_each_fold_is_no_leak():
            best = []
            for _ in range(10):
                model = net(width=40_000)
                optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
                for x, y in data(4):
                    step(model, optimizer, x, y)
                best.append(model.state_dict())
        """
    )
    done.result.assert_outcomes(passed=7)


@pytest.mark.plugin_errs
def test_an_error_in_the_samplers_thread_is_reported(run, monkeypatch):
    sampled = []
    monkeypatch.setattr(Sampler, "_sample", lambda *_: sampled.append(1) or [][0])
    monkeypatch.setattr(torch, "sampled", sampled, raising=False)
    done = run("""
        def test_it(torchperf):
            with torchperf.phase("wait"):
                while len(torch.sampled) < 2:
                    pass
    """)
    assert "sampling stacks" in done.message("test_it", "internal_error")


def test_a_file_without_checksums_is_not_called_damaged(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"options": argparse.Namespace()}, tmp_path / "net.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    with pytest.raises(CheckpointError, match="Namespace") as caught:
        read_files(tmp_path / "net.pt")
    assert "damaged" not in str(caught.value).replace(str(tmp_path), "")


@pytest.mark.parametrize(("revision", "verdict"), [(1, "note"), (2, "fail")])
def test_casts_that_an_old_baseline_could_not_see_fail_nothing(run, pytester, revision, verdict):
    source = """
        @pytest.mark.torchperf(tolerance={"saved_time": None})
        def test_it(torchperf):
            with torch.inference_mode(), torch.autocast("cpu"):
                torchperf.using(calls=8).forward(nn.GRU(8, 8), torch.ones(5, 2, 8))
    """
    run(source, "--torchperf-update")
    file = pytester.path / ".torchperf" / "test_user.py.json"
    stored = json.loads(file.read_text("utf-8"))
    [entry] = stored["tests"]["test_it"]["forward"]
    entry["environment"]["revision"] = revision
    entry["counts"]["ops"] -= entry["work"]["operators"].pop("_to_copy")["ops"]
    file.write_text(json.dumps(stored), "utf-8")
    assert run(source, "--torchperf-strict").verdicts("test_it", "ops") == {verdict}
