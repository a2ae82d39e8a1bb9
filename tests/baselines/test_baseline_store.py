import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from baseline_samples import counted, timed

from pytest_torchperf._features.baselines import store as store_module
from pytest_torchperf._features.baselines.store import Store
from pytest_torchperf._features.baselines.updates.collected import CollectedTest, Survey
from pytest_torchperf._features.baselines.updates.update import Update
from pytest_torchperf._model.evidence import Cost, Disturbance

XEON = {"processor": "Xeon"}


def update(root, snapshot, test="test_a", named=False, **more):
    subject = CollectedTest("test_x.py", test, named=named, saved_time=(0.5, 0.0))
    passed = {test: {"forward": snapshot, **more}}
    return Update(root, Survey({test: subject}), passed, {}).apply()


def entries(root, name="forward"):
    return Store(root).read("test_x.py")["test_a"][name]


def files(root):
    return {path.name: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (timed(0.01), timed(0.014)),
        (timed(0.01), timed(0.007)),
        (timed(0.01), timed(0.05, stalled_s=0.04)),
        (timed(0.01), timed(0.05, tracer="coverage", tracer_s=0.04)),
        (timed(2.0, kind="construct"), timed(0.001, kind="construct")),
        (counted({"ops": 1}), counted({"ops": 1}, {"torch": "2.13.1", "packages": {"a": "1"}})),
        (counted(syncs={"a.py:3: x.item()": 1}), counted(syncs={"a.py:7: x.item()": 1})),
        (counted({"ops": 1, "graph_breaks": 2}), counted({"ops": 1})),
        (counted({"ops": 1}, varies=True), counted({"ops": 9})),
        (counted({"ops": 1}, decisions={"a": "T"}), counted({"ops": 9}, decisions={"a": "F"})),
        (counted({"ops": 1}, inputs=("1", "2")), counted({"ops": 9}, inputs=("3", "4"))),
    ],
)
def test_the_same_code_changes_no_byte(tmp_path, first, second):
    update(tmp_path, first)
    before = files(tmp_path)
    account = update(tmp_path, second)
    assert files(tmp_path) == before
    assert list(before) == ["test_x.py.json"]
    assert account.lines()[0].endswith("no file changed")


@pytest.mark.parametrize("time", [0.03, 0.003])
def test_a_time_past_its_tolerance_is_replaced(tmp_path, time):
    update(tmp_path, timed(0.01))
    account = update(tmp_path, timed(time))
    assert [saved.time for saved in entries(tmp_path)[0].times] == [time]
    assert "time 10 ms -> " in account.lines()[1]


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    "busy", [{"stalled_s": 0.2}, {"disturbances": (Disturbance("shared", 2, shared=True),)}]
)
def test_a_busy_machine_saves_counts_but_no_time_and_says_so(tmp_path, busy, named):
    lines = update(tmp_path, timed(0.5, **busy), named=named).lines()
    assert (entries(tmp_path)[0].counts, entries(tmp_path)[0].times) == ({"ops": 10}, ())
    assert "busy, so times of 1 test were not saved (test_a)" in lines[-1]
    assert "busy" not in update(tmp_path, timed(0.01)).lines()[-1]
    update(tmp_path, timed(0.5, **busy), named=named)
    assert [saved.time for saved in entries(tmp_path)[0].times] == [0.01]


def test_a_card_at_its_power_cap_is_not_busy(tmp_path):
    update(tmp_path, timed(0.01, disturbances=(Disturbance("capped", 1.5),)))
    assert [saved.time for saved in entries(tmp_path)[0].times] == [0.01]


def test_naming_a_test_records_work_that_depends_on_chance(tmp_path):
    update(tmp_path, counted({"ops": 1}, varies=True))
    assert "name the test" in update(tmp_path, counted({"ops": 9}, varies=True)).lines()[1]
    update(tmp_path, counted({"ops": 9}, varies=True), named=True)
    assert entries(tmp_path)[0].counts == {"ops": 9}


@pytest.mark.parametrize(("time", "saved"), [(0.1, 0.1), (0.9, 1.0), (2.0, 2.0)])
def test_naming_a_test_records_a_doubtful_time_past_its_tolerance(tmp_path, time, saved):
    update(tmp_path, timed(1.0, kind="load"))
    update(tmp_path, timed(time, kind="load"), named=True)
    assert entries(tmp_path)[0].times[0].time == saved


def test_each_machine_keeps_its_time_until_the_work_changes(tmp_path):
    update(tmp_path, timed(0.01))
    update(tmp_path, timed(0.02, counted({"ops": 10}, XEON)))
    assert sorted(saved.time for saved in entries(tmp_path)[0].times) == [0.01, 0.02]
    update(tmp_path, timed(0.04, counted({"ops": 20}, XEON)))
    assert [saved.time for saved in entries(tmp_path)[0].times] == [0.04]


def test_a_gpu_run_keeps_the_cpu_entry(tmp_path):
    load = counted({"checkpoint_size": 5})
    update(tmp_path, counted({"ops": 1}), load=load)
    update(tmp_path, counted({"ops": 2}, devices=("cuda:0",)), load=load)
    assert [entry.counts["ops"] for entry in entries(tmp_path)] == [1, 2]


def test_a_parameter_that_needs_another_device_is_not_trimmed(tmp_path):
    (tmp_path / "test_x.py").touch()
    load = counted({"checkpoint_size": 5})
    update(tmp_path, counted({"ops": 2}, devices=("cuda:0",)), "test_a[cuda]", load=load)
    subjects = {"id": CollectedTest("test_x.py", "test_a[cpu]")}
    survey = Survey(subjects, {"test_x.py": {"": ["test_a[cpu]"]}}, scope=(".",))
    Update(tmp_path, survey, {"id": {"load": load}}, {}).apply()
    assert set(Store(tmp_path).read("test_x.py")["test_a[cuda]"]) == {"forward", "load"}


@pytest.mark.parametrize("lock", ["directory", "file"])
def test_updates_side_by_side_lose_nothing(tmp_path, monkeypatch, lock):
    if lock == "file":
        monkeypatch.setattr(store_module, "_lock_directory", lambda *_: False)
    names = {f"test_{number}" for number in range(16)}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: update(tmp_path, counted({"ops": 1}), name), names))
    assert set(Store(tmp_path).read("test_x.py")) == names


def test_a_full_disk_is_reported_and_loses_nothing(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    update(tmp_path, counted({"ops": 1}))
    before = files(tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    [error] = update(tmp_path, counted({"ops": 2})).errors
    assert "test_x.py.json cannot be written" in error
    assert "No space left" in error
    assert files(tmp_path) == before


KILLED = """
import os, pathlib, sys
from pytest_torchperf._features.baselines.store import Store
os.fsync = lambda descriptor: os._exit(9)
store = Store(pathlib.Path(sys.argv[1]))
with store.locked():
    store.write("test_x.py", {"test_b": {}})
"""


def test_a_kill_while_writing_loses_nothing_and_blocks_nobody(tmp_path):
    update(tmp_path, counted({"ops": 1}))
    before = files(tmp_path)
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path]).returncode == 9
    assert len(files(tmp_path)) > 1
    assert update(tmp_path, counted({"ops": 1})).errors == []
    assert files(tmp_path) == before


def test_copies_read_as_the_files_do(tmp_path):
    update(tmp_path, counted({"ops": 1}), "test_größe")
    elsewhere = Store(tmp_path / "elsewhere", Store(tmp_path).export())
    assert list(elsewhere.read("test_x.py")) == ["test_größe"]
    assert elsewhere.read("test_y.py") == {}


def test_an_update_gates_uneven_steps_that_were_stored_as_chance(tmp_path):
    update(tmp_path, counted({"ops": 1}, varies=True))
    update(tmp_path, counted({"ops": 1}, steps=(Cost(1), Cost(5), Cost(1))))
    [entry] = entries(tmp_path)
    assert (entry.work.varies, len(entry.work.steps)) == (False, 3)


def test_an_update_tells_only_of_the_largest_changes(tmp_path):
    metrics = ("ops", "flops", "syncs", "hidden_syncs", "collectives", "graph_breaks")
    before = counted(dict.fromkeys(metrics, 100))
    after = counted({metric: 110 + 10 * n for n, metric in enumerate(metrics)})
    slight = counted({**before.metrics, "ops": 101})
    update(tmp_path, before, a=before, b=before, c=before)
    assert update(tmp_path, slight, a=slight, b=after, c=slight).lines()[1] == (
        "  updated test_x.py::test_a (b: graph_breaks 100 -> 160 (+60%), collectives 100 -> 150 "
        "(+50%), hidden_syncs 100 -> 140 (+40%), syncs 100 -> 130 (+30%), 2 more counts; "
        "forward: ops 100 -> 101 (+1%); 2 more measurements)"
    )
