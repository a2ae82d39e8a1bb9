"""Recording, comparing and trimming, as a user meets them."""

import json
import shlex
import shutil

import pytest

UPDATE, STRICT = "--torchperf-update", "--torchperf-strict"
FILE = ".torchperf/test_user.py.json"
HEADER = """
import pytest, torch
pytestmark = pytest.mark.torchperf(tolerance={"saved_time": None})
def work(torchperf, width=8, rows=4):
    torchperf.using(calls=6).forward(torch.nn.Linear(8, width), torch.ones(rows, 8))
"""


def suite(*lines):
    return HEADER + "\n".join(lines)


def one(name, arguments=""):
    return f"def {name}(torchperf): work(torchperf, {arguments})"


def parametrized(values):
    return f"@pytest.mark.parametrize('p', {values})\ndef test_p(torchperf, p): work(torchperf)"


def stored(pytester, file=FILE):
    return json.loads((pytester.path / file).read_bytes())["tests"]


def contents(pytester):
    paths = (pytester.path / ".torchperf").rglob("*")
    return {path: path.read_bytes() for path in paths if path.is_file()}


def test_record_fail_accept(run, pytester):
    first = run(suite(one("test_a")))
    first.result.assert_outcomes(passed=1)
    findings = first.measurement("test_a", "forward")["findings"]
    assert [found["verdict"] for found in findings].count("no_baseline") == 1
    assert not (pytester.path / ".torchperf").exists()

    run(suite(one("test_a")), UPDATE).result.stdout.fnmatch_lines(["*1 added; commit 1 changed*"])
    recorded = contents(pytester)
    assert run(suite(one("test_a")), STRICT).verdicts("test_a", "flops") == {"pass"}
    run("\n\n" + suite(one("test_a")), UPDATE).result.stdout.fnmatch_lines(["*no file changed"])

    wider = suite(one("test_a", "width=16"))
    failed = run(wider)
    failed.result.assert_outcomes(failed=1)
    run(wider, "--torchperf-mode=warn").result.assert_outcomes(passed=1)
    assert contents(pytester) == recorded
    command = failed.message("test_a", "flops").splitlines()[-1].partition(": pytest ")[2]
    run(wider, *shlex.split(command)).result.stdout.fnmatch_lines(["*updated *flops * -> *"])
    run(wider).result.assert_outcomes(passed=1)


def test_strict_fails_what_was_not_compared(run, pytester):
    run(suite(one("test_same"), one("test_shape"), one("test_old")), UPDATE, STRICT)
    document = json.loads((pytester.path / FILE).read_bytes())
    document["tests"]["test_old"]["forward"][0]["environment"]["torch"] = "1.13.0"
    (pytester.path / FILE).write_text(json.dumps(document))
    source = suite(one("test_same"), one("test_shape", "rows=9"), one("test_old"), one("test_new"))
    lenient = run(source)
    lenient.result.assert_outcomes(passed=4)
    assert lenient.verdicts("test_shape", "flops") == {"not_comparable"}
    assert lenient.verdicts("test_old", "ops") == {"not_comparable"}
    run(source, STRICT).result.assert_outcomes(passed=1, failed=3)
    run(source, UPDATE).result.assert_outcomes(passed=4)
    assert len(stored(pytester)["test_old"]["forward"]) == 2


KEPT = ["test_fails", "test_skips", "test_over", "test_if", "test_other", "TestC::test_m"]
CLASS = "class TestC:\n    def test_m(self, torchperf): work(torchperf)"
BEFORE = suite(*map(one, [*KEPT[:-1], "test_gone", "test_a"]), CLASS, parametrized([1, 2]))
AFTER = suite(
    "def test_fails(torchperf): work(torchperf, 99); assert False",
    "def test_skips(torchperf): pytest.skip()",
    "@pytest.mark.torchperf(max_flops=1)\n" + one("test_over", "99"),
    "if False:\n    " + one("test_if"),
    one("test_other", "99"),
    one("test_a"),
    CLASS,
    parametrized([1]),
)


@pytest.mark.parametrize("workers", [[], ["-n", "1"]], ids=["alone", "xdist"])
def test_an_update_trims_what_is_gone_and_keeps_the_rest(run, pytester, workers):
    pytester.makepyfile(**{"old/test_deleted": suite(one("test_d"))})
    run(BEFORE, UPDATE)
    before = stored(pytester)
    assert list(stored(pytester, ".torchperf/old/test_deleted.py.json")) == ["test_d"]
    shutil.rmtree(pytester.path / "old")
    done = run(AFTER, UPDATE, "-k", "not other", "--deselect=test_user.py::TestC", *workers)
    assert stored(pytester) == {test: before[test] for test in [*KEPT, "test_a", "test_p[1]"]}
    assert not (pytester.path / ".torchperf" / "old").exists()
    done.result.stdout.fnmatch_lines(["*3 removed, 2 unchanged, 3 kept*", "*removed *test_gone"])


def test_a_new_test_that_fails_is_not_said_to_be_kept(run):
    done = run(suite("def test_fails(torchperf): work(torchperf); assert False"), UPDATE)
    done.result.stdout.fnmatch_lines(["*: 1 not recorded;*", "*not recorded *test_fails (failed)"])


def test_a_partial_run_trims_nothing(run, pytester):
    second = pytester.makepyfile(test_z=suite(one("test_z")))
    source = suite(one("test_a"), CLASS, parametrized([1, 2]))
    run(source, UPDATE)
    before = contents(pytester)
    run(source, UPDATE, "test_user.py::test_p[1]").result.assert_outcomes(passed=1)
    run("import missing_module", UPDATE, "--continue-on-collection-errors", "test_user.py")
    run("pytest.skip(allow_module_level=True)", UPDATE, "test_user.py")
    run(suite(one("test_a"), CLASS, parametrized([])), UPDATE, "--ignore=test_z.py")
    run("", UPDATE, "--collect-only")
    run("", UPDATE, "--torchperf-mode=off")
    run(suite(one("test_a", "99"), CLASS, parametrized([1, 2])), "-k", "test_a")
    run(source, UPDATE, "--lf").result.assert_outcomes(passed=1)
    second.unlink()
    run(source, UPDATE, "test_user.py")
    assert contents(pytester) == before


def test_removing_the_marker_trims_unless_all_tests_were_recorded(run, pytester):
    body = """():
    model = net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in data(8):
        step(model, optimizer, x, y)
"""
    mark = "@pytest.mark.torchperf\n"
    run(
        f"{mark}def test_a{body}\ndef test_b{body}\n{mark}def test_c{body}",
        UPDATE,
        "--torchperf-all",
    )
    assert set(stored(pytester)) == {"test_a", "test_b", "test_c"}
    run(f"def test_a{body}\ndef test_b{body}\n{mark}def test_c{body}", UPDATE)
    assert set(stored(pytester)) == {"test_b", "test_c"}


def test_odd_ids_round_trip_and_their_command_works(run, pytester):
    ids = ["a/b", "a\\b", 'it\'s "x"', "größe 模型", "x::y", "[z]"]
    run(suite(parametrized(ids)), UPDATE)
    assert len(stored(pytester)) == len(ids)
    before = contents(pytester)
    run(suite(parametrized(ids)), STRICT).result.assert_outcomes(passed=len(ids))
    run(suite(parametrized(ids)), UPDATE)
    assert contents(pytester) == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<<<<<<< HEAD\n{}", "conflict"),
        ('{"format": 1, "te', "cut short"),
        ('{"format": 7}', "newer"),
    ],
)
def test_a_bad_file_fails_its_tests_and_is_left_alone(run, pytester, text, cause):
    (pytester.path / ".torchperf").mkdir()
    (pytester.path / FILE).write_text(text)
    pytester.makepyfile(test_z=suite(one("test_z")))
    for arguments in ([], [UPDATE], [UPDATE, "--torchperf-mode=warn"]):
        result = run(suite(one("test_a")), *arguments).result
        assert result.ret == 1
        result.stdout.fnmatch_lines([f"*{FILE} cannot be read*{cause}*"])
        assert (pytester.path / FILE).read_text() == text
    assert list(stored(pytester, ".torchperf/test_z.py.json")) == ["test_z"]


def test_workers_get_their_baselines_from_the_controller(run, pytester):
    run(suite(one("test_a")), UPDATE)
    pytester.makeconftest("""
        import shutil
        def pytest_configure(config):
            if hasattr(config, "workerinput"):
                shutil.rmtree(config.rootpath / ".torchperf")
    """)
    done = run(suite(one("test_a", "99")), "-n", "1", "--dist=loadgroup")
    assert done.verdicts("test_a", "flops") == {"fail"}


def test_a_much_slower_call_does_not_pass(run, pytester, spend):
    source = "def test_a(torchperf): torchperf.using(calls=12).forward(spend, {})"
    run(source.format(0.002), UPDATE)
    document = json.loads((pytester.path / FILE).read_bytes())
    [saved] = document["tests"]["test_a"]["forward"][0]["times"]
    assert saved["time"] == pytest.approx(0.002)
    assert run(source.format(0.002)).verdicts("test_a", "time") == {"pass"}
    assert run(source.format(0.05)).verdicts("test_a", "time") == {"fail"}
    saved["machine"] = "another"
    (pytester.path / FILE).write_text(json.dumps(document))
    elsewhere = run(source.format(0.05), STRICT)
    assert elsewhere.verdicts("test_a", "time") == {"not_comparable"}
    elsewhere.result.assert_outcomes(passed=1)


@pytest.mark.parametrize("options", [[], ["--rootdir=sub"], ["-c", "sub/ci.ini"]])
def test_the_accepting_command_writes_the_baseline_that_failed(pytester, options):
    file = pytester.mkdir("sub") / "test_user.py"
    file.with_name("ci.ini" if options else "pytest.ini").write_text("[pytest]")
    file.write_text(suite(one("test_a")))
    pytester.runpytest(*options, UPDATE).assert_outcomes(passed=1)
    file.write_text(suite(one("test_a", "width=16")))
    failed = pytester.runpytest(*options)
    failed.assert_outcomes(failed=1)
    command = failed.stdout.str().partition("accept the change: pytest ")[2].splitlines()[0]
    pytester.runpytest(*shlex.split(command)).assert_outcomes(passed=1)
    pytester.runpytest(*options, STRICT).assert_outcomes(passed=1)
    assert len(list(pytester.path.rglob(".torchperf"))) == 1


def test_a_time_over_its_saved_limit_is_measured_again_and_fails(run, spend):
    source = "def test_it(torchperf): torchperf.forward(lambda: spend({}) or torch.ones(2))"
    run(source.format(0.001), UPDATE)
    assert run(source.format(0.003)).verdicts("test_it", "time") == {"fail"}
