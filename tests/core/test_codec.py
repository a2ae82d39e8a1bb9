"""The quick way to JSON gives what the plain one does."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_torchperf._model.codec import encode, to_text
from pytest_torchperf._model.observation import Evidence
from pytest_torchperf._model.results import finding


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.dictionaries(st.text(), st.floats()), st.floats(), st.text())
def test_both_ways_agree(metrics, number, text):
    value = [Evidence(metrics, samples=(number,)), finding("time", "note", text, value=number)]
    assert json.loads(to_text(value)) == encode(value)
