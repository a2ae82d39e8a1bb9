"""`merge` takes the shards' traces along."""

import json

from pytest_torchperf.__main__ import main
from pytest_torchperf._model import results
from pytest_torchperf._model.traces import Trace
from pytest_torchperf._reports import folder
from pytest_torchperf._reports.document import Report


def test_each_shard_keeps_its_own_traces_and_no_other_file_is_copied(tmp_path):
    paths = ["traces/same.torchperf.json", "traces/lost.torchperf.json", "../private"]
    details = results.Details(traces=[Trace(path) for path in paths])
    measured = results.MeasurementResult("forward", {"time": 1.0}, [], "forward", details)
    for name in "ab":
        shard = tmp_path / "shards" / name
        folder.write(Report([results.TestResult("test_it", "passed", [measured])]), shard)
        (shard / "traces").mkdir()
        (shard / paths[0]).write_text(name)
    (tmp_path / "shards/private").write_text("private")
    assert main(["merge", str(tmp_path / "shards"), "-o", str(tmp_path / "all")]) == 0
    tests = json.loads((tmp_path / "all/results.json").read_text())["tests"]
    traces = [each for test in tests for each in test["measurements"][0]["details"]["traces"]]
    assert [(tmp_path / "all" / each["path"]).read_text() for each in traces] == ["a", "b"]
