"""`--torchperf-accept` on failures of default rules."""

import json
import shlex
from dataclasses import replace

import pytest
from baseline_samples import counted, settings
from hypothesis import given
from hypothesis import strategies as st

from pytest_torchperf._checks.judge import judge
from pytest_torchperf._features.baselines.accepted import Known, Waiver
from pytest_torchperf._features.baselines.accepting.known import revised
from pytest_torchperf._features.baselines.accepting.recording import with_accepted
from pytest_torchperf._features.baselines.accepting.reference import Accepting
from pytest_torchperf._features.baselines.entry import blank_entry, entry_of
from pytest_torchperf._features.baselines.format import BaselineError, dump, parse
from pytest_torchperf._features.baselines.verdicts import Baseline
from pytest_torchperf._model.evidence import DenormalCount
from pytest_torchperf._model.results import MeasurementResult, finding

ACCEPT, UPDATE, STRICT = "--torchperf-accept", "--torchperf-update", "--torchperf-strict"
LEAK = """
@pytest.mark.torchperf(tolerance={{"saved_time": None, "python_calls": None}}, {marker})
def test_a(torchperf):
    kept, model = [], net()
    def serve(x):
        kept.append(bytearray({kib} * 1024))
        {more}
        return model(x)
    torchperf.using(calls=30).forward(serve, torch.ones(2, 8))
"""


def leak(kib, marker="", more=""):
    return LEAK.format(kib=kib, marker=marker, more=more)


def stored(pytester):
    return (pytester.path / ".torchperf" / "test_user.py.json").read_text()


def test_a_leak_is_known_until_it_is_worse_or_cured(run, pytester):
    refused = run(leak(256), UPDATE)
    refused.result.assert_outcomes(failed=1)
    command = refused.message("test_a", "ram_growth").rpartition("as known: pytest ")[2]
    accepted = run(leak(256), *shlex.split(command)).result
    accepted.stdout.fnmatch_lines(["*added *test_a (forward: ram_growth known at 25? KiB/step)"])
    recorded = stored(pytester)

    known = run(leak(300), STRICT)
    known.result.assert_outcomes(passed=1)
    known.result.stdout.fnmatch_lines(["1 known finding in 1 test: ram_growth."])
    assert known.verdicts("test_a", "ram_growth") == {"note"}
    assert known.verdicts("test_a", "flops") == {"pass"}
    run(leak(300), UPDATE).result.assert_outcomes(passed=1)
    assert stored(pytester) == recorded

    worse = run(leak(600), UPDATE)
    worse.result.assert_outcomes(failed=1)
    assert "clearly worse than the known 25" in worse.message("test_a", "ram_growth")
    hooked = run(leak(256, more="model.register_forward_hook(lambda *_: None)"))
    assert hooked.verdicts("test_a", "handle_growth") == {"fail"}

    run(leak(0)).result.stdout.fnmatch_lines(["*ram_growth, known at *, is gone)", "*-update"])
    run(leak(0), UPDATE).result.stdout.fnmatch_lines(["*updated * ram_growth is cured*"])
    assert "known" not in stored(pytester)
    run(leak(256)).result.assert_outcomes(failed=1)


def test_a_limit_is_never_accepted_even_where_the_finding_was_known(run, pytester):
    limited = leak(256, 'max_ram_growth="1KiB/step"')
    run(limited, ACCEPT).result.assert_outcomes(failed=1)
    assert not list(pytester.path.glob(".torchperf/*"))
    run(leak(256), ACCEPT).result.assert_outcomes(passed=1)
    run(limited).result.assert_outcomes(failed=1)


def test_a_size_that_fails_is_known_by_name(run):
    sweep = """
    def test_a(torchperf):
        def work(x):
            assert len(x) != {}
            return x + 1
        torchperf.sweep(work, torch.ones, [4, 8, 16])
    """
    run(sweep.format(8), ACCEPT).result.assert_outcomes(passed=1)
    assert run(sweep.format(8)).verdicts("test_a", "failed_sizes") == {"note"}
    other = run(sweep.format(4))
    assert other.verdicts("test_a", "failed_sizes") == {"fail"}
    assert "the baseline does not know of 4" in other.message("test_a", "failed_sizes")


def updated(entries, *seen, accept=False):
    """The verdicts of an update on these observations, and the entries after it."""
    inner = Baseline({}, settings(), "", updating=True)
    reference = Accepting(inner, entries, settings(), None if accept else "accept", True)
    results = [each.result() for each in reference.compare(judge(seen, settings()), strict=False)]
    after, _ = with_accepted(entries, results, {s.name: blank_entry(s, False) for s in seen}, "")
    return {found.verdict for each in results for found in each.findings}, after


def warming(seconds, **environment):
    return counted({"warmup": seconds}, environment)


def sizes(entries):
    return [each.known["warmup"].size for each in entries.get("m", ())]


@pytest.mark.parametrize(
    ("now", "verdict", "left"),
    [(6.1, "fail", [3]), (5.9, "note", [3]), (1.2, "note", [1.2]), (0.9, "pass", [])],
)
def test_an_update_lowers_a_known_size_and_never_raises_it(now, verdict, left):
    _, entries = updated({}, warming(3), accept=True)
    verdicts, after = updated(entries, warming(now))
    assert (verdicts, sizes(after)) == ({verdict}, left)


def test_a_time_that_slips_under_its_limit_is_not_cured():
    _, entries = updated({}, warming(1.2), accept=True)
    assert updated(entries, warming(0.9)) == ({"pass"}, entries)


@pytest.mark.parametrize(("then", "now", "stays"), [(18, 15, True), (18, 1, False), (6, 0, False)])
def test_nor_is_a_leak_that_slips_under_its_limit(then, now, stays):
    findings = [finding("ram_growth", "pass", "")]
    own = MeasurementResult("m", {"ram_growth": now * 1024}, findings)
    assert bool(revised({"ram_growth": Known(then * 1024)}, own, set())) == stays


def test_it_is_known_everywhere_and_cured_only_on_its_own_architecture():
    _, entries = updated({}, warming(3), accept=True)
    assert updated(entries, warming(3, architecture="arm64")) == ({"note"}, entries)
    assert updated(entries, warming(0, architecture="arm64"))[1] == entries
    assert updated(entries, warming(0, torch="2.99.0"))[1] == {}


def denormal(name, **metrics):
    census = DenormalCount("weights", 0.4, (("head", 4, 10),))
    return replace(counted(metrics), name=name, denormals=(census,))


def test_a_fault_that_two_measurements_see_is_known_in_either():
    _, entries = updated({}, denormal("a"), denormal("b"), accept=True)
    assert updated(entries, denormal("b"), denormal("a")) == ({"note"}, entries)


def test_known_denormals_may_cost_more_on_another_processor():
    _, entries = updated({}, denormal("a"), accept=True)
    assert updated(entries, denormal("a", denormal_slowdown=20))[0] == {"note"}


amounts = st.floats(0, 1e15)
waivers = st.builds(Waiver, st.text(), st.text(), amounts, amounts, amounts, amounts)


@given(st.builds(Known, amounts, st.tuples(st.text())), waivers)
def test_what_is_accepted_is_read_back(known, waiver):
    entry = replace(entry_of(counted({"ops": 1})), known={"a": known}, waivers={"b": waiver})
    assert parse(dump({"t": {"m": [entry]}})) == {"t": {"m": [entry]}}


def test_a_size_that_is_no_number_is_refused_by_its_place():
    document = json.loads(dump({"t": {"m": [entry_of(counted({"ops": 1}))]}}))
    document["tests"]["t"]["m"][0]["known"] = {"ram_growth": {"size": "1 MiB"}}
    with pytest.raises(BaselineError, match=r"known\['ram_growth'\].size should be a number"):
        parse(json.dumps(document).encode())
