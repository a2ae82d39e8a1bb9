import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import made_up
import pytest

from pytest_torchperf.__main__ import main
from pytest_torchperf._reports import folder
from pytest_torchperf._reports.document import Report


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shard(name, *tests, **rest):
    folder.write(Report(list(tests), **rest), Path("shards", name))
    return f"shards/{name}/results.json"


def merged(place="torchperf-report"):
    return json.loads(Path(place, "results.json").read_text("utf-8"))


def test_the_command_joins_shards_without_torch():
    files = [shard("a", made_up.passing("test_a")), shard("b", made_up.leak()), shard("empty")]
    command = [sys.executable, "-X", "importtime", "-m", "pytest_torchperf", "merge", *files]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Fix: add loss.item()" in done.stdout
    assert "| torch\n" not in done.stderr.replace("  ", "")
    assert "jinja2" in done.stderr
    assert [test["outcome"] for test in merged()["tests"]] == ["passed", "failed"]
    assert "1 of 2 tests failed" in Path("torchperf-report/index.html").read_text("utf-8")
    assert "1 of 2 tests failed" in Path("torchperf-report/summary.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("outcome", "status"), [("passed", 0), ("xfailed", 0), ("failed", 1), ("error", 1)]
)
def test_the_exit_status_follows_the_tests(outcome, status):
    assert main(["merge", shard("a", made_up.failing("test_a", outcome=outcome))]) == status


def test_a_pass_elsewhere_does_not_hide_a_failure():
    files = [shard("a", made_up.failing("test_a")), shard("b", made_up.passing("test_a"))]
    assert main(["merge", *files]) == 1
    assert len(merged()["tests"]) == 2


def test_a_shard_that_ended_early_does_not_pass(capsys):
    assert main(["merge", shard("a", incomplete=["test_b.py could not be collected"])]) == 1
    assert "Incomplete: test_b.py could not be collected" in capsys.readouterr().out


def test_a_folder_is_searched_and_nothing_is_counted_twice():
    other = replace(made_up.MACHINE, processor="Another CPU")
    first = shard("a", made_up.passing("test_a"), environments=[made_up.MACHINE])
    shard("b", made_up.passing("test_b"), environments=[made_up.MACHINE])
    shard("c", made_up.passing("test_c"), environments=[other])
    for _ in range(2):
        assert main(["merge", "shards", first, "-o", "shards/all"]) == 0
    data = merged("shards/all")
    assert len(data["tests"]) == 3
    assert [each["processor"] for each in data["other_environments"]] == ["Another CPU"]
    assert main(["merge", "shards"]) == 0
    assert len(merged()["tests"]) == 3


def test_every_unusable_file_is_named_and_nothing_is_written(capsys):
    good = shard("a", made_up.passing("test_a"))
    content = Path(good).read_bytes()
    broken = {
        "cut.json": (content[:90], "not valid JSON"),
        "binary.json": (b"\xff\xfe\x00", "not valid JSON"),
        "list.json": (b"[]", "no format number"),
        "newer.json": (b'{"format": 2}', "has format 2"),
        "shape.json": (b'{"format": 1, "tests": [{"id": "a"}]}', "tests[0] lacks 'outcome'"),
        "nan.json": (content.replace(b'"time": 0.01', b'"time": NaN'), "should be a number"),
        "huge.json": (content.replace(b"0.01", b"9" * 400), "should be a number"),
    }
    for name, (data, _) in broken.items():
        Path(name).write_bytes(data)
    Path("bare").mkdir()
    assert main(["merge", good, *broken, "missing.json", "bare"]) == 2
    *errors, missing, bare = capsys.readouterr().err.splitlines()
    for error, (name, (_, cause)) in zip(errors, broken.items(), strict=True):
        assert name in error
        assert cause in error
    assert "cannot read missing.json" in missing
    assert "bare holds no results.json" in bare
    assert not Path("torchperf-report").exists()


def test_a_shard_in_the_output_folder_is_neither_dropped_nor_replaced(capsys):
    shard("a", made_up.passing("test_a"))
    folder.write(Report([made_up.failing("test_b")]), Path("torchperf-report"))
    assert main(["merge", "."]) == 2
    assert "holds a run's own results" in capsys.readouterr().err
    assert [test["outcome"] for test in merged()["tests"]] == ["failed"]
    assert main(["merge", ".", "-o", "all"]) == 1
    assert len(merged("all")["tests"]) == 2
