"""What may excuse a time that is over its limit."""

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from pytest_torchperf._checks.judge import judge
from pytest_torchperf._model.evidence import Disturbance, Environment, Timing
from pytest_torchperf._model.observation import Observation
from pytest_torchperf._model.settings import Settings, read_layer

MACHINE = Environment("2.13.0", "3.11", "Linux", "x86_64", "Zen", 2, ())
SHARED = (Disturbance("cuda:0 is shared", 2, shared=True),)
CAPPED = (Disturbance("cuda:0 is throttled", 1.25),)


def judged(time, *, crowded=False, stalled_s=0.0, **circumstances):
    timing = Timing(50, time, time, 0.0, stalled_s, 0, 1, **circumstances)
    settings = Settings((read_layer({"max_time": "1ms"}, "on the test", own=True),))
    seen = Observation({"time": time}, None, timing, name="m", kind="forward", environment=MACHINE)
    [found] = judge([seen], settings, crowded=crowded)[0].findings
    return found


@pytest.mark.parametrize(
    ("time", "circumstances", "excuse"),
    [
        (0.0012, {"disturbances": CAPPED}, "throttled (up to 1.25x)"),
        (0.0013, {"disturbances": CAPPED}, None),
        (0.0024, {"disturbances": SHARED + CAPPED}, "shared (up to 2.00x) and cuda:0 is"),
        (0.02, {"disturbances": SHARED + CAPPED}, None),
        (0.004, {"tracer": "coverage", "tracer_s": 0.0032}, "without coverage"),
        (0.02, {"tracer": "coverage", "tracer_s": 0.016}, None),
        (0.003, {"inspected": True, "inspection_s": 0.0015}, None),
        (0.003, {"inspected": True, "inspection_s": 0.0015, "disturbances": SHARED}, "inspected"),
        (0.003, {"crowded": True, "stalled_s": 0.0025}, "Other workers kept it off"),
        (0.003, {"crowded": True, "stalled_s": 0.0015}, None),
        (0.003, {"crowded": True, "stalled_s": 0.0015, "disturbances": SHARED}, "Other workers"),
    ],
)
def test_a_doubt_excuses_only_what_it_could_explain(time, circumstances, excuse):
    found = judged(time, **circumstances)
    assert found.verdict == ("inconclusive" if excuse else "fail")
    assert (excuse or "is over 1 ms") in found.message


@seed(0)
@given(st.floats(1e-5, 1), st.floats(1, 8), st.floats(0, 0.01))
def test_a_longer_time_never_gets_a_milder_verdict(time, slowdown, inspection_s):
    doubts = {"disturbances": (Disturbance("hot", slowdown),), "inspection_s": inspection_s}
    order = ["pass", "inconclusive", "fail"]
    ranks = [order.index(judged(time * by, **doubts).verdict) for by in (1, 2, 20, 10**4)]
    assert ranks == sorted(ranks)
    assert ranks[-1] == 2


def test_a_stall_late_in_the_warmup_excuses_it_too(run, spend):
    done = run("""
        @pytest.mark.parametrize("stalled", [True, False])
        def test_it(torchperf, stalled):
            calls = []

            def call():
                calls.append(None)
                spend(0.01)
                spend(0.5 if 7 < len(calls) <= 10 else 0, stalled=stalled)

            torchperf.forward(call)
    """)
    assert done.metrics("test_it[True]", "forward")["warmup"] == pytest.approx(1.5)
    assert done.verdicts("test_it[True]", "warmup") == {"inconclusive"}
    assert done.verdicts("test_it[False]", "warmup") == {"fail"}
