"""Hands a run's results to the report formats when it ends."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from . import roles
from .transport import RESULTS

if TYPE_CHECKING:
    from .._reports.document import Report


def _checked_folder(config: pytest.Config) -> Path | None:
    given = config.getoption("torchperf_report_dir")
    if given is None and not config.getoption("torchperf_report"):
        return None
    from .._reports import folder
    from .._reports.document import ReportError

    if given == "":
        raise pytest.UsageError("torchperf: --torchperf-report-dir is empty. Accepted: a folder")
    # Fixed now, because tests may change the working directory.
    path = config.invocation_params.dir / os.path.expanduser(given or folder.DEFAULT)
    try:
        folder.check(path)
    except ReportError as error:
        raise pytest.UsageError(f"torchperf: {error}") from None
    return path


class Reporter:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._folder = _checked_folder(config)

    def _report(self) -> Report:
        from .._reports.document import Report

        results = self._config.stash[RESULTS]
        seen = [each.environment for each in results.payloads.values() if each.environment]
        return Report(list(results.tests.values()), seen[-1:])

    def pytest_sessionfinish(self) -> None:
        if self._folder is not None:
            from .._reports import folder

            folder.write(self._report(), self._folder)


def register(config: pytest.Config) -> None:
    if roles.writes(config):
        config.pluginmanager.register(Reporter(config), "torchperf-reporter")
