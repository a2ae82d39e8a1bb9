"""A time failure names the user's function and line, and the library's call under it."""

import gc
import json
import sys
import time
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_torchperf._checks.profiles import compare_profiles, where_it_went
from pytest_torchperf._measure.caller import Caller
from pytest_torchperf._measure.experiments import sampled_closely
from pytest_torchperf._model.evidence import Hotspot
from pytest_torchperf._model.settings import Settings
from pytest_torchperf._probes.instruments import Instruments
from pytest_torchperf._probes.timing.frames import TORCH
from pytest_torchperf._probes.timing.hotspots import hotspots
from pytest_torchperf._probes.timing.stacks import Profile, Sampler

LOOP = """
    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 24
        def __getitem__(self, index):
            spend({fetch})
            return torch.ones(8), torch.ones(1)

    def tidy_up():
        [spend({tidy}) for _ in "x"]

    @pytest.mark.torchperf({limit})
    def test_it():
        model = net()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for x, y in DataLoader(Rows()):
            step(model, optimizer, x, y)
            spend(0.02)
            tidy_up()
"""


def test_a_saved_time_names_the_line(run, spend):
    run(LOOP.format(fetch=0, tidy=0, limit=""), "--torchperf-update")
    ran = run(LOOP.format(fetch=0, tidy=0.1, limit=""))
    line = 'About 100 ms in `tidy_up` (test_user.py:30: [spend(0.1) for _ in "x"]), from `test_it`'
    assert line in ran.message("test_it", "time")
    assert line in ran.result.stdout.str()


def test_the_wait_for_a_batch_is_among_the_causes_of_a_step(run, spend):
    ran = run(LOOP.format(fetch=0.1, tidy=0, limit='max_time={"train": "50ms"}'))
    [first] = ran.findings("test_it", "time")[0]["message"].split("\n")[1:2]
    assert first.startswith("About 100 ms in `")
    assert "__getitem__` (test_user.py:26: spend(0.1))" in first


def test_what_few_steps_do_is_no_cause_of_the_median(run, spend):
    source = LOOP.format(fetch=0, tidy="next(SAVES)", limit='max_time={"train": "10ms"}')
    ran = run(f"{source}\n    SAVES = iter([0, 0, 0, 0, 0, 0, 0, 0.3] * 3)\n")
    message = ran.message("test_it", "time")
    assert "About 20 ms in `test_it` (test_user.py:38: spend(0.02))" in message
    assert "tidy_up" not in message


def test_a_long_line_is_cut_with_a_mark(tmp_path):
    (tmp_path / "long.py").write_text(f"x = {'1 + ' * 30}1\n")
    [spot] = hotspots({(frame(str(tmp_path / "long.py"), "f"),): 1.0}, 1.0)
    assert spot.source == f"x = {'1 + ' * 18}1..."


def test_a_forward_with_few_calls_names_the_line(run, spend):
    ran = run("""
        def slow():
            spend(0.004)

        @pytest.mark.torchperf(max_time="1ms")
        def test_it(torchperf):
            torchperf.using(calls=14).forward(slow)
    """)
    assert "in `slow` (test_user.py:23: spend(0.004))" in ran.message("test_it", "time")


def frame(path, name, line=1):
    code = compile("None", path, "eval").replace(co_name=name)
    return (code.replace(co_qualname=name) if sys.version_info >= (3, 11) else code), line


MINE = frame("/project/net.py", "mine", 7)
CALL = [
    frame(TORCH + "nn/modules/module.py", name) for name in ("_call_impl", "_wrapped_call_impl")
]
LINEAR = frame(TORCH + "nn/modules/linear.py", "forward", 3)
THEIRS = frame("/env/site-packages/lib/layers.py", "attend", 5)


@pytest.mark.parametrize(
    ("under", "named"),
    [
        ([frame(TORCH + "_ops.py", "__call__"), LINEAR, *CALL], "`forward` (linear.py:3)"),
        ([LINEAR, *CALL, THEIRS, *CALL], "`attend` (layers.py:5)"),
        ([frame(json.__file__, "_part"), frame(json.__file__, "dumps")], "`dumps` (__init__.py:1)"),
        (CALL, ""),
    ],
)
def test_the_users_frame_leads_and_dispatch_is_never_named(under, named):
    [line] = where_it_went(hotspots({(*under, MINE): 1.0}, 0.5)).causes
    assert line == "About 500 ms in `mine` (net.py:7)" + f", 100% in {named}" * bool(named)


def spot(function, source, samples, line=1):
    return Hotspot(0, ((function, f"net.py:{line}"),), source, None, samples)


def test_against_a_ref_the_line_that_gained_is_named_and_not_the_largest():
    before = [spot("attend", "q @ k", 900, 4), spot("forward", "norm(x)", 100, 9)]
    after = [spot("attend", "q @ key", 900, 6), spot("forward", "norm(x)", 100, 11)]
    after.append(spot("forward", "check(x)", 200, 12))
    why, rows = compare_profiles([(before, after)], 0.010, 0.012)
    assert why.causes == ["About 2 ms more in `forward` (net.py:12: check(x))"]
    assert why.places == ["net.py:12"]
    by_source = {row.source: (row.before, row.after) for row in rows}
    assert by_source["norm(x)"] == pytest.approx((0.001, 0.001))
    assert by_source["check(x)"] == pytest.approx((0, 0.002))


def test_a_difference_of_a_few_samples_is_not_blamed():
    before = [spot("attend", "q @ k", 10), spot("mix", "mlp(x)", 10)]
    after = [spot("attend", "q @ k", 12), spot("mix", "mlp(x)", 9)]
    why, _ = compare_profiles([(before, after)], 0.010, 0.0105)
    assert why.causes[0].startswith("No line stands out as slower.")
    assert not why.places


SPOTS = st.lists(st.builds(spot, st.sampled_from("fg"), st.sampled_from("ab"), st.integers(1, 999)))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(SPOTS.filter(bool), SPOTS.filter(bool))
def test_both_profiles_add_up_to_their_times(before, after):
    _, rows = compare_profiles([(before, after)], 1.0, 1.5)
    assert sum(row.before for row in rows) == pytest.approx(1.0)
    assert sum(row.after for row in rows) == pytest.approx(1.5)


def test_a_close_look_sees_short_python_and_leaves_the_switch_interval_as_it_was():
    sampler, profile = Instruments(Settings()).sampler, Profile("test")
    usual_s, x = sys.getswitchinterval(), torch.ones(1)

    def prepare():
        until = time.thread_time() + 0.002
        while time.thread_time() < until:
            pass

    def found():
        seen = list(profile.seconds.get("all", ()))
        return any(stack and stack[0][0] is prepare.__code__ for stack in seen)

    sampler.open(profile, quiet=True)
    sampler.look_closely(60)
    gc.disable()
    try:
        for _ in range(2000):
            prepare()
            x.add(1)
            if found() and sys.getswitchinterval() < usual_s:
                break
        else:
            pytest.fail("no sample fell on the Python code")
    finally:
        gc.enable()
        sampler.stop()
    assert sys.getswitchinterval() == usual_s


@pytest.mark.parametrize(("waited_s", "undisturbed"), [(0, 2), (9, 6)])
def test_a_busy_machine_gets_more_steps_to_show_a_quick_one(
    run, spend, monkeypatch, waited_s, undisturbed
):
    looks = []
    monkeypatch.setattr(Sampler, "look_closely", lambda _, seconds: looks.append(seconds))
    done = run(f"""
        @pytest.mark.torchperf(max_time="1ms")
        def test_a(torchperf):
            spend({waited_s}, stalled=True)
            for _ in torchperf.batches(range(20)):
                spend(0.01)
    """)
    steady = len(done.tests["test_a"]["measurements"][0]["details"]["calls"]) - 1
    assert sum(map(bool, looks)) == steady - undisturbed + 1


@pytest.mark.parametrize(
    ("steps", "step_s", "own", "fails"),
    [
        (12, 0.003, "", False),
        (200, 0.003, "", True),
        (12, 0.018, "", True),
        (12, 0.003, "50%", True),
    ],
)
def test_a_saved_time_is_looked_into_only_where_it_can_fail(
    run, spend, monkeypatch, steps, step_s, own, fails
):
    looks = []
    monkeypatch.setattr(Sampler, "look_closely", lambda _, seconds: looks.append(seconds))
    source = f"""
        @pytest.mark.torchperf(tolerance={ {"saved_time": own} if own else {} })
        def test_a(torchperf):
            for _ in torchperf.batches(range({steps})):
                spend(STEP)
    """
    run(source.replace("STEP", "0.001"), "--torchperf-update")
    done = run(source.replace("STEP", str(step_s)))
    assert done.verdicts("test_a", "time") == {"fail" if fails else "inconclusive"}
    assert any(looks) == fails


def test_late_samples_are_worth_fewer_even_ones():
    even, late = [0.001] * 100, [0.001] * 10 + [0.09]
    worth = [Profile("", weights=(sum(s), sum(w * w for w in s))).worth for s in (even, late, [])]
    assert worth == pytest.approx([100, 1.23, 0], abs=0.01)


def test_close_samples_are_kept_only_from_inside_the_call():
    tools, profile, parts = Instruments(Settings()), Profile("forward"), []
    caller = Caller(tools, lambda: parts.append(profile.part), (), {})
    recorder = SimpleNamespace(scope=SimpleNamespace(profile=profile, tools=tools))
    calls = sampled_closely(recorder, caller)
    next(calls)()
    parts.append(profile.part)
    calls.close()
    caller.call()
    assert parts == ["steady", None, None]
