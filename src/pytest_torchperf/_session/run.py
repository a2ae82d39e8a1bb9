"""One test, from its first measurement to its verdict, in the order in which that happens."""

from __future__ import annotations

import inspect
from dataclasses import replace

import pytest

from .._checks import unused_limits
from .._checks.judge import error_findings, judge
from .._checks.predictions import as_predicted
from .._measure.recording import Recording
from .._measure.watch.watch import Watch
from .._model.errors import ProbeErrors
from .._model.pacing import Pacer
from .._model.results import Judged
from .._model.settings import Settings
from .._probes.instruments import Instruments
from .._reports.story import told
from .._reports.text import for_terminal
from .blamed import located
from .hooks import Reference
from .payload import Payload
from .progress import Progress
from .roles import CHILD


class TestRun:
    def __init__(self, item: pytest.Item, settings: Settings, progress: Progress) -> None:
        self._item, self._hook, self._progress = item, item.config.hook, progress
        self._pacer: Pacer = self._hook.pytest_torchperf_pacer(item=item) or Pacer()
        self._strict: bool = item.config.getoption("torchperf_strict")
        self.recording = self._record(settings)
        #: Set by `conclude`: the measurements, the report's payload, and failures that only warn.
        self.judged: list[Judged] = []
        self.payload: Payload | None = None
        self.aside = ""

    def _record(self, settings: Settings) -> Recording:
        self._settings, item = settings, self._item
        function = getattr(item, "function", None)
        code = getattr(function and inspect.unwrap(function), "__code__", None)
        say = self._progress.say
        tools = Instruments(settings, self._pacer, code, lambda text: say(f"{item.nodeid}: {text}"))
        reference = tools.errors.guard("comparing", self._reference)
        compared = self._pacer.counts_one_offs or bool(reference and reference.counts_one_offs())
        if reference is not None:
            tools.stored, tools.time_limit = reference.stored, reference.time_limit
        return Recording(tools, compared=compared)

    def _reference(self) -> Reference | None:
        found: Reference | None = self._hook.pytest_torchperf_reference(
            item=self._item, settings=self._settings
        )
        return found

    def begin(self) -> None:
        """The body is about to run. A test that has no fixture is watched."""
        tools = self.recording.tools
        if self._settings.watched:
            with tools.clock:
                funcargs = getattr(self._item, "funcargs", {})
                tools.errors.guard(
                    "starting to watch", lambda: Watch(self.recording, funcargs).begin()
                )

    def stop_watching(self) -> Recording:
        """The test has asked for a fixture that measures, so only that does."""
        if self._settings.watched:
            self.recording.close()
            self.recording = self._record(replace(self._settings, watched=False))
        self.recording.tools.habits.start()  # a mistake may come before the first measurement
        return self.recording

    def conclude(self, body_passed: bool) -> str | None:
        """Returns the failure's text if the test is to fail."""
        settings, strict, tools = self._settings, self._strict, self.recording.tools
        observations = self.recording.finish()
        self.recording.close()

        tools.note_missed_names()
        met = tools.errors.first
        judged = judge(observations, settings, met, crowded=self._pacer.crowded, strict=strict)
        errors = ProbeErrors({} if judged else met)
        join = self._hook.pytest_torchperf_join
        judged = (
            errors.guard("joining the ranks", join, judged=judged, body_passed=body_passed)
            or judged
        )
        # What a broken test measured is partial, and its own error says more.
        if body_passed and judged and (reference := errors.guard("comparing", self._reference)):
            judged = errors.guard("comparing", reference.compare, judged, strict=strict) or judged

        results = [each.result() for each in judged]
        empty = body_passed and unused_limits.is_empty(results)
        more = unused_limits.unused(results, settings, strict=strict) if body_passed else []
        first = results[0].name if results else None
        more += [(first, found) for found in error_findings(errors.first, strict=strict)]
        results = unused_limits.placed(results, more)
        if settings.dry_run:
            from .._measure.fake.tensors import TRACERS

            results = as_predicted(results, settings.dry_run, TRACERS[-1].refusal)
        results = located(results, self._item.config.rootpath, self._item.path)

        failures = (
            (each.name, f) for each in results for f in each.findings if f.verdict == "fail"
        )
        text = for_terminal(told(list(failures)))
        fails = bool(text) and body_passed and settings.mode == "gate"
        self.judged, self.aside = judged, "" if fails else text
        config = self._item.config
        # Only an update, and the process that started this one, read the evidence.
        updates = config.getoption("torchperf_update") or config.getoption("torchperf_accept")
        read = judged if updates or CHILD in config.stash else []
        self.payload = Payload(
            results,
            {each.seen.name: each.seen.portable() for each in read if each.seen.metrics},
            judged[-1].seen.environment if judged else None,
            body_passed=body_passed,
            gate_failed=fails,
            empty=empty,
        )
        return text if fails else None
