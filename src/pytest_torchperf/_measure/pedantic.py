"""Calls that another tool makes and times. They are followed from between its rounds."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from .._model.metrics import INSPECTED
from .._probes import models
from .._probes.clock import Mark, lap
from . import plans
from .caller import Caller
from .recording import Recording


@contextlib.contextmanager
def undisturbed(recording: Recording, name: str) -> Iterator[None]:
    """Nothing of ours runs inside the other tool's clock, and the machine is this test's."""
    tools = recording.tools
    with tools.pacer.section(name), recording.pause_watching(), tools.withdrawn():
        yield


class Rounds:
    def __init__(
        self, recording: Recording, name: str, *, warmup_rounds: int, iterations: int
    ) -> None:
        self._tools, self._iterations = recording.tools, iterations
        self.recorder = recording.record(plans.pedantic(warmup_rounds, iterations), name)
        self.recorder.open()

    def given(self, *values: object) -> None:
        """The function and its arguments, which lead to the weights."""
        for model in self._tools.errors.guard("finding the model", models.reachable, *values) or ():
            self.recorder.scope.models.add(model)
            self._tools.models.add(model)

    def add(self, start: Mark, end: Mark, seconds: float) -> None:
        """One round, which lay between the marks and took `seconds` on the other tool's clock."""
        with self._tools.clock:
            spent = lap(start, end)
            self.recorder.begin(start, calls=self._iterations)
            self.recorder.end(
                end, net_s=(seconds - spent.startup_s - spent.compile_s) / self._iterations
            )

    @property
    def needs_inspection(self) -> bool:
        return any(
            self._tools.settings.limit(metric, self.recorder.scope.name)
            for metric in (*INSPECTED, "python_calls")
        )

    def inspect(self, caller: Caller) -> None:
        """Count the work of one more call."""
        __tracebackhide__ = True
        scope = self.recorder.scope
        scope.plan = replace(scope.plan, inspections=1)
        caller.call(self.recorder)
        if self._tools.settings.limit("python_calls", scope.name):  # they need a call of their own
            caller.call(self.recorder)

    def finish(self) -> None:
        with self._tools.clock:
            self.recorder.close()
            self._tools.errors.guard("completing a measurement", self.recorder.finish)
