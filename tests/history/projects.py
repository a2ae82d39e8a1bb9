"""Git repositories with made-up baselines, and the commands as a user runs them."""

import os
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple

import pytest
from markdown_it import MarkdownIt

# Loaded first inside an inner run, half of it would be dropped again by pytester.
import pytest_torchperf._commands.history  # noqa: F401
from pytest_torchperf.__main__ import main
from pytest_torchperf._features.baselines.entry import Entry, Origin
from pytest_torchperf._features.baselines.format import dump
from pytest_torchperf._model.evidence import Cost, Work

X86 = Origin("cpu", "x86_64", "2.13.0", ("mkl",))
HOSTILE = "<script>alert(1)</script>|`*_[x](y) @all \x1b[31m\r::error::no ##[error]\u202e\"'&\\"


def entry(mlp=100, attention=300, *, inputs="4x8", origin=X86, counts=None, **rest):
    modules = {"mlp": Cost(1, mlp), "attention": Cost(1, attention)}
    work = Work(modules, {"addmm": Cost(2, mlp + attention)}, inputs=(inputs,))
    counts = {"flops": mlp + attention, "ops": 2, **(counts or {})}
    return Entry(work=work, environment=origin, counts=counts, **rest)


def on(**changes):
    return replace(X86, **changes)


class Printed(NamedTuple):
    status: int
    out: str
    err: str


class Page(HTMLParser):
    """The tags, the text and the tables' rows of some HTML."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.rows, self._in_cell = [], "", [], False
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th", "table")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data


def rendered(markdown):
    return Page(MarkdownIt().enable(["table", "strikethrough"]).render(markdown))


class Project:
    def __init__(self, folder, monkeypatch, capsys):
        self.folder, self._capsys = Path(folder), capsys
        for name in [name for name in os.environ if name.startswith("GIT_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(self.folder.parent))
        for role in ("AUTHOR", "COMMITTER"):
            monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
            monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.com")
            monkeypatch.setenv(f"GIT_{role}_DATE", "2026-01-02T12:00:00Z")
        self.folder.mkdir(exist_ok=True)
        monkeypatch.chdir(self.folder)
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.folder, check=True, capture_output=True)
        return done.stdout.decode().strip()

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def record(self, *entries, source="test_net.py", root=".", **tests):
        """`entries` are those of test_net's `forward`. Other tests have one each."""
        stored = {name: {"forward": [each]} for name, each in tests.items()}
        stored |= {"test_net": {"forward": list(entries)}} if entries else {}
        self.write(f"{root}/.torchperf/{source}.json", dump(stored))

    def commit(self, subject, *entries, **options):
        if entries or options:
            self.record(*entries, **options)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")[:7]

    def clone(self, depth):
        target = self.folder.with_name("clone")
        self.git(
            "clone", "-q", f"--depth={depth}", "--no-single-branch", self.folder.as_uri(), target
        )
        return target

    def __call__(self, *words):
        self._capsys.readouterr()
        status = main(words)
        return Printed(status, *self._capsys.readouterr())


@pytest.fixture(name="project")
def project_fixture(tmp_path, monkeypatch, capsys):
    return Project(tmp_path / "project", monkeypatch, capsys)
