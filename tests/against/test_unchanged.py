"""A test that reaches no changed file is not timed, and one that may reach one is."""

import subprocess
import sys

import pytest
from repos import commit, compared, write

LINUX = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of native reads")
SAME = {"pkg/__init__.py": "", "pkg/same.py": "", "same.json": "1"}
OLD = {
    "pkg/edited.py": "",
    "README.md": "",
    "data.json": "1",
    "pkg/gone.py": "",
    "ns/__init__.py": "",
}
NEW = {
    "pkg/edited.py": "#",
    "README.md": "#",
    "data.json": "2",
    "configs/new.md": "",
    "ns/a.md": "",
}
SCRIPT = """\
import contextlib, ctypes, glob, importlib, importlib.metadata, os, pathlib, subprocess, sys
from pytest_torchperf._features.against.unchanged.reads import Reads
reads = Reads(os.getcwd(), sys.argv[1], sys.argv[2:])
reads.install()
with contextlib.suppress(ImportError):
    {}
print(reads.found())
"""
SPAWN = (
    "import multiprocessing as m; "
    "__name__ == '__main__' and m.get_context('spawn').Process(target=int).start()"
)


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        pytest.param("import pkg.same, json; open('same.json').close()", "None", marks=LINUX),
        pytest.param("list(importlib.metadata.distributions())", "None", marks=LINUX),
        ("import pkg.edited", "pkg/edited.py"),
        ("importlib.import_module('pkg.gone')", "looks for pkg/gone.py"),
        ("import ns", "looks for ns/__init__.py"),
        ("pathlib.Path('README.md').read_text()", "README.md"),
        ("pathlib.Path('configs/new.md').exists()", "looks for configs/new.md"),
        ("glob.glob('configs/*')", "lists the folder of configs/new.md"),
        ("subprocess.run([sys.executable, '-S', '-c', ''])", "starts a process"),
        (SPAWN, "starts a process"),
        pytest.param("ctypes.CDLL(None).open(b'data.json', 0)", "reads data.json", marks=LINUX),
    ],
)
def test_each_way_to_a_changed_file_is_seen(tmp_path, action, expected):
    tree, root = tmp_path.resolve() / "tree", tmp_path.resolve() / "ref"
    write(root, SAME | OLD)
    write(tree, SAME | NEW | {"script.py": SCRIPT.format(action)})
    changed = [path for path in OLD | NEW if sys.platform == "linux" or path != "data.json"]
    command = [sys.executable, tree / "script.py", root, *changed]
    assert expected in subprocess.check_output(command, cwd=tree, text=True)


def test_a_module_that_was_imported_at_start_up_is_seen(tmp_path):
    script = "import early\n" + SCRIPT.format("pass")
    write(tmp_path, {"ref/early.py": "", "tree/early.py": "#", "tree/script.py": script})
    command = [sys.executable, "script.py", tmp_path / "ref", "early.py"]
    found = subprocess.check_output(command, cwd=tmp_path / "tree", text=True)
    assert "early.py" in found


def test_a_data_file_that_has_gone_may_matter_to_any_test(tmp_path):
    write(tmp_path, {"ref/table.bin": "", "tree/script.py": SCRIPT.format("pass")})
    command = [sys.executable, "script.py", tmp_path / "ref", "table.bin"]
    found = subprocess.check_output(command, cwd=tmp_path / "tree", text=True)
    assert found.strip() == "native code may read table.bin"


TEST = """
def test_{}(torchperf):
    {}
    with torchperf.phase("work"):
        pass
"""
CACHED = """\
import functools, pathlib

@functools.cache
def notes():
    return pathlib.Path(__file__).with_name("README.md").read_text()
"""


def test_only_the_tests_that_reach_a_change_are_timed(pytester):
    bodies = {"clean": "pass", "reads": "notes()", "cached": "notes()", "after": "pass"}
    files = {
        "test_a.py": CACHED + "".join(TEST.format(*each) for each in bodies.items()),
        "test_b.py": "from lib import SIZE" + TEST.format("constant", "pass"),
        "test_c.py": "import lib" + TEST.format("module", "pass"),
        "pytest.ini": "[pytest]\ntorchperf_against_budget = 0s",
    }
    tree = commit(pytester.path, {**files, "lib.py": "SIZE = 1", "README.md": ""})
    write(tree, {"lib.py": "SIZE = 22", "README.md": "News"})
    result = pytester.runpytest("--torchperf-against=main", "--torchperf-report")
    result.assert_outcomes(passed=6)
    assert {name: standing["status"] for name, (standing, _) in compared(tree).items()} == {
        **dict.fromkeys(("test_clean", "test_after"), "unchanged"),
        **dict.fromkeys(("test_reads", "test_cached", "test_constant", "test_module"), "compared"),
    }
    assert compared(tree)["test_clean"][1] == ["pass"]
    result.stdout.fnmatch_lines(["*compared 4 of 6 tests*", "*2 tests unchanged since main*"])
    assert "\n\n" not in result.stderr.str()


def test_a_changed_baseline_is_no_reason_to_time_a_test(pytester):
    tree = commit(pytester.path, {"test_a.py": TEST.format("it", "pass")})
    write(tree, {".torchperf/test_a.py.json": '{"format": 1, "tests": {}}'})
    result = pytester.runpytest("--torchperf-against=main")
    result.stdout.fnmatch_lines(["*1 test unchanged since main*"])


def test_one_that_could_not_be_known_for_measured_is_said_not_to_be_compared(pytester):
    test = "def test_it(request): request.getfixturevalue('torchperf').construct(list)"
    commit(pytester.path, {"test_a.py": test})
    result = pytester.runpytest("--torchperf-against=main", "--torchperf-strict")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*time not compared: *@pytest.mark.torchperf*"])


def test_where_nothing_differs_a_strict_run_passes_untimed(pytester):
    tree = commit(pytester.path, {"test_a.py": TEST.format("it", "pass")})
    write(tree, {"__pycache__/stale.pyc": ""})
    result = pytester.runpytest("--torchperf-against=main", "--torchperf-strict")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*1 test unchanged since main*"])


def test_a_budget_that_is_no_time_is_refused(pytester):
    commit(pytester.path, {"pytest.ini": "[pytest]\ntorchperf_against_budget = 5MB"})
    result = pytester.runpytest("--torchperf-against=main")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "torchperf_against_budget is refused" in result.stderr.str()
