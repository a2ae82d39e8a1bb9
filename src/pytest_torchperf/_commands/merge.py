"""`merge`: one report from the shards of a CI run."""

from __future__ import annotations

import argparse
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from .._reports import folder, github, terminal, triage
from .._reports.document import Report, ReportError, join, read
from .._reports.text import for_terminal
from .._reports.traces import with_traces_moved
from .console import FAILED, refuse, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exits with 1 if a measured test failed or a run ended early, 2 if a file is unusable."
    )
    sources = "a results.json, or a folder to search for them"
    parser.add_argument("results", nargs="+", type=Path, metavar="RESULTS", help=sources)
    flags = "-o", "--output", "--torchperf-report-dir"
    target = "where to write the report (default: %(default)s)"
    parser.add_argument(*flags, type=Path, default=Path(folder.DEFAULT), metavar="DIR", help=target)


def _reports(given: Path, merged: Path | None, errors: list[str]) -> dict[Path, Report]:
    """The reports in a file or a folder. `merged` is the output, unless it was asked for."""
    searched = given.is_dir()
    files = sorted(given.rglob("results.json")) if searched else [given]
    known, reports = len(errors), {}
    for file in files:
        try:
            report = read(file)
        except ReportError as error:
            errors.append(str(error))
            continue
        if not searched or file.resolve() != merged:
            reports[file.resolve()] = report
        elif not report.merged:
            errors.append(
                f"{file} holds a run's own results, which the merged report would replace. "
                "Choose another folder with -o, or delete that file."
            )
    if not reports and len(errors) == known:
        errors.append(f"{given} holds no results.json")
    # An earlier merge's output lying among the shards would count every test twice.
    return {file: report for file, report in reports.items() if not report.merged} or reports


def _read(paths: Sequence[Path], output: Path) -> Report:
    """Names every file that cannot be used, not just the first."""
    merged = (output / "results.json").resolve()
    asked_for = any(each.resolve() in (merged, merged.parent) for each in paths)
    reports: dict[Path, Report] = {}
    errors: list[str] = []
    for given in paths:
        try:
            reports |= _reports(given, None if asked_for else merged, errors)
        except OSError as error:
            errors.append(str(error))
    if errors:
        raise ReportError("\n".join(errors))
    folder.check(output)
    shards = enumerate(reports.items(), 1)
    return join({at: with_traces_moved(each, at.parent, output, n) for n, (at, each) in shards})


def run(arguments: argparse.Namespace) -> int:
    try:
        report = _read(arguments.results, arguments.output)
        folder.write(report, arguments.output)
    except ReportError as error:
        return refuse(error)
    summary = terminal.full(report, shutil.get_terminal_size().columns, causes=True)
    page = for_terminal(f"Report: {arguments.output / 'index.html'}")
    commands = github.publish(report, Path.cwd(), os.environ)
    say("\n".join([*(line.text for line in summary), page, *commands]))
    failed = "failed" in triage.tally(triage.entries(report))
    return FAILED if failed or report.incomplete else 0
