"""Has one side run its tests again, alone, and gathers their traces."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..._children.messages import Block, Collected, Ended, Run, Turn
from ..._children.orders import TRACE
from ..._children.process import Child, Launch, LostError, Patience
from ..._model.results import TestResult
from ..._model.traces import LONGEST_S, Trace
from ..against.comparer import Comparer
from ..against.one_pair import UNKNOWN_PACE

#: These hold whatever the test does. A longer one's trace would be too large to open.
_OPEN_ENDED = ("test", "epochs", "phase")
#: More than a trace takes of a loop, even if a step or two compile.
_LOOP_STEPS = 10


@dataclass(frozen=True)
class Wanted:
    result: TestResult
    key: str
    file: str
    isolated: bool
    timeout_s: float | None

    def untraced(self) -> list[str]:
        """A test's body and its epochs are best seen in the steps inside them."""
        every = self.result.measurements
        repeats = any(each.details.calls and each.kind not in _OPEN_ENDED for each in every)
        return [
            each.name
            for each in every
            if each.kind in _OPEN_ENDED
            and (each.metrics.get("time", 0) > LONGEST_S or (repeats and each.kind != "phase"))
        ]


class Tracing:
    def __init__(self, comparer: Comparer, launcher: Callable[[Sequence[str]], Launch]) -> None:
        self._starter, self._scratch, self._launcher = comparer.starter, comparer.scratch, launcher
        #: By test id: its traces by measurement; or what its process did instead.
        self.traces: dict[str, dict[str, Trace]] = {}
        self.problems: dict[str, str] = {}

    def run(self, tests: Sequence[Wanted]) -> None:
        shared = [each for each in tests if not each.isolated]
        for waiting in (shared, *([each] for each in tests if each.isolated)):
            while waiting:
                self._visit(waiting)

    def _visit(self, waiting: list[Wanted]) -> None:
        """Takes from `waiting` the tests that one process gets through."""
        launch = self._launcher(list(dict.fromkeys(each.file for each in waiting)))
        launch = replace(launch, environment={**launch.environment, TRACE: "1"})
        [child] = self._starter.start([launch], 0, fresh=waiting[0].isolated)
        concerned = len(waiting)
        with contextlib.closing(child):
            try:
                collected = child.hear(UNKNOWN_PACE)
                assert isinstance(collected, Collected)
                if child.forked and not self._starter.is_faithful([collected, collected]):
                    return
                concerned = 1
                while waiting:
                    self._test(child, collected, *waiting[:2])
                    del waiting[0]
                child.tell(Run())
                child.wait()
            except LostError as lost:
                why = f"{lost}: {lost.error}" if lost.error else str(lost)
                self.problems |= {each.result.id: why for each in waiting[:concerned]}
                del waiting[:concerned]

    def _test(
        self, child: Child, collected: Collected, test: Wanted, following: Wanted | None = None
    ) -> None:
        if collected.stray or test.key not in collected.tests:
            why = collected.stray or collected.errors.get(test.file, "its id is not repeatable")
            self.problems[test.result.id] = f"could not collect it: {why}"
            return
        order = Run(test.key, following.key if following else None)
        child.tell(replace(order, trace_to=str(self._scratch.folder()), untraced=test.untraced()))
        patience = Patience(test.timeout_s) if test.timeout_s else UNKNOWN_PACE
        begun: set[str] = set()
        while isinstance(said := child.hear(patience), Turn):
            # The rest of the last loop is of no use.
            ends = said.name in begun and said.name == test.result.measurements[-1].name
            child.tell(Block(sys.maxsize if said.name in begun else _LOOP_STEPS, True, ends))
            begun.add(said.name)
        assert isinstance(said, Ended)
        self.traces[test.result.id] = said.traces
        if said.problem:
            self.problems[test.result.id] = said.problem
