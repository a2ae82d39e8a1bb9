"""The search for sizes that work, and the fit of exponents, on made-up rules."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from pytest_torchperf._checks.sizes import disagreement, exponent
from pytest_torchperf._measure.sweep.faults import classify
from pytest_torchperf._measure.sweep.nearest import Neighbours, approach, neighbours


@given(st.integers(2, 64), st.integers(1, 5000), st.lists(st.integers(1, 40), min_size=1))
def test_a_multiple(period, bad, factors):
    assume(bad % period)
    below = bad // period * period
    found = neighbours(bad, [period * n for n in factors], lambda n: n % period == 0)
    assert found == Neighbours(below or None, below + period, f"a multiple of {period}")


@given(st.integers(4, 5000), st.integers(1, 10**5))
def test_a_maximum(most, beyond):
    found = neighbours(most + beyond, [2, 4], lambda n: n <= most)
    assert found == Neighbours(most, None, f"at most {most}")


@given(st.integers(2, 512), st.integers(1, 511))
def test_a_minimum(least, bad):
    assume(bad < least)
    found = neighbours(bad, [512, 1024], lambda n: n >= least)
    assert found == Neighbours(None, least, f"at least {least}")


@pytest.mark.parametrize(
    ("works", "bad", "good", "expected"),
    [
        (
            lambda n: n % 16 == 0 and n <= 520,
            4096,
            [64],
            (512, None, "at most 512, and a multiple of 16"),
        ),
        (lambda n: n % 8 == 1, 64, [17, 33], (57, 65, "a multiple of 8 plus 1")),
        (lambda n: n % 256 == 0, 1400, [512, 1024], (1280, 1536, "a multiple of 256")),
        (lambda n: n == 224, 256, [224], (224, None, "exactly 224")),
        (lambda n: n % 16 == 0, 72, [], (64, 80, "a multiple of 16")),
        (lambda n: n != 71, 71, [32, 64], (70, 72, "")),
        (lambda n: n & (n - 1) == 0, 48, [32, 64], (32, 64, "")),
        (lambda n: False, 48, [], (None, None, "")),
    ],
)
def test_a_rule_is_stated_only_where_probes_bear_it_out(works, bad, good, expected):
    assert neighbours(bad, good, works) == Neighbours(*expected)


@given(st.sets(st.integers(1, 200), min_size=1), st.integers(1, 200))
def test_whatever_is_suggested_works(working, bad):
    assume(bad not in working)
    found = neighbours(bad, sorted(working)[:2], working.__contains__)
    assert {found.below, found.above} - {None} <= working


@given(st.integers(64, 10**6))
def test_the_largest_that_fits_takes_few_probes(most):
    asked = set()

    def holds(n):
        asked.add(n)
        return n % 16 == 0 and n <= most

    assert approach(64, 10**6 + 16, [32, 64], holds) == most // 16 * 16
    assert len(asked) < 80


@given(st.floats(0, 4), st.sets(st.integers(1, 10**4), min_size=3, max_size=8))
def test_exponent_of_a_power_law(power, sizes):
    assert exponent([(n, 7 * n**power) for n in sizes]) == pytest.approx(power, abs=1e-3)


def test_exponent_needs_three_distinct_sizes_that_cost_something():
    assert exponent([(1, 1), (2, 4)]) is None
    assert exponent([(1, 1), (2, 4), (2, 5)]) is None
    assert exponent([(1, 0), (2, 0), (4, 0)]) is None


def test_fixed_costs_at_small_sizes_do_not_hide_a_square():
    assert exponent([(2**k, 1000 + 4**k) for k in range(1, 11)]) == pytest.approx(2, abs=0.02)


def test_disagreement_covers_each_device():
    ran = {"peak_memory": 9000, "peak_memory[cuda:1]": 4000, "ops": 5}
    assert disagreement(ran, {**ran, "ops": 6, "peak_memory": 9400}, ops=False) is None
    assert "ops was 5" in disagreement(ran, {**ran, "ops": 6}, ops=True)
    assert "cuda:1" in disagreement(ran, {"peak_memory": 9000}, ops=False)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (RuntimeError("DefaultCPUAllocator: can't allocate memory: 4 bytes"), "out of memory"),
        (RuntimeError("DefaultCPUAllocator: not enough memory"), "out of memory"),
        (RuntimeError("MPS backend out of memory. Max size 3"), "out of memory"),
        (MemoryError(), "out of memory"),
        (RuntimeError("mat1 and mat2 shapes cannot be multiplied"), "shape error"),
        (IndexError("index out of range in self"), "shape error"),
        (IndexError("list index out of range"), "error"),
        (KeyError("size"), "error"),
        (RuntimeError("the disk is full"), "error"),
    ],
)
def test_kinds_of_error(error, kind):
    assert classify(error) == kind
