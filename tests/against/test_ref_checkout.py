"""Finding a ref and checking it out, without a trace in the repository."""

import hashlib
import re
import sys
from pathlib import Path

import pytest
from repos import commit, git, write

from pytest_torchperf._features.against.checkouts.checkout import check_out
from pytest_torchperf._features.against.checkouts.git import GitError, resolve
from pytest_torchperf._features.against.redirect import Redirect


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files}


def test_the_users_index_branch_and_files_are_untouched(tmp_path, monkeypatch):
    tree = commit(tmp_path / "repo", {"a.py": "old", "gone.py": "old", "sub/same.py": "same"})
    git(tree, "config", "core.splitIndex", "true")
    write(tree, {"a.py": "staged"})
    git(tree, "add", "a.py")
    write(tree, {"a.py": "unstaged", "new.cu": "", "sub/requirements-dev.txt": ""})
    (tree / "gone.py").unlink()
    before = contents(tree)
    monkeypatch.setenv("GIT_INDEX_FILE", str(tree / ".git" / "index"))  # as in a commit hook
    checkout = check_out(resolve(tree / "sub", "HEAD"), tmp_path)
    assert contents(tree) == before
    assert {path.name for path in contents(checkout.root)} == {"a.py", "gone.py", "same.py"}
    assert (checkout.root / "a.py").read_text() == "old"
    assert sorted(checkout.changed) == ["a.py", "gone.py", "new.cu", "sub/requirements-dev.txt"]
    assert checkout.unseen() == ["new.cu", "sub/requirements-dev.txt"]


@pytest.mark.parametrize("symlinks", [True, False])
def test_ignored_files_are_shared_but_bytecode_is_not(tmp_path, monkeypatch, symlinks):
    ignore = "*.pt\ndata/\n__pycache__/\n"
    tree = commit(tmp_path / "repo", {".gitignore": ignore, "pkg/a.py": "", "old/kept.txt": "old"})
    git(tree, "rm", "-q", "old/kept.txt")
    names = ["pkg/w é.pt", "data/train/0.txt", "old/w.pt", "new/w.pt"]
    write(tree, dict.fromkeys([*names, "pkg/__pycache__/a.pyc"], "ignored"))
    if not symlinks:

        def refuse(*args, **kwargs):
            raise OSError("a required privilege is not held")

        monkeypatch.setattr(Path, "symlink_to", refuse)
    root = check_out(resolve(tree, "HEAD"), tmp_path).root
    assert [(root / name).read_text() for name in names] == ["ignored"] * 4
    assert (root / "old/kept.txt").read_text() == "old"
    assert not (root / "pkg/__pycache__").exists()


def test_a_new_file_is_a_change_though_a_rule_ignores_it(tmp_path):
    tree = commit(tmp_path / "repo", {".gitignore": "data/"})
    write(tree, dict.fromkeys(("data/old.py", "data/new.py", "data/private.pt"), ""))
    git(tree, "add", "-f", "data/old.py")
    commit(tree, {})
    git(tree, "add", "-f", "data/new.py")
    checkout = check_out(resolve(tree, "HEAD"), tmp_path)
    assert (checkout.changed, checkout.shared) == (["data/new.py"], ["data/private.pt"])


def test_a_folder_with_only_ignored_files_left_is_still_the_refs_own(tmp_path):
    files = {".gitignore": "__pycache__\n*.pt", "old/test_it.py": ""}
    tree = commit(tmp_path / "repo", files)
    git(tree, "mv", "old/test_it.py", "test_it.py")
    write(tree, {"old/__pycache__/test_it.pyc": "", "old/w.pt": ""})
    checkout = check_out(resolve(tree, "HEAD"), tmp_path)
    moved = Redirect(str(tree), str(checkout.root), checkout.shared, checkout.changed).moved
    assert moved(str(tree / "old/test_it.py")) == str(checkout.root / "old/test_it.py")
    assert moved(str(tree / "old/w.pt")) is None


def test_tracked_links_that_leave_the_repository_still_arrive(tmp_path):
    write(tmp_path, {"datasets/0.txt": "outside", "repo/sub/a.txt": "old"})
    (tmp_path / "repo/sub/data").symlink_to("../../datasets")
    (tmp_path / "repo/inner").symlink_to("sub/a.txt")
    tree = commit(tmp_path / "repo", {})
    write(tree, {"sub/a.txt": "new"})
    checkout = check_out(resolve(tree, "HEAD"), tmp_path)
    assert (checkout.root / "sub/data/0.txt").read_text() == "outside"
    assert (checkout.root / "inner").read_text() == "old"
    assert checkout.changed == ["sub/a.txt"]


def test_a_submodule_is_at_the_commit_that_the_ref_pins(tmp_path):
    library = commit(tmp_path / "library", {"lib.py": "old"})
    tree = commit(tmp_path / "repo", {"a.py": ""})
    git(tree, "submodule", "add", "-q", library, "vendor")
    commit(tree, {})
    commit(tree / "vendor", {"lib.py": "new"})
    checkout = check_out(resolve(tree, "HEAD"), tmp_path)
    assert (checkout.root / "vendor/lib.py").read_text() == "old"
    assert checkout.changed == ["vendor/lib.py"]


def test_a_sparse_partial_clone_fetches_what_it_needs_in_one_request(tmp_path):
    names = [f"{folder}/{number}.py" for folder in ("used", "other") for number in range(20)]
    origin = commit(tmp_path / "origin", {name: f"old {name}" for name in names})
    commit(origin, {name: f"new {name}" for name in names})
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "--filter=blob:none", "--sparse", origin.as_uri(), "clone")
    clone = tmp_path / "clone"
    git(clone, "sparse-checkout", "set", "used")
    packs = len(list(clone.glob(".git/objects/pack/*.pack")))
    checkout = check_out(resolve(clone, "HEAD~1"), tmp_path)
    assert len(list(clone.glob(".git/objects/pack/*.pack"))) == packs + 1
    assert sorted(checkout.changed) == sorted(names[:20])
    assert (checkout.root / "used/3.py").read_text() == "old used/3.py"
    assert not (checkout.root / "other").exists()
    assert git(clone, "rev-list", "--objects", "--missing=print", "HEAD").count("?") == 40


def pointer(content):
    name = hashlib.sha256(content.encode()).hexdigest()
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize {len(content)}\n"


def test_large_files_are_as_in_the_working_tree_and_lfs_never_runs(tmp_path):
    files = {f"{name}.bin": pointer(name) for name in ("unfetched", "same", "stored", "missing")}
    tree = commit(tmp_path / "repo", {**files, ".gitattributes": "*.bin filter=lfs"})
    for key in ("clean", "smudge", "process"):
        git(tree, "config", f"filter.lfs.{key}", f"{sys.executable} -c 'exit(1)'")
    git(tree, "config", "filter.lfs.required", "true")
    name = hashlib.sha256(b"stored").hexdigest()
    write(tree, {f".git/lfs/objects/{name[:2]}/{name[2:4]}/{name}": "stored"})
    write(tree, {"same.bin": "same", "stored.bin": "edited", "missing.bin": "edited"})
    before = contents(tree)
    checkout = check_out(resolve(tree, "HEAD"), tmp_path)
    assert contents(tree) == before
    found = {name: (checkout.root / name).read_text() for name in files}
    assert found == {**files, "same.bin": "same", "stored.bin": "stored"}
    assert (checkout.changed, checkout.pointers) == (["missing.bin", "stored.bin"], ["missing.bin"])


@pytest.mark.parametrize("name", ["origin/stable", "stable", "HEAD~1", "a hash"])
def test_a_shallow_clone_is_given_a_fetch_command_that_works(tmp_path, name):
    origin = commit(tmp_path / "origin", {"a.py": "1"})
    wanted = git(origin, "rev-parse", "HEAD")
    name = wanted if name == "a hash" else name
    git(origin, "branch", "stable")
    commit(origin, {"a.py": "2"})
    git(tmp_path, "clone", "-q", "--depth=1", origin.as_uri(), "clone")
    with pytest.raises(GitError, match="shallow clone") as refusal:
        resolve(tmp_path / "clone", name)
    git(tmp_path / "clone", *re.search("git (fetch .*)", str(refusal.value))[1].split())
    assert resolve(tmp_path / "clone", name).commit == wanted


def test_a_branch_that_only_the_remote_has_is_suggested(tmp_path):
    git(commit(tmp_path / "origin", {"a.py": ""}), "branch", "stable")
    git(tmp_path, "clone", "-q", "origin", "clone")
    with pytest.raises(GitError, match="Did you mean 'origin/stable'"):
        resolve(tmp_path / "clone", "stable")


@pytest.mark.parametrize(
    ("ref", "words"),
    [
        ("mian", "unknown ref 'mian'"),
        ("", "needs a branch"),
        ("--all", "needs a branch"),
        ("^HEAD", "unknown ref"),
        ("no repository", "not in a git repository"),
        ("no git", "git could not be run"),
    ],
)
def test_a_bad_ref_is_refused_before_any_test_runs(pytester, monkeypatch, ref, words):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(pytester.path.parent))
    pytester.makepyfile("def test_it(): open('ran', 'w').close()")
    if ref != "no repository":
        commit(pytester.path, {})
    if ref == "no git":
        monkeypatch.setenv("PATH", "")
    result = pytester.runpytest(f"--torchperf-against={ref}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert words in result.stderr.str()
    assert not (pytester.path / "ran").exists()
