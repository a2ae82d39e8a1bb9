"""A metric's row is all that limits, the judge and the reports need to know of it."""

import pytest

from pytest_torchperf._checks.judge import judge
from pytest_torchperf._model.evidence import Environment, architecture
from pytest_torchperf._model.metrics import METRICS, Metric
from pytest_torchperf._model.observation import Observation, plotted
from pytest_torchperf._model.settings import Layer, Limit, Settings
from pytest_torchperf._model.units import QuantityError, parse_limit

MACHINE = Environment("2.13.0", "3.11.9", "Linux", "x86_64", "Some CPU", 4, ())


def test_a_new_row_is_limited_per_step_and_judged(monkeypatch):
    monkeypatch.setitem(METRICS, "pauses", Metric("pauses", "count", "pauses", per_step=True))
    limit = Limit(*parse_limit("pauses", "2/step"), "given")
    seen = Observation(name="forward", kind="forward", environment=MACHINE, metrics={"pauses": 3})
    (judged,) = judge([seen], Settings((Layer({("pauses", None): limit}),)))
    assert [(found.verdict, found.headline) for found in judged.findings] == [
        ("fail", "pauses 3 is over 2 (given)")
    ]


def test_a_row_that_is_not_per_step_refuses_such_a_limit():
    with pytest.raises(QuantityError, match="cannot be given per step"):
        parse_limit("graph_breaks", "2/step")


@pytest.mark.parametrize(
    ("given", "in_results", "in_baseline"),
    [
        ("AMD64", "x86_64", "x86_64"),
        ("arm64", "aarch64", "arm64"),
        ("aarch64", "aarch64", "arm64"),
        ("ppc64le", "ppc64le", "ppc64le"),
    ],
)
def test_architectures_keep_their_stored_spellings(given, in_results, in_baseline):
    assert architecture(given) == in_results
    assert architecture(given, in_baseline=True) == in_baseline


@pytest.mark.parametrize(("length", "kept"), [(0, []), (3, [0, 1, 2]), (7, [0, 3, 6])])
def test_a_series_is_thinned_evenly(length, kept):
    assert plotted(range(length), range(length), 3) == [(each, each) for each in kept]
