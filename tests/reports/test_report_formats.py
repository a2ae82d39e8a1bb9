import dataclasses
import re
from dataclasses import replace
from html.parser import HTMLParser

import made_up
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pytest_torchperf._model.details import Details
from pytest_torchperf._model.metrics import METRICS
from pytest_torchperf._model.results import finding
from pytest_torchperf._reports import figures, github, svg, terminal, text
from pytest_torchperf._reports.document import Report
from pytest_torchperf._reports.markdown import to_markdown
from pytest_torchperf._reports.page import to_html

PIECES = [*"|`*_~$\\[]()<>&\"'#:%,\n\r\x1b\x00\u202e a", "</pre>", "<!--plots-->", "::", "##["]
WORDS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join)


class Parsed(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.shape, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.shape.append((tag, [name for name, _ in attrs]))

    def handle_data(self, data):
        self.text += data


def rendered(report):
    return Parsed(MarkdownIt().enable(["table", "strikethrough"]).render(to_markdown(report)))


def table(report, width=80):
    return [line.text for line in terminal.full(report, width, causes=True)]


def in_order(content, *words):
    found = [content.index(word) for word in words]
    return found == sorted(found)


@given(WORDS)
@example(made_up.HOSTILE)
@settings(max_examples=25)
def test_any_text_stays_text_in_html(word):
    def shape(page):  # backticks in a message are set as code
        return [each for each in page.shape if each[0] not in ("code", "p", "b", "span", "wbr")]

    page = Parsed(to_html(made_up.hostile(word)).encode().decode())
    assert shape(page) == shape(Parsed(to_html(made_up.hostile("word"))))
    assert text.plain(word) in page.text


@given(WORDS)
@example(made_up.HOSTILE)
def test_any_text_stays_text_in_markdown(word):
    page = rendered(made_up.hostile(word))
    assert page.shape == rendered(made_up.hostile("word")).shape
    assert text.plain(word) in page.text


@given(WORDS)
@example(made_up.HOSTILE)
@example("a" * 70 + " ::error::wrapped")
def test_any_text_stays_text_in_a_terminal_and_in_annotations(word):
    for line in table(made_up.hostile(word)):
        assert line.isprintable()
        assert not line.lstrip().startswith("::")
        assert "##[" not in line
    error, warning, _ = github.annotate(made_up.hostile(word))
    for kind, command in (("error", error), ("warning", warning)):
        assert command.isprintable()
        assert re.match(rf"::{kind} file=[^:,]+,line=\d+,title=[^:,]+::", command)


@pytest.mark.parametrize("width", [60, 80, 120])
def test_the_table_fits(width):
    wide = made_up.measured("a_very_long_name" * 4, **dict.fromkeys(METRICS, 123456.0))
    tests = [*made_up.everything().tests, made_up.result("test_" + "long" * 40, wide)]
    assert max(map(len, table(Report(tests), width))) <= width


def test_the_table_has_a_column_for_what_failed():
    each = made_up.measured("forward", made_up.over("syncs"), **dict.fromkeys(METRICS, 12.0))
    _, header, _, row, *_ = table(Report([made_up.result("test_a", each, outcome="failed")]))
    assert "syncs" in header
    assert re.fullmatch(r"  forward .* 12  FAIL", row)


def test_the_table_lists_a_sweeps_sizes_and_exponents():
    shown = "\n".join(table(Report([made_up.sweep()])))
    assert in_order(shown, "16 KiB", "error", "64 MiB  predicted", "memory_exponent 2.00")


def test_the_closing_summary_says_what_would_pass_in_silence():
    said = "\n".join(line.text for line in terminal.closing(made_up.everything(), 80))
    assert in_order(said, "test_lenient", "needs 20 steps", "test_idle", "No baseline for 1 test")
    assert "test_leak" not in said
    assert "square of size" not in said
    assert terminal.closing(Report([made_up.passing("test_a"), made_up.failing("b")]), 80) == []


def test_the_closing_summary_counts_what_it_does_not_list():
    unsure = finding("time", "inconclusive", "too noisy")
    unlike = finding("ops", "not_comparable", "recorded on aarch64")
    each = made_up.measured("forward", unsure, unlike)
    report = Report([made_up.result(f"test_{n}", each) for n in range(25)])
    said = "\n".join(line.text for line in terminal.closing(report, 80))
    assert said.count("too noisy") == 1
    assert "test_0 and 24 more tests" in said
    assert "Not comparable in 25 tests: recorded on aarch64" in said


@pytest.mark.parametrize("render", [to_markdown, to_html, lambda r: "\n".join(github.annotate(r))])
def test_worst_first(render):
    tests = [
        made_up.failing("test_warned", 9.0, outcome="passed"),
        made_up.failing("test_slightly", 0.021),
        made_up.failing("test_badly", 0.5),
    ]
    assert in_order(render(Report(tests)), "test_badly", "test_slightly", "test_warned")


def test_a_long_summary_fits_a_comment_and_counts_the_rest():
    summary = to_markdown(Report([made_up.failing(f"test_{n}", 1 + n) for n in range(2000)]))
    assert len(summary) < 65_536
    assert "test_1999" in summary
    left_out = int(re.search(r"_([\d,]+) more tests", summary)[1].replace(",", ""))
    assert left_out + summary.count("#### ") == 2000


def test_annotations_stay_within_githubs_limit():
    commands = github.annotate(Report([made_up.failing(f"test_{n}") for n in range(30)]))
    assert len(commands) == 10
    assert "21 more tests failed" in commands[-1]


def test_an_annotation_points_at_the_blamed_line_from_the_repositorys_root(tmp_path):
    found = made_up.over("syncs", 2, 1, "100% more", "my_test_model.py:9, test_model.py:31: x")
    found = dataclasses.replace(found, blamed="src/net.py:31")
    test = made_up.result("test_a", made_up.measured("forward", found), outcome="failed")
    environ = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(tmp_path)}
    assert github.publish(Report([test]), tmp_path / "lib", environ) == [
        "::error file=lib/src/net.py,line=31,title=torchperf%3A test_model.py%3A%3Atest_a"
        "::forward: 100%25 more%0A  my_test_model.py:9, test_model.py:31: x"
    ]
    assert github.publish(Report([test]), tmp_path, {}) == []
    found = dataclasses.replace(found, blamed="../../elsewhere/net.py:31")
    test = made_up.result("test_a", made_up.measured("forward", found), outcome="failed")
    assert "file=lib/test_model.py,line=7," in github.annotate(Report([test]), "lib")[0]


@pytest.mark.parametrize(("room", "fits"), [(2**20 - 9, True), (3000, True), (20, False)])
def test_the_step_summary_is_appended_and_never_overfilled(room, fits, tmp_path):
    file, earlier = tmp_path / "step.md", b"x" * (2**20 - room)
    file.write_bytes(earlier)
    report = Report([made_up.failing(f"test_{n}") for n in range(200)])
    said = github.publish(report, tmp_path, {"GITHUB_STEP_SUMMARY": str(file)})
    assert file.read_bytes().startswith(earlier)
    assert file.stat().st_size <= 2**20
    assert (b"200 tests failed" in file.read_bytes(), not said) == (fits, fits)


def test_the_page_has_every_figure_and_table():
    page = Parsed(to_html(made_up.everything()))
    for expected in (
        "warm-up: 2 calls",
        "Cold start: 2.2 s",
        "Memory gained: main process",
        "Memory gained: workers",
        "new epoch",
        "Denormal share: weights",
        "4096: 64 MiB (predicted)",
        "Changes by module",
        "+4.0% to +8.0%",
        "Fix: add loss.item(), not loss.",
    ):
        assert expected in page.text


def test_plots_give_way_from_the_best_test_up_when_the_page_is_too_large():
    leak = made_up.leak()
    report = Report([replace(leak, outcome="xfailed")] * 20 + [replace(leak, id="test_worst")])
    most = len(to_html(report).encode()) - 20_000
    page = to_html(report, most)
    assert len(page.encode()) <= most
    assert in_order(page, "test_worst", "<svg", "test_leak", "Plots are left out")
    assert page.count("<b>Fix:</b>") == 21


def test_cold_start_is_a_waterfall():
    bars = figures.cold_start(made_up.inference()).bars
    assert [bar.label for bar in bars] == [
        *("start-up", "construction", "reading", "copying", "first call")
    ]
    assert bars[-1].value == "400 ms"
    assert bars[-1].start + bars[-1].length == pytest.approx(100)
    assert figures.cold_start(made_up.leak()) is None
    compiled = made_up.result("test_a", made_up.measured("forward", time=0.5, compile_time=9.0))
    assert figures.cold_start(compiled).title == "Cold start: 9.5 s"


@given(st.lists(st.floats(0, 1e5) | st.floats(0, 1e-5)), st.lists(st.integers(-(2**45), 2**45)))
@example(times=[1.0, 0.0625, 5e-324], levels=[])
def test_any_series_stays_inside_its_plot(times, levels):
    details = Details(list(enumerate(times, 1)), 3, {"heap": list(enumerate(levels))})
    for figure in figures.of_measurement(made_up.measured(details=details), 40):
        path = re.search(r'class="line first" d="([^"]+)"', str(figure.plot))[1]
        numbers = [int(each) for each in re.findall(r"-?\d+", path)]
        for end in range(2, len(numbers) + 1, 2):
            assert 0 <= sum(numbers[0:end:2]) <= 360
            assert 0 <= sum(numbers[1:end:2]) <= 176


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=200))
def test_thinning_keeps_the_ends_and_the_extremes(values):
    points = list(enumerate(values))
    kept = svg.thinned(points, 10)
    assert len(kept) <= 12
    assert (kept[0], kept[-1]) == (points[0], points[-1])
    assert {min(values), max(values)} <= {value for _, value in kept}


def test_an_uncompared_time_is_told_from_uncompared_counts():
    time = finding("time", "not_comparable", "saved on another machine")
    ops = finding("ops", "not_comparable", "recorded on aarch64")
    tests = [
        made_up.result("test_a", made_up.measured("forward", time)),
        made_up.result("test_b", made_up.measured("forward", time, ops)),
    ]
    assert [line.text for line in terminal.closing(Report(tests), 80)] == [
        "Not comparable in 1 test: recorded on aarch64 (test_model.py::test_b)",
        "Only the time was not comparable in 1 test: saved on another machine",
    ]
