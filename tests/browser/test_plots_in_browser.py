"""Where a browser really puts the plots' marks and labels."""

import itertools

import made_up
import made_up_plots as made
import pytest

from pytest_torchperf._model.details import Details, SizeResult
from pytest_torchperf._reports.document import Report

BOX = "node.getBoundingClientRect().toJSON()"


def opened(show, *measurements, **options):
    return show(Report([made_up.result("test_a", *measurements, outcome="failed")]), **options)


def plot(title):
    return f"figure:has(svg[aria-label^='{title}'])"


def middle(box):
    return box["left"] + box["width"] / 2


def test_a_failed_time_lies_beyond_its_limit_and_the_tests_own_time_has_none(show):
    page, paired = opened(show, made.slowed()), plot("time against main")
    (dot,), (limit,) = (page.each(f"{paired} svg {mark}", BOX) for mark in (".dot", ".limit"))
    assert middle(dot) > middle(limit)
    assert page.texts(f"{paired} .legend span") == [
        *("514 us (505 us to 523 us)", "main 459 us", "limit 473 us")
    ]
    assert page.texts(f"{plot('Time per call')} figcaption") == ["Time per call"]
    assert not page.each(f"{plot('Time per call')} .limit", BOX)


def test_a_plot_says_that_a_failed_figure_had_to_be_higher(show):
    sizes = Details(sizes=[SizeResult((n,), {"throughput": 10 * n}) for n in (1, 2)])
    sweep = made_up.measured("sweep", made_up.over("throughput", 10, 15), details=sizes)
    page = opened(show, *made.variants(), sweep)
    assert page.texts(".legend .limit") == ["at least 3.00x", "at least 15/s"]


def test_only_the_predicted_size_is_hollow_and_above_the_limit(show):
    page, by_size = opened(show, made.too_large(), made.training("cuda")), plot("total_memory by")
    (limit,) = page.each(f"{by_size} svg .limit", BOX)
    above = [dot["bottom"] < limit["top"] for dot in page.each(f"{by_size} .dot", BOX)]
    fills = page.each(f"{by_size} .dot", "getComputedStyle(node).fill")
    assert above == [False, False, True]
    assert fills[0] == fills[1] != fills[2]
    assert page.texts(f"{by_size} .remark") == ["Judged at size 4096: 4 GiB (predicted)."]
    assert page.texts("figcaption")[-1] == "Memory through one step (predicted)"


@pytest.mark.parametrize(
    "sizes",
    [
        [(512,), (1024,), (2048,), (2056,)],
        [(1, 256), (2, 128), (4, 64), (8, 32)],
        [(16, 16, 3, 1024, 2048), (16, 16, 3, 2048, 1024), (32, 16, 3, 2048, 1024)],
    ],
)
def test_each_size_of_a_sweep_has_its_own_label(show, sizes):
    page = opened(show, made.swept(*sizes, failed=sizes[-1:]), width=390)
    names, boxes = (page.each(".x text", what)[:-1] for what in ("node.textContent", BOX))
    labels, (frame,) = dict(zip(names, boxes, strict=True)), page.each("figure > svg", BOX)
    in_order = [labels["x".join(map(str, size))] for size in sizes]
    assert all(b["right"] - a["right"] > 10 for a, b in itertools.pairwise(in_order))
    assert all(frame["left"] <= box["left"] and box["right"] <= frame["right"] for box in boxes)
    assert all(box["bottom"] <= frame["bottom"] for box in boxes)
    (failed,) = page.each("svg .boundary", BOX)
    assert [box["left"] < middle(failed) < box["right"] for box in in_order] == [
        size == sizes[-1] for size in sizes
    ]


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_each_kind_of_memory_and_each_side_has_its_own_colour(show, theme):
    page = opened(show, made.training(), *made.variants())
    page.run("document.documentElement.dataset.theme = arguments[0]", theme)
    for selector, number in (("path.area", 3), (".bars svg:first-of-type rect", 2)):
        assert len(set(page.each(selector, "getComputedStyle(node).fill"))) == number


def test_bars_keep_their_room_on_a_phone(show):
    page = opened(show, *made.every("a_long_name" * 5).measurements, width=390)
    assert min(box["width"] for box in page.each(".bars svg", BOX)) > 100
    assert page.run("return document.documentElement.scrollWidth") <= 390
