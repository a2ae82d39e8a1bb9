"""`python -m pytest_torchperf bisect` on real repositories."""

import sys

import pytest
from repos import commit, git, write

from pytest_torchperf.__main__ import main
from pytest_torchperf._features.bisect.commits import History

LIBRARY = "def work(x):  # {}\n    for _ in range({}):\n        x = x.sin()\n"
TEST = """\
import pytest, torch, lib

@pytest.mark.torchperf(tolerance={"time": None, "warmup": None})
def test_work(torchperf):
    torchperf.forward(lib.work, torch.ones(2))
"""


def step(tree, subject, files):
    write(tree, files)
    git(tree, "add", ".")
    git(tree, "commit", "--allow-empty", "--allow-empty-message", "-qm", subject)
    return git(tree, "rev-parse", "HEAD")


def files_of(tree):
    return {path: path.read_bytes() for path in tree.rglob("*") if path.is_file()}


def test_todays_test_finds_the_commit_inside_a_merge_past_a_broken_one(pytester):
    tree = commit(pytester.mkdir("project"), {"lib.py": LIBRARY.format(0, 2)})
    git(tree, "tag", "good")
    step(tree, "Nothing", {})
    broken = step(tree, "Break it", {"lib.py": "import missing"})
    step(tree, "Mend it", {"lib.py": LIBRARY.format(1, 2)})
    git(tree, "checkout", "-qb", "topic")
    culprit = step(tree, "Loop more", {"lib.py": LIBRARY.format(1, 8)})
    step(tree, "Reword", {"lib.py": LIBRARY.format(2, 8)})
    git(tree, "checkout", "-q", "main")
    git(tree, "merge", "-q", "--no-ff", "-m", "Join the topic", "topic")
    write(tree, {"test_work.py": TEST})
    before = files_of(tree)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tree)
        result = pytester.run(sys.executable, "-m", "pytest_torchperf", "bisect", "good", "-kwork")
    assert result.ret == 0
    result.stdout.fnmatch_lines(
        [
            f"  {broken[:10]} skipped: {broken[:10]}'s side *No module named 'missing'",
            f"The first commit that added work: {culprit[:10]} Loop more",
            "  It came in with the merge * Join the topic",
            "    forward: ops 8, up 300% from 2 in *",
            "*lib.py:3*",
        ]
    )
    assert files_of(tree) == before


@pytest.fixture
def forked(tmp_path, monkeypatch):
    """`main` and `other` have each gone one commit past `base`."""
    tree = commit(tmp_path, {"lib.py": ""})
    git(tree, "tag", "base")
    git(tree, "checkout", "-qb", "other")
    step(tree, "Elsewhere", {"a": ""})
    git(tree, "checkout", "-q", "main")
    step(tree, "", {"b": ""})
    monkeypatch.chdir(tree)
    return tree


@pytest.mark.parametrize(
    ("good", "said"),
    [
        ("other", "other is not an ancestor of HEAD. Their last common commit is: "),
        ("main", "main is HEAD itself"),
        ("absent", "unknown ref 'absent'"),
    ],
)
def test_a_good_commit_that_cannot_serve_is_refused(forked, capsys, good, said):
    assert main(["bisect", good]) == 2
    assert said in capsys.readouterr().err


def test_the_line_takes_a_second_parent_where_only_that_leads_to_the_good_commit(forked):
    git(forked, "merge", "-q", "-m", "Join", "other")
    history = History(forked, "other")
    line = history.line(history.good, history.head)
    assert [each.subject for each in line] == ["Elsewhere", "Join"]
    [(base, tip)] = history.branches(*line)
    assert (base.subject, tip.subject) == ("A commit", "")
