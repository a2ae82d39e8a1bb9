"""`history [TEST]`, in real repositories."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import HOSTILE, Page, entry, on, project_fixture  # noqa: F401

from pytest_torchperf._features.history.repository import Commit
from pytest_torchperf._features.history.tracks import Track
from pytest_torchperf._reports.text import plain

FILE = ".torchperf/test_net.py.json"


def lines(printed):
    return [" ".join(line.split()) for line in printed.out.splitlines()]


def test_each_count_has_its_commits_and_its_drift_since_its_lowest(project):
    first = project.commit("Record", entry(700))
    low = project.commit("Fuse the MLP", entry(200))
    project.commit("Write the manual")
    project.commit("Add a test", entry(200), test_other=entry())
    wider = project.commit("Widen", entry(220), test_other=entry())
    heads = project.commit("Add a head", entry(220, 321), test_other=entry())
    printed = project("history")
    assert printed.status == 0
    assert lines(printed) == [
        "test_net.py::test_net",
        f"forward flops: 541, +8.2% since its lowest, 500 in {low}",
        f"{first} 2026-01-02 1,000 Record",
        f"{low} 2026-01-02 500 -50.0% Fuse the MLP [mlp]",
        f"{wider} 2026-01-02 520 +4.0% Widen [mlp]",
        f"{heads} 2026-01-02 541 +4.0% Add a head [attention]",
        "",
        "5 commits changed the baselines. 1 of 2 tests has a count above its lowest.",
    ]


@given(st.lists(st.integers(1, 6), min_size=1, max_size=12))
@settings(max_examples=40, derandomize=True)
def test_any_series_has_a_point_for_each_move_and_drifts_from_its_least(values):
    track = Track([])
    for number, value in enumerate(values):
        track.record(Commit(str(number), "", "", ()), {"m": [entry(value, 0)]}, {})
    [series] = [each for each in track.series() if each.key.metric == "flops"]
    assert series.drift == pytest.approx(values[-1] / min(values) - 1)
    assert [int(point.commit.id) for point in series.points] == [
        at for at, value in enumerate(values) if not at or value != values[at - 1]
    ]


def test_tests_are_ranked_by_drift_and_chosen_by_name(project):
    names = "test_a", "test_ab", "test_b[1]", "test_b[2]"
    project.commit("Record", source="t/test_x.py", **{name: entry() for name in names})
    grown = {name: entry(200 + number) for number, name in enumerate(names)}
    project.commit("Grow", source="t/test_x.py", **grown)

    def chosen(*words):
        return [line[13:] for line in lines(project("history", *words)) if "::" in line]

    assert chosen() == chosen("./t/") == chosen("t/test_x.py") == list(reversed(names))
    assert chosen("t/test_x.py::test_a") == chosen("test_a") == ["test_a"]
    assert chosen("test_b") == ["test_b[2]", "test_b[1]"]
    assert chosen("b[1") == ["test_b[1]"]
    assert "Never moved: forward ops 2" in lines(project("history", "test_a"))
    unknown = project("history", "t/test_x.py::test_aab")
    assert unknown.status == 2
    assert "The nearest: t/test_x.py::test_ab," in unknown.err


def test_a_merge_names_the_commits_that_it_brought(project):
    project.commit("Record", entry(), test_other=entry())
    project.git("checkout", "-qb", "feature")
    tried = project.commit("Try without the MLP", entry(0), test_other=entry())
    wider = project.commit("Widen", entry(200), test_other=entry())
    project.commit("Elsewhere", entry(200), test_other=entry(1))
    project.git("checkout", "-q", "main")
    project.commit("Meanwhile", entry(), source="test_more.py")
    project.git("merge", "-q", "--no-ff", "-m", "Merge feature", "feature")
    shown = lines(project("history", "test_net.py::test_net"))
    assert "+25.0% since its lowest, 400" in shown[1]
    assert shown[3].endswith("500 +25.0% Merge feature [mlp]")
    assert shown[4:7] == [
        f"{tried} 2026-01-02 merged: Try without the MLP",
        f"{wider} 2026-01-02 merged: Widen",
        "Never moved: forward ops 2",
    ]


@pytest.mark.parametrize(
    "commits",
    [
        ["drop add"],
        ["rename drop add"],
        ["rename", "drop add"],
        ["rename add", "drop"],
        ["rename drop", "add"],
        ["rename add"],
    ],
    ids=str,
)
def test_a_renamed_test_file_keeps_its_history(project, commits):
    project.write("test_net.py", "def test_net(): ...\n")
    project.commit("Record", entry())
    deeds = {
        "rename": lambda: project.git("mv", "test_net.py", "test_model.py"),
        "drop": Path(FILE).unlink,
        "add": lambda: project.record(entry(200), source="test_model.py"),
    }
    for commit in commits:
        for deed in commit.split():
            deeds[deed]()
        project.commit(commit)
    project.commit("Widen", entry(400), source="test_model.py")
    shown = lines(project("history"))
    assert shown[0] == "test_model.py::test_net (formerly test_net.py::test_net)"
    assert shown[1].startswith("forward flops: 700, +75.0% since its lowest, 400")
    assert "1 of 1 test has" in shown[-1]
    assert lines(project("history", "test_net.py"))[:5] == shown[:5]


def test_a_renamed_test_keeps_its_history_and_a_namesake_does_not_take_it(project):
    project.commit("Record", test_old=entry(), test_forward=entry(1))
    project.record(test_new=entry())
    project.commit("Another model", source="test_vit.py", test_forward=entry(900, inputs="2x3"))
    project.commit("Widen", test_new=entry(200))
    shown = lines(project("history"))
    assert shown[0] == "test_net.py::test_new (formerly test_net.py::test_old)"
    assert "1 of 2 tests has" in shown[-1]


def test_a_removed_test_is_shown_only_by_name(project):
    project.write("test_net.py", "def test_net(): ...\n")
    project.commit("Record", entry(), test_gone=entry(1))
    project.commit("Widen", entry(), test_gone=entry(2))
    project.git("mv", "test_net.py", "test_model.py")
    Path(FILE).unlink()
    removal = project.commit("Tidy", entry(), source="test_model.py")
    assert "test_gone" not in project("history").out
    assert f"removed in {removal})" in lines(project("history", "test_gone"))[0]


def test_drift_runs_through_an_upgrade_and_each_machine_has_its_own(project):
    arm, upgraded = on(architecture="aarch64"), on(torch="2.14.0")
    project.commit("Record", entry())
    project.commit("On a laptop", entry(), entry(1, origin=arm))
    project.commit("Upgrade", entry(), entry(1, origin=arm), entry(820, origin=upgraded))
    shown = lines(project("history"))
    assert shown[1].startswith("forward flops (cpu, x86_64, torch 2.14): 1,120, +180.0% since")
    assert shown[3].endswith("Upgrade [mlp; torch 2.13 -> 2.14]")
    assert len(shown) == 6


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<<<<<<< HEAD\n{}\n=======\n", "merge-conflict markers"),
        (b'{"format": 1, "tests": {"test_net": 5}}', "not a valid baseline"),
        (b'{"format": 1, "tests": []}', "not a valid baseline"),
        (b'{"format": 99}', "newer format"),
        (b"{\xff\n}", "not UTF-8"),
        (b"", "empty"),
    ],
)
def test_an_old_broken_baseline_is_passed_over_with_a_note(project, content, cause):
    project.commit("Record", entry())
    project.write(FILE, content)
    broken = project.commit("Break it")
    project.commit("Mend it", entry(200))
    printed = project("history")
    assert printed.status == 0
    assert lines(printed)[3].endswith("+25.0% Mend it [mlp]")
    assert lines(printed)[-2].startswith(f"Passed over {FILE} in {broken}: ")
    assert cause in lines(printed)[-2]


def test_no_baselines_are_named_with_the_cure(project):
    for _ in ("before the first commit", "and after it"):
        printed = project("history")
        assert printed.status == 2
        assert "--torchperf-update" in printed.err
        project.commit("Start")


def test_a_shallow_clone_shows_its_part_and_names_the_cure(project, monkeypatch):
    for width in (100, 200, 300):
        project.commit(f"Width {width}", entry(width))
    monkeypatch.chdir(project.clone(depth=2))
    printed = project("history")
    assert printed.status == 2
    assert "+20.0% since its lowest" in printed.out
    assert "shallow" in printed.err
    subprocess.run(["git", "fetch", "-q", "--unshallow"], check=True)
    assert "git fetch --unshallow" in printed.err
    printed = project("history")
    assert (printed.status, printed.err) == (0, "")
    assert "+50.0% since its lowest" in printed.out


def test_subjects_and_ids_stay_text(project):
    def page_of(word):
        project.git("checkout", "-q", "--orphan", f"branch{len(word)}")
        project.commit(word, **{f"{word}\n::error::": entry()})
        project.commit(word, **{f"{word}\n::error::": entry(200)})
        printed = project("history", "-o", "../page")
        return printed.out, Page(Path("../page/index.html").read_text("utf-8"))

    printed, page = page_of(HOSTILE)
    assert page.tags == page_of("word")[1].tags
    assert page.text.count(plain(HOSTILE)) == 5  # the id; two commits, as rows and as dots
    assert all(line.isprintable() and not line.startswith("::") for line in printed.split("\n"))
    assert "##[" not in printed
    assert printed.count("<script>alert(1)</script>") == 3


def test_the_page_plots_each_count_that_moved_and_replaces_only_its_own_kind(project):
    project.commit("Record", entry(counts={"syncs": 0, "flops_exponent": -0.1}))
    project.commit("Widen", entry(200, counts={"syncs": 3, "flops_exponent": 1.0}))
    for _ in range(2):
        assert project("history", "-o", "out/plots").status == 0
    page = Page(Path("out/plots/index.html").read_text("utf-8"))
    assert (page.tags.count("svg"), page.tags.count("circle")) == (3, 6)
    assert "3, +3 since its lowest, 0" in page.text
    assert "1.00, +1.10 since its lowest" in page.text
    project.write("site/index.html", "mine")
    assert "is not a page of history" in project("history", "-o", "site").err
    assert "a file is in the way" in project("history", "-o", "site/index.html").err
    assert Path("site/index.html").read_text() == "mine"
