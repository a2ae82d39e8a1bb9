"""The cure for a wait fits the loader."""

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

from pytest_torchperf._checks.mistakes.loaders import explain_wait, restarted_workers
from pytest_torchperf._model.evidence import Environment, Waiting
from pytest_torchperf._model.observation import Observation
from pytest_torchperf._probes.mistakes.loaders import Loaders

ROWS = TensorDataset(torch.zeros(64, 2))
FILES = ["image.png"] * 64
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Stream(IterableDataset):
    def __iter__(self):
        return iter(FILES)


class Table:
    def __init__(self):
        self.rows = torch.zeros(64, 2)


def waited(*loaders, time_s=0.1):
    known = Loaders()
    for each in loaders:
        known.see(each)
    return Observation(
        name="train",
        kind="train",
        environment=Environment("2", "3", "Linux", "x86_64", "", cores=4, backends=()),
        metrics={"time": time_s, "data_wait": 0.9},
        waiting=Waiting(10, False, (1.0,), known.latest),
    )


@pytest.mark.parametrize(
    ("loader", "time_s", "wanted", "unwanted"),
    [
        (DataLoader(ROWS, 32), 0.1, "index whole batches", "workers"),
        (DataLoader(Subset(ROWS, range(9)), 32), 0.1, "index whole batches", "workers"),
        (DataLoader(list(ROWS), 32), 0.1, "index whole batches", "workers"),
        (DataLoader(ROWS, 32, num_workers=2), 0.1, "with no workers", "num_workers"),
        (DataLoader(ROWS, None), 0.1, "take slices", "whole batches"),
        (DataLoader(ROWS, 32, collate_fn=list), 0.1, "load in workers", "index"),
        (DataLoader(Table(), 256), 0.002, "index whole batches", "workers"),
        (DataLoader(Table(), 256), 0.1, "load in workers", "index"),
        (DataLoader(FILES, 32), 0.002, "load in workers", "share"),
        (DataLoader(Stream(), 32), 0.1, "share of the stream", "index"),
        (DataLoader(FILES, 32, num_workers=2), 0.1, "raise num_workers", "load in"),
        (DataLoader(FILES, 32, num_workers=4), 0.1, "do less", "raise"),
        (iter(FILES), 0.1, "beforehand", "num_workers"),
    ],
)
def test_the_cure_for_a_wait(loader, time_s, wanted, unwanted):
    cure = explain_wait(waited(loader, time_s=time_s)).cure
    assert wanted in cure
    assert unwanted not in cure


@pytest.mark.parametrize(
    ("rows", "persistent", "built", "wanted", "unwanted"),
    [
        (FILES, False, 1, "persistent_workers=True", "once"),
        (FILES, False, 2, "once, outside the epochs, with persistent_workers=True", "memory"),
        (FILES, True, 2, "build the loader once", "persistent_workers"),
        (ROWS, False, 1, "use no workers", "persistent_workers"),
    ],
)
def test_the_cure_for_restarts(rows, persistent, built, wanted, unwanted):
    loaders = [DataLoader(rows, num_workers=1, persistent_workers=persistent) for _ in range(built)]
    [note] = restarted_workers(waited(*loaders, loaders[-1]))
    assert wanted in note.cure
    assert unwanted not in note.cure


def test_loops_know_their_loader(run, spend):
    done = run("""
    def shuffled():
        for row in range(48):
            spend(0.001)
            yield row

    def rows():
        return DataLoader(data().dataset, batch_size=4, sampler=shuffled())

    @pytest.mark.torchperf
    def test_watched():
        for _ in rows():
            spend(0.001)

    def test_fixture(torchperf):
        for _ in torchperf.batches(rows()):
            spend(0.001)
    """)
    for test in ("test_watched", "test_fixture"):
        assert "each batch is fetched as 4 rows" in done.message(test, "data_wait")
