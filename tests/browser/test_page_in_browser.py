"""Drives index.html in Chromium. Skipped where playwright or the browser is missing."""

import os
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_torchperf._reports import folder
from pytest_torchperf._reports.document import Report

sys.path.append(str(Path(__file__).parents[1] / "reports"))
import made_up

sync_api = pytest.importorskip("playwright.sync_api")
NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")
BROWSER = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
if not BROWSER:
    pytest.skip("needs Chromium on PATH, or its path in CHROMIUM", allow_module_level=True)

WORST_FIRST = ["leak", "inference", "lenient", "short", "idle", "sweep", "small", "big"]
PHONE = {"viewport": {"width": 340, "height": 700}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=BROWSER, args=OFFLINE)
        yield launched
        launched.close()


@pytest.fixture
def show(browser, tmp_path):
    """`show(report, **options)` opens its page. A console error or a request fails the test."""
    complaints, pages = [], []

    def show(report, **options):
        folder.write(report, tmp_path)
        address = (tmp_path / "index.html").as_uri()
        page = browser.new_page(offline=True, **options)
        pages.append(page)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happening: complaints.append(str(happening)))
        page.on("request", lambda sent: sent.url == address or complaints.append(sent.url))
        page.goto(address)
        return page

    yield show
    for page in pages:
        page.close()
    assert complaints == []


def listed(page):
    names = page.locator(".test:visible h2").all_text_contents()
    return [name.rpartition("::test_")[2] for name in names]


def brightness(page, selector, name):
    colour = page.eval_on_selector(selector, f"node => getComputedStyle(node).{name}")
    return sum(map(float, re.findall(r"[\d.]+", colour)[:3])) / 3


def test_failures_come_first_and_unfolded_even_without_scripts(show):
    page = show(made_up.everything(), java_script_enabled=False)
    assert listed(page) == WORST_FIRST
    assert page.get_by_text("add loss.item(), not loss.").is_visible()
    assert page.get_by_role("img", name="Memory gained: workers").is_visible()
    assert page.locator(".test[open]").count() == 3
    assert not page.locator("#controls").is_visible()


def test_filtering(show):
    page = show(made_up.everything())
    page.fill("#search", "EPOCH_LOSS graph")
    assert listed(page) == ["leak"]
    assert page.get_by_role("status").inner_text() == "Showing 1 of 8"
    page.fill("#search", "forward")
    page.locator(".chip.passed").click()
    assert listed(page) == ["small", "big"]
    page.fill("#search", "no such words")
    assert page.get_by_role("status").inner_text() == "No test matches"


def test_sorting(show):
    page = show(made_up.everything())
    firsts = {"time": "big", "memory": "inference", "run": "small", "name": "big", "worst": "leak"}
    for order, first in firsts.items():
        page.select_option("#sort", order)
        assert listed(page)[0] == first
    assert listed(page) == WORST_FIRST


def test_the_keyboard_reaches_everything(show):
    page = show(made_up.everything())
    for key in ("Tab", "Tab", "ArrowRight"):
        page.keyboard.press(key)
    assert listed(page) == ["leak", "inference"]
    page.keyboard.type("/leak")
    assert listed(page) == ["leak"]
    for key in ("Enter", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.locator(".test[open]:visible").count() == 0
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    assert page.locator(".test[open]:visible").count() == 1


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_theme_follows_the_system_and_can_be_switched(show, scheme):
    page = show(made_up.everything(), color_scheme=scheme)
    for dark in (scheme == "dark", scheme != "dark"):
        assert (brightness(page, "body", "backgroundColor") < 128) == dark
        assert (brightness(page, "svg text.mark", "fill") > 128) == dark
        page.click("#theme")


@pytest.mark.parametrize("report", [made_up.everything(), made_up.hostile("wide" * 60)])
def test_nothing_overflows_a_phone(show, report):
    page = show(report, **PHONE)
    page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_markup_in_names_is_shown_and_not_run(show):
    page = show(made_up.hostile())
    assert page.locator("h2").first.text_content().startswith("<script>alert(1)</script>")
    assert page.locator("script").count() == 1


def test_an_empty_report_says_how_to_fill_it(show):
    assert "@pytest.mark.torchperf" in show(Report([])).locator("main").inner_text()


def test_two_thousand_measurements_open_and_filter(show):
    leak = made_up.leak()
    page = show(Report([replace(leak, id=f"test_a.py::test_{n}_") for n in range(2000)]))
    page.fill("#search", "test_1234_")
    assert listed(page) == ["1234_"]
