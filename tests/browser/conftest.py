"""Opens index.html from `file://` in each browser that is installed with its driver."""

import re
import sys
from pathlib import Path

import pytest

from pytest_torchperf._reports import folder

from .browsers import PROGRAMS, launch

sys.path.append(str(Path(__file__).parents[1] / "reports"))


@pytest.fixture(scope="session", params=PROGRAMS)
def browser(request):
    pytest.importorskip("selenium.webdriver")
    try:
        started = launch(request.param)
    except FileNotFoundError as missing:
        pytest.skip(str(missing))
    with started:
        yield started


class Page:
    def __init__(self, driver, address):
        self.driver, self.address = driver, address

    def open(self, address):
        self.driver.get("about:blank")
        self.driver.get(address)

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def one(self, selector):
        return self.driver.find_element("css selector", selector)

    def each(self, selector, expression):
        """The expression's value for each matching `node`."""
        nodes = "document.querySelectorAll(arguments[0])"
        return self.run(f"return Array.from({nodes}, (node) => {expression})", selector)

    def texts(self, selector):
        """The words of what can be seen."""
        seen = self.each(selector, "node.checkVisibility() ? node.innerText : null")
        return [" ".join(text.split()) for text in seen if text is not None]

    def listed(self):
        names = self.each(".test:not([hidden]) h2", "node.textContent")
        return [name.rpartition("::test_")[2] for name in names]

    def cells(self):
        """By test, the words under each heading."""
        words = "Array.from(cell.childNodes, (each) => each.textContent).join(' ')"
        rows = self.each(".test:not([hidden]) .cells", f"[...node.children].map((cell) => {words})")
        headings = self.texts("#headings button")
        named = zip(self.listed(), rows, strict=True)
        return {name: dict(zip(headings, row, strict=True)) for name, row in named}

    def search(self, words):
        self.one("#search").clear()
        self.one("#search").send_keys(words)
        return self.listed()

    def sort(self, order):
        self.one(f"#sort [value='{order}']").click()
        return self.listed()

    def unfold(self):
        self.each("details", "node.open = true")

    def brightness(self, selector, name):
        colour = self.each(selector, f"getComputedStyle(node).{name}")[0]
        return sum(map(float, re.findall(r"[\d.]+", colour)[:3])) / 3


@pytest.fixture
def show(browser, tmp_path):
    """`show(report)` opens its page. An error in the script or a request fails the test."""
    errors = []
    handler = browser.script.add_javascript_error_handler(lambda error: errors.append(error.text))

    def show(report, *, width=1200, script=True):
        """`report` may be the folder of one that is already written."""
        place = report if isinstance(report, Path) else tmp_path
        if place is not report:
            folder.write(report, place)
        file = place / "index.html"
        if not script:
            file.write_bytes(file.read_bytes().replace(b"<script>", b"<script type=text/plain>"))
        view = {"width": width, "height": 800}
        browser.browsing_context.set_viewport(context=browser.current_window_handle, viewport=view)
        page = Page(browser, file.as_uri())
        page.open(page.address)
        return page

    yield show
    requests = browser.execute_script("return performance.getEntriesByType('resource').length")
    browser.script.remove_javascript_error_handler(handler)
    assert (errors, requests) == ([], 0)
