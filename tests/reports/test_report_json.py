import json
import math
from pathlib import Path

import made_up
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_torchperf._reports import folder
from pytest_torchperf._reports.document import Report, ReportError, from_json, to_json
from pytest_torchperf._reports.page import to_html

SAMPLE = Path(__file__).with_name("format1.json").read_bytes()
FILES = ["index.html", "results.json", "summary.md"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


def test_format_1_is_read_and_written_unchanged():
    assert json.loads(to_json(from_json(SAMPLE, "sample"))) == json.loads(SAMPLE)


@pytest.mark.parametrize("report", [made_up.everything(), made_up.hostile(), Report([])])
def test_round_trip(report):
    assert from_json(to_json(report).encode(), "file") == report


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_nan_and_infinity_reach_no_file(bad, tmp_path):
    each = made_up.measured("forward", made_up.over("time", bad, bad), time=bad, ops=3)
    folder.write(Report([made_up.result("test_a", each, outcome="failed")]), tmp_path)
    data = json.loads((tmp_path / "results.json").read_text(), parse_constant=pytest.fail)
    (stored,) = data["tests"][0]["measurements"]
    assert stored["metrics"] == {"ops": 3}
    assert stored["findings"] == [
        {
            "metric": "time",
            "verdict": "fail",
            "value": None,
            "limit": None,
            "unit": "s",
            "message": "time is over",
        }
    ]


def places(data, path=()):
    children = data.items() if isinstance(data, dict) else enumerate(data)
    for key, child in children:
        yield (*path, key)
        if isinstance(child, (dict, list)):
            yield from places(child, (*path, key))


@given(st.sampled_from(list(places(json.loads(SAMPLE)))), VALUES)
def test_a_damaged_file_is_named_or_can_be_shown(place, value):
    data = parent = json.loads(SAMPLE)
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    try:
        shown = to_html(from_json(json.dumps(data).encode(), "shard.json"))
    except ReportError as error:
        shown = str(error)
    assert shown.lstrip().startswith(("shard.json", "<!doctype html>"))


def test_the_report_replaces_only_its_own_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    folder.write(made_up.everything(), tmp_path)
    folder.write(Report([]), tmp_path)
    assert sorted(each.name for each in tmp_path.iterdir()) == sorted([*FILES, "notes.txt"])
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert "test_leak" not in (tmp_path / "index.html").read_text("utf-8")


@pytest.mark.parametrize("name", FILES)
def test_someone_elses_file_of_the_same_name_is_kept(name, tmp_path):
    (tmp_path / name).write_text("mine")
    for attempt in (folder.check, lambda path: folder.write(Report([]), path)):
        with pytest.raises(ReportError, match=f"{name}, which torchperf did not write"):
            attempt(tmp_path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]


def test_the_check_leaves_nothing_behind(tmp_path):
    folder.check(tmp_path / "a" / "b")
    assert not list(tmp_path.iterdir())


def test_a_read_only_folder_is_refused(tmp_path, monkeypatch):
    def refuse(**_):  # root may write anywhere, so permissions cannot force this
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("tempfile.TemporaryFile", refuse)
    with pytest.raises(ReportError, match="Permission denied"):
        folder.check(tmp_path)
