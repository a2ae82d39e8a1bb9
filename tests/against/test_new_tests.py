"""Tests that the ref lacks, or has under another file name, are compared too."""

from repos import commit, compared, git, write

LIBRARY = "import torch\ndef {}(x):\n    for _ in range({}):\n        x = x + 1\n"
MOVED = """\
import pytest, torch
import lib

# Enough that stays the same for git to take the file for the one that it was before.

def test_moved(torchperf):
    torchperf.forward(lib.{}, torch.ones(2))
"""
ADOPTED = "import torch, lib\ndef test_adopted({}):\n    {}torch.ones(2))\n"
ADDED = """\
import lib, helper

def test_added(torchperf, x):
    torchperf.forward(lib.work, helper.twice(x))

def test_needs_new_code(torchperf, x):
    import brand_new
    torchperf.forward(lib.work, x)
"""
CONFTEST = "import pytest, torch\n@pytest.fixture\ndef x():\n    return torch.ones(2)\n"


def test_new_renamed_and_newly_measured_tests_meet_the_refs_code(pytester):
    old = {
        "lib.py": LIBRARY.format("work", 2) + LIBRARY.format("old_name", 2),
        "tests/test_before.py": MOVED.format("old_name"),
        "tests/test_adopted.py": ADOPTED.format("", "lib.work("),
        "pytest.ini": "[pytest]\npythonpath = .",
    }
    tree = commit(pytester.path, old)
    (tree / "tests/test_before.py").unlink()
    new = {
        "lib.py": LIBRARY.format("work", 9) + LIBRARY.format("new_name", 9),
        "brand_new.py": "",
        "tests/test_after.py": MOVED.format("new_name"),
        "tests/test_adopted.py": ADOPTED.format("torchperf", "torchperf.forward(lib.work, "),
        "tests/test_added.py": ADDED,
        "tests/conftest.py": CONFTEST,
        "tests/helper.py": "def twice(x): return 2 * x",
        "pytest.ini": old["pytest.ini"] + "\ntorchperf_against_budget = 0s",
    }
    write(tree, new)
    result = pytester.runpytest("--torchperf-against=main", "--torchperf-report")
    result.assert_outcomes(failed=3, passed=1)
    assert result.stdout.str().count("forward: ops") >= 3
    assert "`x = x + 1`: +7 (add)" in result.stdout.str()
    assert "`x = x + 1`: 9 (add)" not in result.stdout.str()
    found = {name: standing for name, (standing, _) in compared(tree).items()}
    assert found["test_moved"] == {
        "ref": "main",
        "commit": git(tree, "rev-parse", "main"),
        "status": "renamed",
        "detail": "tests/test_before.py",
    }
    assert found["test_added"]["status"] == found["test_adopted"]["status"] == "new"
    assert found["test_needs_new_code"]["status"] == "failed_on_ref"
    assert "No module named 'brand_new'" in found["test_needs_new_code"]["detail"]
    result.stdout.fnmatch_lines(["*compared 3 of 4 tests (2 new, 1 renamed) with main*"])


def test_a_side_that_cannot_start_gives_pytests_own_error(pytester):
    files = {
        "conftest.py": "import lib",
        "test_it.py": "def test_it(torchperf): torchperf.construct(list)",
    }
    tree = commit(pytester.path, {**files, "lib.py": "import long_gone"})
    write(tree, {"lib.py": ""})
    result = pytester.runpytest("--torchperf-against=main")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*test_it not compared: main's*No module named 'long_gone'"])
