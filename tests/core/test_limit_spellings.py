"""Further ways in which people write a limit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_torchperf._model.metrics import Tolerance
from pytest_torchperf._model.units import QuantityError, parse_limit, parse_tolerance


@pytest.mark.parametrize(
    ("metric", "written", "value"),
    [
        ("time", "2 sec", 2),
        ("startup", "1.5 Minutes", 90),
        ("time", "20ms/step", 0.02),
        ("time", "20\N{NO-BREAK SPACE}ms per batch", 0.02),
        ("peak_ram", "512Mi", 2**29),
        ("flops", "1.5 GFLOPs", 1.5e9),
        ("flops", "2 T FLOP / call", 2e12),
        ("flops", "300 flops", 300),
        ("ram_growth", "1MB/batch", 1e6),
        ("allocated", "1MB/batch", 1e6),
        ("syncs", "2 per step", 2),
        ("time", np.float32(0.02), 0.02),
        ("time", np.float64(0.5), 0.5),
        ("ops", np.int64(7), 7),
    ],
)
def test_accepted(metric, written, value):
    assert parse_limit(metric, written) == (value, "value")


@pytest.mark.parametrize(
    ("metric", "written", "cause"),
    [
        ("peak_ram", "512M", "not a unit"),
        ("ops", "1 GFLOPs", "not a unit"),
        ("flops", "1 GFLOP/s", "cannot be given per s"),
        ("time", "2s/epoch", "cannot be given per epoch"),
        ("startup", "2s/step", "cannot be given per step"),
        ("time", np.float32("nan"), "not a finite number"),
        ("ops", np.True_, "not a quantity"),
    ],
)
def test_refused(metric, written, cause):
    with pytest.raises(QuantityError, match=cause):
        parse_limit(metric, written)


def test_tolerances_take_the_same_spellings():
    assert parse_tolerance("allocated", "1Ki/step") == Tolerance(absolute=1024)
    assert parse_tolerance("syncs", np.int32(2)) == Tolerance(absolute=2)


@given(
    st.integers(0, 10**6),
    st.sampled_from([("Ki", 2**10), ("kB", 1000), ("GiB", 2**30), ("bytes", 1)]),
    st.sampled_from(["", " ", "  \t"]),
    st.sampled_from(["/step", " / batch", " per call", "/it"]),
)
@settings(derandomize=True)
def test_growth_is_the_same_however_it_is_spaced(number, unit, gap, per):
    assert parse_limit("ram_growth", f"{number}{gap}{unit[0]}{per}") == (number * unit[1], "value")
