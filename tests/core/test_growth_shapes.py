"""The growth rules, over every shape of passes and readings."""

import math
from itertools import accumulate

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pytest_torchperf._checks.growth.rules import _RULES as RULES
from pytest_torchperf._model.growth import Levels, Series
from pytest_torchperf._model.settings import Limit

MB = 10**6
HOST = ("heap", "resident", "mapped", "objects", "workers")
seeded = settings(derandomize=True, deadline=None, max_examples=150)
#: The lengths of the passes.
lengths = st.lists(st.integers(1, 3) | st.integers(1, 40), max_size=12)
limits = st.none() | st.builds(
    lambda basis: Limit(value=1000, basis=basis, source="a limit"),
    st.sampled_from(["value", "epoch", "total"]),
)


def starts(lengths):
    return tuple(accumulate(lengths, initial=0))[:-1]


def series(steps, level):
    return Series(tuple(steps), tuple(map(level, steps)))


@st.composite
def shapes(draw, level=None):
    """Each series is read at any of the steps, or none. Without `level` it takes any values."""
    passes = draw(lengths)
    steps = range(1, sum(passes) + 1)

    def one():
        read = sorted(draw(st.sets(st.sampled_from(steps)) | st.just(steps))) if steps else ()
        if level:
            return series(read, level)
        noise, slope = draw(st.randoms(use_true_random=True)), draw(st.sampled_from([-MB, 0, MB]))
        spread = draw(st.sampled_from([1, MB, 100 * MB]))
        return series(read, lambda step: 1000 * MB + slope * step + noise.randrange(spread))

    host = {name: one() for name in sorted(draw(st.sets(st.sampled_from(HOST))))}
    calls = draw(st.booleans())
    return Levels(
        steps=len(steps),
        passes=() if calls else starts(passes),
        host=host,
        devices={"cuda:0": one()},
        handles={"threads": one()},
        final={name: each.values[-1] for name, each in host.items() if each.values},
        other_steps=draw(st.integers(0, 100)),
        calls=calls,
    )


@seeded
@given(shapes(), limits)
def test_any_readings_get_a_verdict(levels, limit):
    for rule in RULES.values():
        growth = rule(levels, limit)
        assert (growth.verdict == "inconclusive") == (levels.steps < (5 if limit else 20))
        assert math.isfinite(growth.rate)
        assert min(growth.rate, growth.value) >= 0


@seeded
@given(shapes(lambda _: 100 * MB) | shapes(lambda step: (1000 - step) * MB), limits)
def test_a_level_that_never_rises_never_fails(levels, limit):
    for rule in RULES.values():
        growth = rule(levels, limit)
        assert growth.verdict in ("pass", "inconclusive")
        assert growth.rate == 0


@seeded
@given(lengths.filter(lambda each: sum(each) >= 20), st.integers(1, 4), st.integers(0, 3))
@example([6] * 5, 4, 3)
@example([1, 1, 30], 1, 0)
def test_a_steady_leak_fails_however_it_is_cut_and_read(lengths, gap, offset):
    steps = sum(lengths)
    read = range(1 + offset % gap, steps + 1, gap)
    memory, threads = series(read, lambda step: MB * step), series(read, lambda step: step)
    final = {"heap": MB * steps, "cuda:0": MB * steps}
    levels = Levels(
        steps, starts(lengths), {"heap": memory}, {"cuda:0": memory}, {"threads": threads}, final
    )
    found = {metric: rule(levels, None) for metric, rule in RULES.items()}
    assert {each.verdict for each in found.values()} == {"fail"}
    assert found["ram_growth"].rate == pytest.approx(MB, rel=0.1)
    assert found["handle_growth"].rate == pytest.approx(1, rel=0.1)


def test_a_loss_summed_over_short_epochs_is_named(run):
    done = run("""
        @pytest.mark.torchperf
        def test_short_epochs():
            model, loader, total = net(), data(6), 0
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            for _ in range(5):
                for x, y in loader:
                    total += step(model, optimizer, x, y)
    """)
    assert done.outcome("test_short_epochs") == "failed"
    assert "`total`" in done.message("test_short_epochs", "ram_growth")
