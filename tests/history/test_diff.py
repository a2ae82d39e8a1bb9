"""`diff REF`, in real repositories."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from projects import HOSTILE, Project, entry, on, project_fixture, rendered  # noqa: F401

from pytest_torchperf._checks.references.saved_time import SavedTime
from pytest_torchperf._features.baselines.accepted import Known, Waiver
from pytest_torchperf._model.evidence import Cost, Work
from pytest_torchperf._reports.text import plain

NET = "test_net.py::test_net"
FILE = ".torchperf/test_net.py.json"
SOURCE = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.mlp = nn.Linear(8, 8), nn.Sequential(nn.Linear(8, {0}), nn.Linear({0}, 8))

    def forward(self, x):
        return self.mlp(self.stem(x))

@pytest.mark.torchperf(tolerance={{"saved_time": None}})
def test_net(torchperf):
    model = Net()
    torchperf.forward(lambda x: (spend(0.1), model(x)), torch.ones(4, 8))
"""


def rows(printed):
    return [row for row in rendered(printed.out).rows if row[0] != "Test"]


def test_a_recorded_cost_is_seen_in_review_and_in_history(
    run, spend, pytester, monkeypatch, capsys
):
    repository = Project(pytester.path, monkeypatch, capsys)
    run(SOURCE.format(96), "--torchperf-update").result.assert_outcomes(passed=1)
    repository.commit("Record")
    run(SOURCE.format(100)).result.assert_outcomes(passed=1)
    summary = rendered(Path("torchperf-report/summary.md").read_text("utf-8"))
    moved = ["test_user.py::test_net", "forward", "flops", "12,800", "13,312", "+4.0%"]
    assert moved in summary.rows
    assert "12,800 → 13,312" in summary.rows[-1]
    run(SOURCE.format(100), "--torchperf-update")
    assert moved in rendered(Path("torchperf-report/summary.md").read_text("utf-8")).rows
    [row] = [row for row in rows(repository("diff", "main")) if row[2] == "flops"]
    assert row[:6] == moved
    assert row[6].startswith("mlp")
    repository.commit("Widen the MLP")
    assert "13,312    +4.0%  Widen the MLP  [mlp" in repository("history").out


def test_changes_come_largest_first_with_their_modules(project):
    project.commit("Record", entry(), test_b=entry(), test_c=entry(counts={"syncs": 0}))
    project.record(entry(200), test_b=entry(100, 100), test_c=entry(counts={"syncs": 2}))
    printed = project("diff", "main")
    assert printed.out.startswith("## torchperf baselines since <code>main</code>: 2 rises, 1 fall")
    assert rows(printed) == [
        ["test_net.py::test_c", "forward", "syncs", "0", "2", "+2", ""],
        ["test_net.py::test_b", "forward", "flops", "400", "200", "-50.0%", "attention"],
        [NET, "forward", "flops", "400", "500", "+25.0%", "mlp"],
    ]


def test_a_fall_to_a_tenth_comes_before_a_doubling(project):
    project.commit("Record", entry(100, 300), test_b=entry(100, 300))
    project.record(entry(500, 300), test_b=entry(10, 30))
    assert [row[5] for row in rows(project("diff", "main"))] == ["-90.0%", "+100.0%"]


def test_layers_that_all_grew_are_told_by_the_part_that_did(project):
    def blocks(up, down):
        parts = {"attention": 50, "mlp.up": up, "mlp.down": down}
        modules = {f"h.{n}.{part}": Cost(1, cost) for n in range(6) for part, cost in parts.items()}
        return replace(entry(6 * up, 6 * down), work=Work(modules))

    project.commit("Record", blocks(10, 10), test_up=blocks(30, 10))
    project.record(blocks(20, 20), test_up=blocks(10, 10))
    assert [row[6] for row in rows(project("diff", "main"))] == ["h.N.mlp", "h.N.mlp.up"]


def test_new_waivers_and_known_findings_are_listed_and_old_ones_are_not(project):
    old = {"waivers": {"time": Waiver("a", "main", 1, 2, 1.2)}, "known": {"warmup": Known(3)}}
    project.commit("Record", entry(known={"denormals": Known(0.5)}), test_old=entry(**old))
    waiver = Waiver("b", "main", 0.010, 0.0125, relative=0.4)
    leaky = entry(known={"ram_growth": Known(2048)}, waivers={"time": waiver})
    project.record(leaky, test_old=entry(**old))
    printed = project("diff", "main")
    assert "1 new waiver, 1 known finding, 1 cured finding" in printed.out
    assert rows(printed) == [
        [NET, "forward", "time", "10 ms", "12.5 ms", "+25.0%", "+40% and the tolerance"],
        [NET, "forward", "denormals", "50%", "cured"],
        [NET, "forward", "ram_growth", "not known", "2 KiB/step"],
    ]


def test_what_the_ref_gained_meanwhile_is_not_laid_on_the_branch(project):
    fork = project.commit("Record", entry())
    project.commit("Halve it", entry(0, 200))
    project.git("checkout", "-qb", "feature", fork)
    project.commit("Widen", entry(200))
    printed = project("diff", "main")
    assert [row[3:6] for row in rows(printed)] == [["400", "500", "+25.0%"]]
    assert f"Compared with {fork}, where this branch left" in printed.out


def test_baselines_and_counts_that_come_and_go(project):
    project.commit("Record", entry(counts={"syncs": 0}), test_gone=entry(1, 1))
    project.record(entry(counts={"allocated": 9}))
    project.record(source="test_new.py", test_untracked=entry(5, 5))
    printed = project("diff", "HEAD")
    assert "1 removed baseline, 1 new baseline" in printed.out
    assert [row[0::2] for row in rows(printed)] == [
        ["test_net.py::test_gone", "2", "cpu, x86_64, torch 2.13"],
        ["test_new.py::test_untracked", "10", "cpu, x86_64, torch 2.13"],
    ]
    assert f"No longer recorded in {NET}: syncs." in rendered(printed.out).text
    assert f"Newly recorded in {NET}: allocated." in rendered(printed.out).text


def test_an_upgrade_of_torch_is_compared_and_another_architecture_is_not(project):
    project.commit("Record", entry())
    arm = entry(1, origin=on(architecture="aarch64"))
    project.record(entry(), entry(820, origin=on(torch="2.14.0")), arm)
    changed, added = rows(project("diff", "main"))
    assert changed[3:] == ["400", "1,120", "+180.0%", "mlp; torch 2.13 -> 2.14"]
    assert added[-1] == "cpu, arm64, torch 2.13"


def test_a_saved_time_is_compared_on_its_own_machine(project):
    def timed(time, machine):
        return SavedTime(machine, 1, time, time)

    project.commit("Record", entry(times=(timed(0.01, "a"),)))
    project.record(entry(times=(timed(0.02, "a"), timed(5, "b"))))
    [row] = rows(project("diff", "main"))
    assert row[2:] == ["time", "10 ms", "20 ms", "+100.0%", "saved on a"]


@pytest.mark.parametrize("with_source", [False, True])
def test_a_renamed_file_is_compared_with_its_old_self(project, with_source):
    project.write("test_net.py", "def test_net(): ...\n")
    project.commit("Record", entry())
    if with_source:
        project.git("mv", "test_net.py", "test_model.py")
    Path(FILE).unlink()
    project.record(entry(200, inputs="5x8" if with_source else "4x8"), source="test_model.py")
    printed = project("diff", "main")
    [row] = rows(printed)
    assert (row[0], row[5]) == ("test_model.py::test_net", "+25.0%")
    assert "Moved from test_net.py to test_model.py." in rendered(printed.out).text


def test_a_file_as_an_editor_saves_it_has_not_changed(project):
    project.commit("Record", entry())
    project.write(FILE, b"\xef\xbb\xbf" + Path(FILE).read_bytes().replace(b"\n", b"\r\n"))
    assert project("diff", "main").out.endswith("</code>: no count moved\n")


def test_a_broken_baseline_is_passed_over_and_only_todays_is_an_error(project):
    project.write(FILE, "<<<<<<< HEAD\n{}\n=======\n")
    project.commit("Conflict", entry(), source="test_other.py")
    project.record(entry())
    project.record(entry(200), source="test_other.py")
    printed = project("diff", "main")
    assert (printed.status, len(rows(printed))) == (0, 1)
    assert f"Passed over {FILE}, which cannot be read at main" in rendered(printed.out).text
    project.write(FILE, "{")
    printed = project("diff", "main")
    assert (printed.status, len(rows(printed))) == (2, 1)
    assert f"{FILE} cannot be read: it is cut short" in printed.err


@pytest.mark.parametrize("ref", ["nope", "HEAD~9", " "])
def test_an_unknown_ref_is_named(project, ref):
    project.commit("Record", entry())
    printed = project("diff", ref)
    assert (printed.status, printed.out) == (2, "")
    assert "branch, " in printed.err
    assert ref in printed.err
    assert printed.err.endswith(("git show-ref\n", "such as origin/main\n"))


def test_a_shallow_clone_is_named_with_its_cure(project, monkeypatch):
    project.commit("Record", entry())
    project.git("branch", "old")
    project.commit("Widen", entry(200))
    monkeypatch.chdir(project.clone(depth=1))
    printed = project("diff", "HEAD^1")
    assert printed.status == 2
    assert "shallow clone" in printed.err
    assert "git fetch --unshallow" in printed.err
    printed = project("diff", "origin/old")
    assert (printed.status, rows(printed)[0][5]) == (0, "+25.0%")
    assert "git fetch --unshallow" in printed.out


@pytest.mark.parametrize("words", [["diff", "main"], ["history"]])
def test_no_repository_is_named_with_its_cure(project, monkeypatch, words):
    (elsewhere := project.folder.with_name("elsewhere")).mkdir()
    monkeypatch.chdir(elsewhere)
    printed = project(*words)
    assert printed.status == 2
    assert "is not in a git repository. Run this in a clone" in printed.err


def test_a_project_inside_a_larger_repository(project, monkeypatch):
    project.record(entry(), root="other")
    project.commit("Record", entry(), root="libs/a[1]")
    project.record(entry(300), root="other")
    project.record(entry(200), root="libs/a[1]")
    assert [row[0] for row in rows(project("diff", "main"))] == [f"other/{NET}", f"libs/a[1]/{NET}"]
    monkeypatch.chdir("libs/a[1]/.torchperf")
    assert [row[0::5] for row in rows(project("diff", "main"))] == [[NET, "+25.0%"]]


def test_a_test_id_stays_text(project):
    project.commit("Record", **{HOSTILE: entry(), "plain": entry()})
    project.record(**{HOSTILE: entry(200), "plain": entry()})
    hostile = project("diff", "main")
    project.record(**{HOSTILE: entry(), "plain": entry(200)})
    assert rendered(hostile.out).tags == rendered(project("diff", "main").out).tags
    assert rows(hostile)[0][0] == f"test_net.py::{plain(HOSTILE)}"
    assert "##[" not in hostile.out


def test_a_long_difference_fits_a_comment(project):
    project.commit("Record", **{f"test_{n}": entry() for n in range(700)})
    project.record(**{f"test_{n}": entry(101 + n) for n in range(700)})
    printed = project("diff", "main")
    assert len(printed.out) < 65_536
    assert rows(printed)[0][0] == "test_net.py::test_699"
    assert f"_{700 - len(rows(printed))} more changes" in printed.out


def test_the_first_release_is_read_and_torch_is_not_imported(project):
    sample = Path(__file__).parents[1] / "baselines" / "format1.json"
    project.commit("Start")
    project.write(FILE, sample.read_bytes())
    project.commit("Record")
    check = (
        "import sys; from pytest_torchperf.__main__ import main;"
        "status = main(['diff', 'HEAD^']) + main(['history', 'test', '-o', 'page']);"
        "sys.exit(status or {'torch', 'numpy'} & set(sys.modules) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "1 new baseline" in done.stdout
    assert "Never moved" in done.stdout
    assert "Passed over" not in done.stdout
