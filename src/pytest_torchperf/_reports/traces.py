"""Brings the traces of several reports into the folder of the one that joins them."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from .._model.results import MeasurementResult
from .._model.traces import FOLDER, Trace
from .document import Report, ReportError


def with_traces_moved(report: Report, source: Path, target: Path, number: int) -> Report:
    """Shards may have run the same test, so each one's files get its `number`.

    A trace whose file was not kept with its results.json is left out.
    """

    def is_kept(trace: Trace) -> bool:
        file = source / trace.path
        return trace.is_in_report and file.is_file() and file.resolve().is_relative_to(source)

    def copied(trace: Trace) -> Trace:
        path = trace.path.replace("/", f"/{number}-")
        try:
            (target / FOLDER).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / trace.path, target / path)
        except OSError as error:
            raise ReportError(f"cannot copy a trace to {target}: {error}") from None
        return replace(trace, path=path)

    def moved(each: MeasurementResult) -> MeasurementResult:
        traces = list(map(copied, filter(is_kept, each.details.traces)))
        return replace(each, details=replace(each.details, traces=traces))

    tests = [
        replace(test, measurements=list(map(moved, test.measurements))) for test in report.tests
    ]
    return replace(report, tests=tests)
