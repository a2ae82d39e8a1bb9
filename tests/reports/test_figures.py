"""What the page's plots show, read back from where their marks are drawn."""

import itertools
import re
from dataclasses import replace
from xml.etree import ElementTree

import made_up
import made_up_plots as made
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_torchperf._model.details import Details, Interval
from pytest_torchperf._model.results import SAVED_TIME
from pytest_torchperf._model.serving import histogram
from pytest_torchperf._reports import figures, svg
from pytest_torchperf._reports.document import Report
from pytest_torchperf._reports.page import to_html


def drawn(measurement, *siblings, points=160):
    return {each.title: each for each in figures.of_measurement(measurement, points, siblings)}


def keys(figure):
    return [label for _, label in figure.legend]


def tree(figure):
    return ElementTree.fromstring(str(figure.plot))


def marks(figure, style):
    """The corners of each path of this class, in pixels. Higher values have a smaller y."""
    found = []
    for path in tree(figure).findall(f".//path[@class='{style}']"):
        numbers = [int(n) for n in re.findall(r"-?\d+", path.get("d").partition("V")[0])]
        found.append(
            list(zip(*(itertools.accumulate(numbers[i::2]) for i in (0, 1)), strict=False))
        )
    return found


def dots(figure):
    return [(int(dot.get("cx")), int(dot.get("cy"))) for dot in tree(figure).iter("circle")]


def size_labels(figure):
    labels = list(tree(figure).find("g[@class='x']"))[:-1]
    return {t.text: int(re.search(r"\d+", t.get("x") or t.get("transform"))[0]) for t in labels}


def bars(figure):
    return [(bar.label, bar.value, round(bar.before), round(bar.length)) for bar in figure.bars]


def test_the_limit_of_the_pairs_stands_beside_their_time_and_not_the_tests_own():
    plots = drawn(made.slowed())
    paired = plots["time against main, 4 pairs"]
    assert keys(paired) == ["514 us (505 us to 523 us)", "main 459 us", "limit 473 us"]
    assert marks(paired, "line limit")[0][0][0] < marks(paired, "line first")[0][0][0]
    assert not keys(plots["Time per call"])
    assert not marks(plots["Time per call"], "line limit")


def test_of_several_limits_each_is_drawn_with_its_own_value():
    slowed = made.slowed()
    saved = replace(made_up.within("time", 443e-6, 450e-6), before=3e-4, code=SAVED_TIME)
    findings = [made_up.within("time", 443e-6, 1e-3), saved, *slowed.findings]
    plots = drawn(replace(slowed, findings=findings))
    assert keys(plots["Time per call"]) == ["median 443 us", "limit 450 us"]
    assert keys(plots["time against main, 4 pairs"])[-1] == "limit 473 us"


def test_a_median_under_its_limit_is_drawn_under_it_whatever_the_spikes():
    calls = drawn(made.stalling())["Time per call, log scale"]
    (median,), (limit,), (line,) = (marks(calls, f"line {s}") for s in ("third", "limit", "first"))
    assert median[0][1] > limit[0][1] > min(y for _, y in line)


def test_the_distribution_has_p95_beyond_its_limit():
    plot = drawn(made.stalling())["Distribution of 120 steady calls"]
    assert keys(plot) == ["median 1 ms", "p95 30 ms", "p95 limit 3 ms"]
    median, limit, p95 = (marks(plot, f"line {s}")[0][0][0] for s in ("third", "limit", "second"))
    assert (limit - median) / (p95 - median) == pytest.approx(0.323, abs=0.01)  # log 3 / log 30
    assert tree(plot).find("path[@class='area first']").get("d").count("M") == 2


def test_a_distant_limit_is_named_and_not_drawn():
    plot = drawn(made.stalling(limit=5))["Distribution of 120 steady calls"]
    assert keys(plot)[-1] == "p95 limit 5 s, off the plot"
    assert not marks(plot, "line limit")


@given(st.lists(st.floats(1e-9, 1e5), min_size=10, max_size=40))
def test_any_distribution_stays_inside_its_plot(times):
    details = Details(distribution=histogram(times))
    (plot,) = drawn(made_up.measured(details=details, p95=max(times))).values()
    columns = re.findall(
        r"M(\d+) (\d+)h(\d+)", tree(plot).find("path[@class='area first']").get("d")
    )
    assert len(columns) == len(details.distribution)
    assert all(58 <= int(x) <= 348 - int(width) and 16 <= int(y) <= 140 for x, y, width in columns)


def test_tokens_that_cost_more_and_more_climb_through_their_limit():
    plot = drawn(made.decoding())["Time per token along a generation"]
    assert keys(plot) == ["median 11 ms", "limit 5 ms"]
    heights = [y for _, y in marks(plot, "line first")[0]]
    assert heights == sorted(heights, reverse=True)
    assert heights.index(marks(plot, "line limit")[0][0][1]) == 3  # the fifth token


def test_two_variants_stand_side_by_side():
    *siblings, compare = made.variants()
    plots = drawn(compare, *siblings)
    speedup = plots["Speedup, from 24 rounds"]
    assert keys(speedup) == ["2.00x (1.90x to 2.10x)", "no difference", "at least 3.00x"]
    (low, _), (high, _) = marks(speedup, "line first")[0]
    assert low < dots(speedup)[0][0] < high < marks(speedup, "line limit")[0][0][0]
    assert keys(plots["The two variants"]) == ["int8.reference", "int8.candidate"]
    assert bars(plots["The two variants"]) == [
        ("time", "4 ms → 2 ms", 100, 50),
        ("total_memory", "8 MiB → 10 MiB", 80, 100),
    ]
    by_module = plots["Time by module, where it differs"]
    assert bars(by_module) == [("blocks.*.mlp", "3 ms → 1 ms", 100, 33)]


def test_memory_is_stacked_by_kind_up_to_its_peak():
    plot = drawn(made.training())["Memory through one step"]
    assert keys(plot) == [
        *("total_memory 8 MiB", "limit 6 MiB"),
        *("weights 2 MiB", "gradients 1 MiB", "activations 5 MiB"),
    ]
    assert plot.remark == "Sizes are those at the peak: in the backward of module head, at mm."
    (top,), (peak,) = marks(plot, "area fourth"), dots(plot)
    assert [round((142 - y) / (142 - peak[1]) * 8) for _, y in top] == [2, 5, 8, 4]
    assert top[2] == peak
    assert marks(plot, "line limit")[0][0][1] > peak[1]


def test_work_too_long_to_follow_shows_its_peak():
    train = made.training()
    details = Details(footprint=replace(train.details.footprint, series={}))
    plot = drawn(replace(train, details=details))["Memory at its peak"]
    assert [(bar.label, bar.length) for bar in plot.bars] == [
        *(("weights", 25), ("gradients", 12.5), ("activations", 62.5))
    ]
    assert plot.remark.startswith("total_memory 8 MiB, limit 6 MiB.")


def test_a_dry_runs_plots_are_marked():
    assert list(drawn(made.training("cuda"))) == ["Memory through one step (predicted)"]


def test_a_limit_that_a_predicted_size_broke_is_drawn_with_that_size():
    plots = drawn(made.too_large())
    by_size = plots["total_memory by size, log axes"]
    assert by_size.remark == "Judged at size 4096: 4 GiB (predicted)."
    assert keys(by_size) == ["measured", "predicted", "limit 16 MiB"]
    _, (_, ran), (_, predicted) = dots(by_size)
    assert predicted < marks(by_size, "line limit")[0][0][1] < ran
    assert not marks(plots["Memory through one call at size 8"], "line limit")


def test_a_slowdown_shows_where_the_time_went_with_the_largest_gain_first():
    plots = drawn(made.slowed())
    assert bars(plots["Time by source line"]) == [
        ("net.py:9: x = main(x)", "0 s → 55 us", 0, 12),
        ("net.py:8: x = self.body(x)", "459 us → 459 us", 100, 100),
    ]
    assert [bar.label for bar in plots["Time by operator"].bars] == [
        "aten::sort",
        "aten::mm",
        "main",
    ]
    assert keys(plots["Time by operator"]) == ["main", "now"]


def test_traces_are_not_drawn_where_nothing_slowed():
    details = replace(made.slowed().details, intervals=[Interval("time", 0.01, -0.01, 0.03, 4)])
    assert "Time by operator" not in drawn(made_up.measured(details=details))


def test_no_line_crosses_calls_that_were_not_timed():
    numbers = [*range(1, 65), *range(208, 308), 400]
    (plot,) = drawn(made_up.measured(details=Details([(n, 0.02) for n in numbers]))).values()
    assert [(each[0][0], each[-1][0]) for each in marks(plot, "line first")] == [
        *((58, 103), (207, 279), (346, 346))
    ]
    assert len(dots(plot)) == 1
    assert plot.remark == "No call was timed in the gaps."


@pytest.mark.parametrize(
    ("values", "ticks"),
    [
        ([1, 3], [1, 1.5, 2, 2.5, 3]),
        ([0.8, 30], [1, 2, 5, 10, 20]),
        ([2, 2e4], [10, 100, 1e3, 1e4]),
    ],
)
def test_a_tight_axis_has_round_ticks(values, ticks):
    assert sorted(at for at, _ in svg.around(values, str).ticks) == ticks


def test_a_failed_size_next_to_one_that_works_has_its_own_label():
    (plot,) = drawn(made.swept((512,), (1024,), (2048,), (2056,), failed=[(2056,)])).values()
    labels, (((failed, _),),) = size_labels(plot), marks(plot, "boundary")
    assert min(labels, key=lambda label: abs(labels[label] - failed)) == "2056"
    assert len(labels) == 4
    assert keys(plot)[-1] == "failed: 2056"


@given(
    st.lists(
        st.tuples(*[st.sampled_from([1, 2, 4, 2048, 2056])] * 2),
        min_size=2,
        max_size=20,
        unique=True,
    )
)
def test_each_size_has_its_own_column_and_label(sizes):
    (plot,) = drawn(made.swept(*sizes)).values()
    assert size_labels(plot).keys() == {f"{a}x{b}" for a, b in sizes}
    columns = [x for x, _ in dots(plot)]
    assert all(right - left >= 13 for left, right in itertools.pairwise(columns))


def test_among_very_many_sizes_the_failed_one_keeps_its_label():
    (plot,) = drawn(made.swept(*((n,) for n in range(1, 100)), failed=[(50,)])).values()
    assert "50" in size_labels(plot)


def test_a_page_that_is_short_of_room_keeps_only_the_series():
    assert list(drawn(made.stalling(), points=40)) == ["Time per call, log scale"]
    assert not drawn(made.training(), points=40)


def test_the_page_has_every_plot_and_names_stay_text():
    page = to_html(Report([made.every(made_up.HOSTILE)]))
    assert page.encode().count(b"<figure") == 14
    assert "<script>alert" not in page
    assert "\x1b" not in page
