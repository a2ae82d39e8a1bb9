import json
from pathlib import Path

import pytest
from baseline_samples import counted, timed
from hypothesis import given
from hypothesis import strategies as st

from pytest_torchperf._features.baselines.entry import entry_of
from pytest_torchperf._features.baselines.folding import MOST_ROWS, fold, group, total, ungroup
from pytest_torchperf._features.baselines.format import BaselineError, dump, parse
from pytest_torchperf._model.evidence import Cost

SAMPLE = Path(__file__).with_name("format1.json").read_bytes().replace(b"\r\n", b"\n")
DENSE = Path(__file__).with_name("dense.json").read_bytes().replace(b"\r\n", b"\n")
TEXT = SAMPLE.decode()


def test_the_first_release_reads_whole_and_is_written_back_in_fewer_lines():
    tests = parse(SAMPLE)
    [entry] = tests['TestNet::test_größe[a/b-"c"]']["forward"]
    assert entry.counts == {"flops": 700, "syncs": 1}
    assert entry.work.modules["blocks.2.mlp"] == Cost(ops=1, flops=200)
    assert entry.times[0].time == 0.01
    assert json.loads(dump(tests)) == json.loads(SAMPLE)
    assert dump(tests) == DENSE


def test_a_count_has_its_own_line_and_a_changed_row_changes_one_other():
    def lines(flops):
        modules = {f"layer{n}": 1 for n in range(40)} | {"layer20": flops}
        return dump({"t": {"m": [entry_of(counted(modules=modules))]}}).decode().splitlines()

    count, table = [new for old, new in zip(lines(1), lines(10**9), strict=True) if old != new]
    assert count.strip() == f'"flops": {10**9 + 39}'
    assert '"layer20"' in table
    assert '"layer9"' not in table
    assert len(lines(1)) < 20


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        SAMPLE.replace(b"\n", b"\r\n"),
        json.dumps(json.loads(TEXT)).encode(),
        json.dumps(json.loads(TEXT), indent="\t").encode(),
    ],
    ids=["bom", "utf-16", "crlf", "one line", "tabs"],
)
def test_other_ways_of_saving_read_the_same(data):
    assert parse(data) == parse(SAMPLE)


def test_every_cut_is_called_one():
    for length in range(len(SAMPLE) - 1):
        with pytest.raises(BaselineError, match="cut short"):
            parse(SAMPLE[:length])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (TEXT.replace('  "tests"', '<<<<<<< HEAD\n  "tests"'), "conflict markers at line 3"),
        ('{"format": 2, "all": "different"}', "newer format 2"),
        ('{"format": 0, "tests": {}}', "format should be 1"),
        ('{"format": 1}', "lacks 'tests'"),
        ("{}", "lacks 'format'"),
        ("[]", "should be an object"),
        (TEXT.replace('"flops": 700', '"flops": "700"'), "should be a number"),
        (TEXT.replace('"flops": 700', '"flops": NaN'), "should be a number"),
        (TEXT.replace('"flops": 700', '"flops": 1' + "0" * 400), "too large"),
        (TEXT.replace('"flops": 700', '"flops": -700'), "negative"),
        (TEXT.replace('"flops": 700', '"flops": 7, "flops": 700'), "'flops' appears twice"),
        (TEXT.replace('"format": 1,', '"format": 1'), "not valid JSON at line 3"),
        (TEXT.replace("{0-2}", "{0-99999}.{0-99999}"), "too many modules"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (TEXT.encode("cp1252"), "not UTF-8"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_bad_file_names_the_cause(data, cause):
    with pytest.raises(BaselineError, match=cause):
        parse(data.encode() if isinstance(data, str) else data)


@given(st.text() | st.sampled_from(["\udcff", "work", "environment"]), st.text())
def test_any_names_round_trip(test, name):
    entry = entry_of(timed(0.01, counted(operators={name: 1}, syncs={name: 1})))
    tests = {test: {name: [entry]}}
    assert parse(dump(tests)) == tests


@given(st.integers(0, len(SAMPLE) - 1), st.binary(max_size=3))
def test_damage_is_read_or_refused_but_never_read_as_empty(place, noise):
    try:
        tests = parse(SAMPLE[:place] + noise + SAMPLE[place + 1 :])
    except BaselineError:
        return
    assert len(tests) == 1


PARTS = st.sampled_from(["a", "b", "0", "1", "2", "4", "01", ""])
MODULES = st.dictionaries(
    st.lists(PARTS, min_size=1, max_size=4).map(".".join), st.builds(Cost, st.integers(1, 2))
)


@given(MODULES)
def test_grouping_loses_nothing(modules):
    assert ungroup(group(modules)) == modules


def test_a_deep_model_of_like_blocks_takes_a_row_for_each_kind_of_layer():
    modules = {f"h.{i}.layer{j}": Cost(1, j) for i in range(50) for j in range(10)}
    assert fold(modules) == modules
    assert len(group(modules)) == 10


@pytest.mark.parametrize("name", ["stage{0}.part{1}", "layer{0}_{1}", "net.{0}.{1}"])
def test_500_unlike_modules_stay_short_and_keep_their_sum_and_the_heaviest(name):
    modules = {name.format(i, j): Cost(1, 1000 + 20 * i + j) for i in range(25) for j in range(20)}
    modules[name.format(3, 3)] = Cost(1, 100_000)
    folded = fold(modules)
    assert len(group(folded)) <= MOST_ROWS
    assert total(folded.values()) == total(modules.values())
    assert folded[name.format(3, 3)] == Cost(1, 100_000)
