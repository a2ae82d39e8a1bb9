"""Finding one's way in the page: filter, sort, links, keyboard, themes, phones and paper."""

from dataclasses import replace

import made_up
import pytest
from made_up import measured, result

from pytest_torchperf._model.details import Change, Details, SizeResult
from pytest_torchperf._model.metrics import METRICS
from pytest_torchperf._model.results import finding
from pytest_torchperf._reports.document import Report

WORST_FIRST = ["leak", "inference", "lenient", "short", "idle", "sweep", "small", "big"]
#: WebDriver's codes for these keys.
TAB, ENTER, RIGHT = "\ue004", "\ue007", "\ue014"


def press(page, *keys):
    for key in keys:
        page.driver.switch_to.active_element.send_keys(key)


def test_failures_come_first_and_unfolded_even_without_scripts(show):
    page = show(made_up.everything(), script=False)
    assert page.listed() == WORST_FIRST
    assert page.texts(".cure") == ["Fix: add loss.item(), not loss."]
    assert "Memory gained: workers" in page.texts("figcaption")
    assert len(page.texts(".test[open]")) == 3
    assert page.texts("#controls") == []


def test_filtering(show):
    page = show(made_up.everything())
    assert page.search("EPOCH_LOSS graph") == ["leak"]
    assert page.texts("#shown") == ["Showing 1 of 8"]
    page.search("forward")
    page.one(".chip.passed").click()
    assert page.listed() == ["small", "big"]
    page.search("zebra")
    assert page.texts("#shown") == ["No test matches"]


def test_the_filter_finds_metrics_folded_checks_and_layers(show):
    same = finding("syncs", "pass", "syncs 0, as in the baseline (limit 0, no rise)")
    tests = [*made_up.everything().tests, result("test_same", measured("forward", same))]
    page = show(Report(tests))
    assert page.search("flops") == ["inference"]
    assert page.search("no baseline") == ["short"]
    assert page.search("aten.mm") == page.search("head.weight") == ["inference"]
    assert page.search("peak memory 4096") == ["sweep"]
    assert page.search('"as in the"') == page.search("model.py::test_sa") == ["same"]


def test_the_filter_finds_titles_and_a_message_pasted_from_the_terminal(show):
    blamed = made_up.over("ops", 9, 5, "ops rose in `head.fc`: 9, was 5")
    page = show(Report([*made_up.everything().tests, result("test_a", measured("f", blamed))]))
    assert page.search("ops rose in `head.fc`: 9") == ["a"]
    assert page.search("cold start") == page.search('"by operator"') == ["inference"]


def test_sorting(show):
    page = show(made_up.everything())
    firsts = {"time": "big", "memory": "inference", "run": "small", "name": "big", "worst": "leak"}
    assert {order: page.sort(order)[0] for order in firsts} == firsts
    assert page.listed() == WORST_FIRST


def test_a_heading_sorts_its_column_both_ways_with_empty_cells_last(show):
    tests = [
        result("test_none", measured(time=0.5)),
        result("test_quick", measured(time=0.1, warmup=0.2)),
        result("test_cold", measured(time=0.001, warmup=13.9)),
        result("test_compiled", measured(time=0.002, warmup=0.1, compile_time=4)),
    ]
    page = show(Report(tests))
    assert page.cells()["cold"] == {"Time": "1 ms", "Warm-up": "13.9 s", "Peak memory": ""}
    assert page.cells()["compiled"]["Warm-up"] == "4 s compile_time"
    for order in (["cold", "compiled", "quick", "none"], ["quick", "compiled", "cold", "none"]):
        page.one("#headings [value=warmup]").click()
        assert page.listed() == order


@pytest.mark.parametrize("width", [1200, 390])
def test_figures_stand_under_their_headings(show, width):
    page = show(Report([made_up.inference()]), width=width)
    edge = "node.getBoundingClientRect().right"
    headings, cells = page.each("#headings button", edge), page.each(".test .cells > *", edge)
    assert len(headings) == 4
    assert cells == pytest.approx(headings, abs=1)
    words = "(r => (r.selectNodeContents(node), r.getBoundingClientRect().left))(new Range())"
    starts = page.each("#headings button", words)
    assert all(start - end >= 6 for end, start in zip(headings, starts[1:], strict=False))


def test_a_link_leads_to_its_test_in_a_run_of_another_order(show):
    tests = [made_up.passing(f"test_[{n} é/&=#]") for n in range(300)]
    page = show(Report(tests))
    links = page.each(".name a", "node.href")
    assert len(set(links)) == 300
    show(Report(tests[::-1])).open(links[120])
    assert page.texts(".test[open] h2") == [tests[120].id]
    assert 0 <= page.each(".test[open]", "node.getBoundingClientRect().top")[0] < 200
    show(Report(tests[:2])).open(links[120])
    assert page.texts("#shown") == ["The linked test is not in this report"]


def test_the_address_keeps_the_filter_the_order_and_the_test(show):
    page = show(made_up.everything())
    page.search("forward time")
    page.one(".chip.passed").click()
    assert page.sort("time") == ["big", "small"]
    page.one(".test:not([hidden]) .name a").click()
    page.open(page.driver.current_url)
    assert page.listed() == ["big", "small"]
    assert page.each("#search, #sort", "node.value") == ["forward time", "time"]
    assert page.texts(".test[open] h2") == ["test_model.py::test_big"]
    page.open(page.address + "#sort=nonsense&show=%zz")
    assert page.listed() == WORST_FIRST


def test_the_keyboard_reaches_everything(show):
    page = show(made_up.everything())
    page.one("#theme").send_keys(TAB)
    press(page, RIGHT)
    assert page.listed() == ["leak", "inference"]
    press(page, "/", "leak")
    assert page.listed() == ["leak"]
    press(page, ENTER, TAB, TAB, ENTER)
    assert page.texts(".test[open]") == []
    press(page, TAB, ENTER)
    assert page.driver.current_url.endswith("sort=change")
    press(page, TAB, TAB, TAB, TAB, ENTER)
    assert len(page.texts(".test[open]")) == 1


def test_the_theme_follows_the_system_and_can_be_switched(show):
    page = show(made_up.everything())
    system = page.run("return matchMedia('(prefers-color-scheme: dark)').matches")
    for dark in (system, not system):
        assert (page.brightness("body", "backgroundColor") < 128) == dark
        assert (page.brightness("svg text.mark", "fill") > 128) == dark
        page.one("#theme").click()


def test_the_dark_theme_prints_dark_on_white_and_tables_fit_the_paper(show):
    wide = dict.fromkeys(list(METRICS)[:11], 0.123)
    sizes = Details(sizes=[SizeResult((4096,), wide)])
    tests = [made_up.inference(), result("test_a", measured("sweep", details=sizes))]
    page = show(Report(tests), width=720)
    page.unfold()
    page.run("document.documentElement.dataset.theme = 'dark'")
    assert page.brightness("h1", "color") > 200
    # WebDriver cannot emulate paper, so the rules for it are turned on for the screen.
    page.run("""for (const { media } of document.styleSheets[0].cssRules)
                  if (media?.mediaText === "print") media.mediaText = "all";""")
    assert page.brightness("body", "backgroundColor") == 255
    assert max(page.brightness(each, "color") for each in ("h1", "dt", ".badge", "td")) < 110
    assert page.each(".scroll", "node.scrollWidth - node.clientWidth") == [0] * 4


@pytest.mark.parametrize("report", [made_up.everything(), made_up.hostile("wide" * 60)])
def test_nothing_overflows_a_phone(show, report):
    page = show(report, width=340)
    page.unfold()
    assert page.each("html", "node.scrollWidth - node.clientWidth") == [0]


def test_a_tables_key_column_stays_in_view_on_a_phone(show):
    change = Change("flops", "module", "encoder.layers.11.attention.output.2", 2e6, 4e6, "Linear")
    page = show(Report([result("test_a", measured(details=Details(changes=[change])))]), width=390)
    assert page.each(".scroll", "(node.scrollLeft = 999, node.scrollLeft > 0)") == [True]
    key, *_, last = page.each(".scroll td", "node.getBoundingClientRect().toJSON()")
    assert 0 < key["left"] < key["right"] <= last["left"] < last["right"] < 390
    assert page.texts("td")[0] == "encoder.layers.11.attention.output.2 (Linear)"


def test_markup_in_names_is_shown_and_not_run(show):
    page = show(made_up.hostile())
    assert page.texts("h2")[0].startswith("<script>alert(1)</script>")
    assert page.each("script", "1") == [1]


def test_an_empty_report_says_how_to_fill_it(show):
    assert "@pytest.mark.torchperf" in show(Report([])).texts("main")[0]


def test_two_thousand_measurements_open_and_filter(show):
    test = made_up.passing("test")
    page = show(Report([replace(test, id=f"test_a.py::test_{n}x") for n in range(2000)]))
    assert page.search("1234x") == ["1234x"]
