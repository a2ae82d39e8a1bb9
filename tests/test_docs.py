"""The manual's code runs, its failures are real, its links lead somewhere, and it is complete.

A page's Python blocks run as one module, with `IMPORTS` before them except in the README. A test
must pass, unless its `def` line ends with `# fails: METRIC`. A block that is a lone decorator, has
a `...` body or follows `<!-- fragment -->` is only imported. Each line of a `text` block must be
in the output of the page's tests, though its figures may differ.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from pytest_torchperf import TorchPerf, plugin
from pytest_torchperf._model.metrics import METRICS
from pytest_torchperf._model.settings import _ARGUMENTS

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
REFERENCE = ROOT / "docs" / "reference.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
IMPORTS = "import pytest\nimport torch\nfrom torch import nn\n"
TEST = re.compile(r"^(?:async )?def (test_\w+)\(.*?(?:# fails: (\w+))?$", re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def blocks(page, language):
    return [each.content for each in tokens(page) if each.type == "fence" and each.info == language]


def python(page):
    """The page's code that runs, and its fragments."""
    code, fragments, parsed = [], [], tokens(page)
    for before, token in zip([None, *parsed], parsed, strict=False):
        if token.type != "fence" or token.info != "python":
            continue
        source = token.content
        if source.splitlines()[-1].startswith("@"):
            source += "def test_decorated(): ...\n"
        marked = before is not None and before.content.strip() == "<!-- fragment -->"
        (fragments if marked or re.search(r":\s+\.\.\.$", source, re.M) else code).append(source)
    return "\n\n".join(code), fragments


def module_name(page):
    return "test_" + page.stem.lower().replace("-", "_")


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    """One run of every page's code: pytest's output, and the results by test id."""
    folder = tmp_path_factory.mktemp("manual")
    (folder / "pytest.ini").write_text("[pytest]\n")
    for page in PAGES:
        code, fragments = python(page)
        name = module_name(page)
        (folder / f"{name}.py").write_text(code if page == README else IMPORTS + code, "utf-8")
        for number, source in enumerate(fragments):
            skipped = f"{IMPORTS}{source}\npytestmark = pytest.mark.skip\n"
            (folder / f"{name}_fragment{number}.py").write_text(skipped, "utf-8")
    command = [sys.executable, "-m", "pytest", "-v", "--color=no", "--torchperf-report"]
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("GITHUB_ACTIONS", raising=False)
        patch.setenv("OMP_NUM_THREADS", "1")
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    results = json.loads((folder / "torchperf-report" / "results.json").read_text("utf-8"))
    return done.stdout, {test["id"]: test for test in results["tests"]}


def findings(test):
    return [found for each in test["measurements"] for found in each["findings"]]


@pytest.mark.parametrize("page", [p for p in PAGES if python(p)[0]], ids=lambda page: page.name)
def test_code_does_what_the_page_says(page, manual):
    output, results = manual
    expected = TEST.findall(python(page)[0])
    assert len(dict(expected)) == len(expected), "a later test hides one of the same name"
    for name, metric in expected:
        node = f"{module_name(page)}.py::{name}"
        outcomes = set(re.findall(rf"^{node}(?:\[.*\])? ([A-Z]+)", output, re.MULTILINE))
        assert outcomes == {"FAILED" if metric else "PASSED"}, f"{node}\n{output}"
        found = findings(results[node]) if node in results else []
        if metric:
            assert metric in {each["metric"] for each in found if each["verdict"] == "fail"}


def quoted(page):
    return [line for text in blocks(page, "text") for line in text.splitlines() if line != "  ..."]


def wording(line):
    if sys.version_info < (3, 11):  # its code objects do not know their class
        line = re.sub(r" in `\w+\.(\w+)`", r" in `\1`", line)
    return re.sub(r"\d[\d.,]*( (\w?i?B|\w?s)\b)?", "N", line)


@pytest.mark.parametrize("page", [p for p in PAGES[1:] if quoted(p)], ids=lambda page: page.name)
def test_quoted_failures_are_worded_as_real_ones(page, manual):
    said = {wording(line) for line in manual[0].splitlines()}
    assert [line for line in quoted(page) if wording(line) not in said] == []


def test_the_readmes_change_fails_its_test_as_quoted(pytester):
    code, (change,) = python(README)[0], blocks(README, "diff")
    before, after = (line[1:] for line in change.splitlines())
    pytester.makepyfile(test_speed=code)
    pytester.runpytest("--torchperf-update").assert_outcomes(passed=1)
    # The newline changes the file's size, so bytecode from the same second is not taken for it.
    (pytester.path / "test_speed.py").write_text(code.replace(before, after) + "\n", "utf-8")
    result = pytester.runpytest("--torchperf-report")
    result.assert_outcomes(failed=1)
    assert [line for line in quoted(README) if line not in result.outlines] == []


def anchors(page):
    parsed = tokens(page)
    titles = [parsed[i + 1].content for i, each in enumerate(parsed) if each.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    targets = (child.attrs.get("href") or child.attrs.get("src") for child in inline)
    return [target for target in targets if target and "://" not in target]


@each_page
def test_links_lead_somewhere(page):
    broken = []
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(README))


@each_page
def test_source_paths_exist(page):
    named = re.findall(r"(?:^|`)(_[a-z]+/[\w/.]*)", page.read_text("utf-8"), re.MULTILINE)
    assert [path for path in named if not (Path(plugin.__file__).parent / path).exists()] == []


class Declared:
    """Stands in for pytest's parser, and keeps what the plugin declares."""

    def __init__(self):
        self.options, self.keys = set(), set()
        plugin.pytest_addoption(self)

    def getgroup(self, *_):
        return self

    def addoption(self, name, **_):
        self.options.add(name)

    def addini(self, name, *_, **__):
        self.keys.add(name)


def listed(heading):
    """The names in the first column of a section of the reference."""
    section = REFERENCE.read_text("utf-8").split(f"\n## {heading}\n")[1].split("\n#")[0]
    cells = re.findall(r"^\| (.*?) \|", section, re.MULTILINE)
    return set(re.findall(r"`([\w-]+)[^`]*`", " ".join(cells)))


def with_limits(names):
    """The reference writes the limits of all metrics as one row, with an X."""
    spelt = (name.replace("max_X", "{}").replace("min_X", "{}") for name in names)
    return {name.format(row.argument) for name in spelt for row in METRICS.values()}


def test_the_reference_is_complete():
    declared = Declared()
    assert listed("Metrics") == set(METRICS)
    assert listed("Options") == declared.options
    assert with_limits(listed("Configuration")) == declared.keys
    assert with_limits(listed("Marker")) == set(_ARGUMENTS)
    assert listed("Fixture") == {name for name in vars(TorchPerf) if not name.startswith("_")}


@each_page
def test_pages_name_only_real_options(page):
    named = set(re.findall(r"--torchperf[\w-]*\w", page.read_text("utf-8")))
    assert named <= Declared().options


def test_configuration_examples_are_accepted(pytester):
    examples = [text for page in PAGES for text in blocks(page, "toml")]
    assert examples
    pytester.makepyfile("def test_nothing(): pass")
    for text in examples:
        pytester.makepyprojecttoml(text)
        pytester.runpytest("--strict-config").assert_outcomes(passed=1)
