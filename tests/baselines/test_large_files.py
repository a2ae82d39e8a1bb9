"""Files past their limits are refused by name, and large ones cost in proportion."""

import ast
import json
import tracemalloc

import pytest
from baseline_samples import counted

from pytest_torchperf.__main__ import main
from pytest_torchperf._features.baselines import folding, store
from pytest_torchperf._features.baselines.entry import entry_of
from pytest_torchperf._features.baselines.format import MOST_BYTES, BaselineError, dump
from pytest_torchperf._features.baselines.store import Store
from pytest_torchperf._features.baselines.updates.collected import Survey, fate
from pytest_torchperf._reports import document

SOURCE = "test_a.py"


@pytest.fixture
def file(tmp_path):
    (tmp_path / ".torchperf").mkdir()
    return tmp_path / ".torchperf" / f"{SOURCE}.json"


def with_rows(rows):
    """A baseline with a test for each row."""
    one = dump({"t": {"forward": [entry_of(counted(modules={"ROW": 1}))]}}).decode()
    tests = {
        f"test_{n}": json.loads(one.replace("ROW", row))["tests"]["t"] for n, row in enumerate(rows)
    }
    return json.dumps({"format": 1, "tests": tests})


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["a.{0-999}.{0-999}"], "250,000 module names"),
        ([f"m{n}.{{0-99999}}" for n in range(3)], "250,000 module names"),
        (["{" + ",".join(["0-99999"] * 300) + "}"], "250,000 module names"),
        (["a" * 1000 + ".{0-99999}"], "25,000,000 characters"),
        (["a.{0-99999}"] * 26, "2,500,000 rows"),
        (["{0-99999}.{9-1}"], "runs backwards"),
    ],
)
def test_ranges_are_refused_before_they_are_expanded(tmp_path, file, rows, cause):
    file.write_text(with_rows(rows))
    tracemalloc.start()
    try:
        with pytest.raises(BaselineError, match=rf"test_a\.py\.json cannot be read.*{cause}"):
            Store(tmp_path).read(SOURCE)
        assert tracemalloc.get_traced_memory()[1] < 4 * 2**20
    finally:
        tracemalloc.stop()


def test_a_large_mixture_of_experts_is_read(tmp_path, file):
    file.write_text(with_rows(["layers.{0-60}.experts.{0-383}.{0-3}"] * 2))
    [entry] = Store(tmp_path).read(SOURCE)["test_1"]["forward"]
    assert len(entry.work.modules) == 61 * 384 * 4
    assert entry.work.modules["layers.60.experts.383.3"].flops == 1


def test_a_baseline_that_is_too_large(tmp_path, file):
    with file.open("wb") as stream:
        stream.truncate(MOST_BYTES + 1)
    for each in (Store(tmp_path), Store(tmp_path, Store(tmp_path).export())):
        with pytest.raises(BaselineError, match=r"test_a\.py\.json cannot be read.*of 100 MiB"):
            each.read(SOURCE)


@pytest.mark.parametrize(("module", "limit"), [(store, "MOST_BYTES"), (folding, "MOST_NAMES")])
def test_what_could_not_be_read_is_not_written(tmp_path, file, monkeypatch, module, limit):
    entry = entry_of(counted(modules={f"blocks.{n}": 1 for n in range(20)}))
    monkeypatch.setattr(module, limit, 10)
    with pytest.raises(BaselineError, match=r"cannot be written.*limit of 10.*Split"):
        Store(tmp_path).write(SOURCE, {"test_a": {"forward": [entry]}})
    assert not file.exists()


def test_results_that_are_too_large(tmp_path, capsys):
    with (tmp_path / "results.json").open("wb") as stream:
        stream.truncate(document.MOST_BYTES + 1)
    assert main(["merge", str(tmp_path), "-o", str(tmp_path / "out")]) == 2
    assert "results.json: it is larger than the limit of 256 MiB" in capsys.readouterr().err


def test_the_fate_of_an_id_takes_no_pass_over_the_others(tmp_path, monkeypatch):
    touches = []

    class Id(str):
        __slots__ = ()
        __hash__ = str.__hash__

        def __eq__(self, other):
            touches.append(self)
            return str.__eq__(self, other)

    (tmp_path / SOURCE).write_text("def test_p(): ...")
    parse, parsed = ast.parse, []
    monkeypatch.setattr(ast, "parse", lambda text: parsed.append(text) or parse(text))
    ids = [Id(f"test_p[{n}]") for n in range(300)]
    survey = Survey(children={SOURCE: {"": ids}}, scope=(".",))
    for form, expected in (("test_p[{}]", "kept"), ("test_p[x{}]", "gone here"), ("t{}", "gone")):
        assert {fate(survey, tmp_path, SOURCE, form.format(n)) for n in range(300)} == {expected}
    assert len(touches) <= 2 * len(ids)
    assert len(parsed) == 1
