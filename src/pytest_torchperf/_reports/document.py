"""A run's results as one value, and as the text of `results.json`."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._model.codec import ShapeError, decode, encode, to_text
from .._model.evidence import Environment
from .._model.files import read_at_most
from .._model.results import TestResult

#: Rises only when a reader of the previous format would misread the file. New keys do not count.
FORMAT = 1
GENERATOR = "pytest-torchperf"
#: About 80,000 measurements with their plots. A larger file is not read.
MOST_BYTES = 256 * 2**20
_OPTIONAL = ("incomplete", "unjudged", "merged", "other_failures")


class ReportError(Exception):
    """A report that cannot be read or written. The text names the file and the cause."""


@dataclass(frozen=True)
class Report:
    tests: list[TestResult]
    #: Where the tests ran: one entry for a run, more for shards on unlike machines.
    environments: list[Environment] = field(default_factory=list)
    #: Why tests may be missing, for each run that ended early.
    incomplete: list[str] = field(default_factory=list)
    #: Ids of the tests in which no metric could be judged.
    unjudged: list[str] = field(default_factory=list)
    #: Joined from the results of runs, and not one's own.
    merged: bool = False
    #: Ids of the tests that failed and were not measured.
    other_failures: list[str] = field(default_factory=list)


def to_json(report: Report) -> str:
    """One test to a line, so that the file is small and still can be searched and compared."""
    first, *others = encode(report.environments) or [{}]
    head = {"format": FORMAT, "generator": GENERATOR, "environment": first}
    optional = {"other_environments": others} | {key: getattr(report, key) for key in _OPTIONAL}
    head |= {key: value for key, value in optional.items() if value}
    lines = [f' "{key}": {json.dumps(value)},' for key, value in head.items()]
    tests = ",\n".join(f"  {to_text(test)}" for test in report.tests)
    return "\n".join(["{", *lines, ' "tests": [', tests, " ]", "}", ""])


@dataclass(frozen=True)
class _Stored(Report):
    other_environments: list[Environment] = field(default_factory=list)


def _whole(digits: str) -> float:
    """An integer too long for any float becomes infinity, which is then refused by its place."""
    return int(digits) if len(digits) < 300 else float("inf")


def from_json(content: bytes, name: str) -> Report:
    """Read a `results.json`. `name` is what an error calls it."""
    try:
        data = json.loads(content, parse_int=_whole)
    except (ValueError, RecursionError) as error:
        raise ReportError(f"{name} is not valid JSON, and may be truncated: {error}") from None
    version = data.get("format") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise ReportError(f"{name} is not a torchperf results.json: it has no format number")
    if version > FORMAT:
        found = f"{name} has format {version}, and this release reads format {FORMAT}"
        raise ReportError(f"{found}. Upgrade pytest-torchperf.")
    try:
        stored = decode(_Stored, data)
    except ShapeError as error:
        raise ReportError(f"{name} is not a torchperf results.json: {error}") from None
    environments = stored.other_environments
    # It only describes the machine, so an empty or partial one is no reason to refuse the tests.
    with contextlib.suppress(ShapeError):
        environments.insert(0, decode(Environment, data.get("environment")))
    return Report(stored.tests, environments, **{key: getattr(stored, key) for key in _OPTIONAL})


def read(file: Path) -> Report:
    try:
        return from_json(read_at_most(file, MOST_BYTES), str(file))
    except OSError as error:
        raise ReportError(f"cannot read {file}: {error.strerror or error}") from None


def _shard_names(files: Sequence[Path]) -> list[str]:
    """What tells each path from the others. A lone one needs no name."""
    paths = [file.parts for file in files]
    for end, rest in ((0, slice(1, None)), (-1, slice(-1))):
        while all(len(path) > 1 and path[end] == paths[0][end] for path in paths):
            paths = [path[rest] for path in paths]
    return ["/".join(path) if len(paths) > 1 else "" for path in paths]


def join(shards: Mapping[Path, Report]) -> Report:
    """All the tests of one or more runs. A test that ran in two of them is kept twice."""
    reports = list(shards.values())
    named = zip(_shard_names(list(shards)), reports, strict=True)
    every = [each for report in reports for each in report.environments]
    return Report(
        [replace(test, shard=test.shard or name) for name, each in named for test in each.tests],
        [each for index, each in enumerate(every) if each not in every[:index]],
        [reason for report in reports for reason in report.incomplete],
        [name for report in reports for name in report.unjudged],
        merged=True,
        other_failures=[name for report in reports for name in report.other_failures],
    )
