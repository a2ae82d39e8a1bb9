"""A count's failure names the line whose work is new or has grown."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_torchperf._model.source import code_of
from pytest_torchperf._model.units import show

MODEL = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(8, 8))
{above}
        def forward(self, x):
            {name} = x.repeat(4, 1) @ self.weight{comment}
            narrow = x.repeat(ROWS, 1) @ self.weight
            {more}
            total = {name}.sum() + narrow.sum()
            total.item(){comment}
            return total

    ROWS = {rows}

    def test_it(torchperf):
        model = Net()
        torchperf.using(calls=2).forward(lambda x: model(x).backward(), torch.ones(4, 8))
"""


def model(above="", name="wide", comment="  # as it was", more="pass", rows=1):
    return MODEL.format(above=above, name=name, comment=comment, more=more, rows=rows)


def blamed(done, pytester, metric):
    """The text of the line that comes first among the failure's places."""
    [found] = [each for each in done.findings("test_it", metric) if each["verdict"] == "fail"]
    file, _, number = found["places"][0].partition(":")
    text = code_of((pytester.path / file).read_text().splitlines()[int(number) - 1])
    assert f"{file}:{number} `{text}`" in found["message"]
    return text


@pytest.mark.parametrize("rewording", [{}, {"name": "renamed", "above": "\n\n"}])
def test_a_line_that_grew_is_named_and_not_a_heavier_one(run, pytester, rewording):
    run(model(), "--torchperf-update")
    done = run(model(rows=2, **rewording))
    assert blamed(done, pytester, "flops") == "narrow = x.repeat(ROWS, 1) @ self.weight"
    # Its forward, and the gradient of the weight.
    assert f"+{show('flops', 2 * 2 * 4 * 64)} (mm)" in done.message("test_it", "flops")
    assert "x.repeat(4, 1)" not in done.message("test_it", "flops")


def test_a_new_line_is_named_also_against_a_baseline_without_marks(run, pytester):
    run(model(), "--torchperf-update")
    changed = model(more="narrow = narrow[narrow > 0]")
    assert blamed(run(changed), pytester, "hidden_syncs") == "narrow = narrow[narrow > 0]"
    [file] = (pytester.path / ".torchperf").glob("*.json")
    stored = json.loads(file.read_text())
    del stored["tests"]["test_it"]["forward"][0]["work"]["marks"]
    file.write_text(json.dumps(stored))
    assert blamed(run(changed), pytester, "ops") == "narrow = narrow[narrow > 0]"


def test_edits_that_change_no_work_change_no_baseline(run, pytester):
    run(model(), "--torchperf-update")
    [file] = (pytester.path / ".torchperf").glob("*.json")
    before, edited = file.read_text(), model(above="\n\n", name="other", comment="  # it's new")
    assert run(edited, "--torchperf-strict").outcome("test_it") == "passed"
    run(edited, "--torchperf-update")
    assert file.read_text() == before


def test_the_line_is_the_users_with_the_librarys_under_it(run, pytester):
    library = pytester.mkdir("site-packages")
    (library / "vendor.py").write_text("def double(x):\n    return x.repeat(2)\n")
    pytester.syspathinsert(library)
    done = run("""
        import vendor

        @pytest.mark.torchperf(max_allocated=1)
        def test_it(torchperf):
            def call(x):
                return vendor.double(x)
            torchperf.using(calls=2).forward(call, torch.ones(4))
    """)
    assert blamed(done, pytester, "allocated") == "return vendor.double(x)"
    assert "in vendor.py:2 `return x.repeat(2)`" in done.message("test_it", "allocated")


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.text("a#'\"\\ ", max_size=8), st.text("a#'\"\\ ", max_size=8))
def test_a_comment_goes_and_a_string_stays(string, comment):
    assert (
        code_of(f"  x = {string!r}  # {comment}") == code_of(f"x = {string!r}") == f"x = {string!r}"
    )
