"""One test's measuring, from its first measurement to its verdict."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

import pytest

from .._checks.unused_limits import judge_coverage, report_errors
from .._measure.meter import Meter
from .._measure.watch.watch import Watch
from .._model.pacing import Pacer
from .._model.record import Record
from .._model.results import describe
from .._model.settings import Settings
from .._reports.text import for_terminal
from .extension import Extension, Measured
from .payload import Payload
from .progress import Progress


class TestRun:
    def __init__(
        self,
        item: pytest.Item,
        settings: Settings,
        extensions: Sequence[Extension],
        progress: Progress,
    ) -> None:
        self._item, self._settings, self._extensions = item, settings, extensions
        self._watch: Watch | None = None
        self.payload: Payload | None = None
        #: Failed findings that did not fail the test, for its report.
        self.aside = ""
        offered = (extension.pacer(item) for extension in extensions)
        function = getattr(item, "function", None)
        self.meter = Meter(
            settings,
            pacer=next((pacer for pacer in offered if pacer is not None), Pacer()),
            test_code=getattr(function and inspect.unwrap(function), "__code__", None),
            time_limit=self._time_limit,
            announce=lambda text: progress.say(f"{item.nodeid}: {text}"),
        )

    def _time_limit(self, record: Record) -> float | None:
        limits = (each.time_limit(self._item, self._settings, record) for each in self._extensions)
        return min((limit for limit in limits if limit is not None), default=None)

    def begin(self, *, watch: bool) -> None:
        if watch:
            self._watch = Watch(self.meter, getattr(self._item, "funcargs", {}))

    def stop_watching(self) -> None:
        """The test asked for the fixture by name while running, so only that measures."""
        if self._watch is not None:
            self._watch.abandon()
            self._watch = None

    def conclude(self, body_passed: bool) -> str | None:
        """Judge what was measured. Returns the failure's text if the test is to fail."""
        records = self.meter.finish()
        self.close()
        strict = self._item.config.getoption("torchperf_strict")
        errors = self.meter.errors
        # Before the reviews, so that the other ranks hear of them.
        report_errors(records, errors.first, strict=strict)
        errors.first.clear()
        measured = Measured(self._item, self.meter.settings, records, body_passed)
        for extension in self._extensions:
            errors.guard("comparing the results", extension.review, measured)
        empty = body_passed and judge_coverage(records, self._settings, strict=strict)
        report_errors(records, errors.first, strict=strict)
        failures = (
            describe(record.name, found)
            for record in records
            for found in record.findings
            if found.verdict == "fail"
        )
        text = for_terminal("\n".join(failures))
        fails = bool(text) and body_passed and self._settings.mode == "gate"
        self.aside = "" if fails else text
        snapshots = {record.name: record.snapshot() for record in records}
        self.payload = Payload(
            [record.result() for record in records],
            {name: snapshot for name, snapshot in snapshots.items() if snapshot is not None},
            next((record.environment for record in reversed(records) if record.environment), None),
            body_passed=body_passed,
            gate_failed=fails,
            empty=empty,
        )
        return text if fails else None

    def close(self) -> None:
        self._watch = None
        self.meter.close()
