"""Takes one pair of processes through its tests, and notes what became of each."""

from __future__ import annotations

import os
import random
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic

from ..._children.messages import Collected, Run
from ..._children.process import Child, LostError, Patience
from .alternate import Side, run_test
from .starting import Starter
from .verdicts.comparison import TestComparison
from .verdicts.outcome import Outcome, dropped, impostor

#: Until a test has run once, only a very long silence, or a long one without work, is a hang.
UNKNOWN_PACE = Patience(total_s=600.0, idle_s=120.0)
#: After that, a side has this long plus a multiple of the longest that either side has needed.
GRACE_S = 30.0
_PACE_FACTOR = 10


@dataclass
class ComparedTest:
    """One test in the comparison."""

    key: str
    file: str
    case: TestComparison
    #: How long a side may stay silent, where the user has limited the test's duration.
    timeout_s: float | None = None
    #: Why it takes no further part.
    trouble: Outcome | None = None
    known: tuple[set[str], set[str]] = field(default_factory=lambda: (set(), set()))
    #: The ref's side runs today's tests on its code; it could, if it cannot run its own.
    borrowed: bool = False
    may_borrow: bool = False

    @property
    def lost_at_ref(self) -> bool:
        return self.trouble is not None and self.trouble.verdict == "no_baseline"

    def borrow_if_lost(self) -> None:
        if self.lost_at_ref and self.may_borrow and not (self.borrowed or self.case.runs):
            self.borrowed, self.trouble, self.known = True, None, (set(), set())

    @property
    def open(self) -> bool:
        return self.trouble is None and self.case.open


class PairRunner:
    """What it learns of the tests' pace holds for the next pair."""

    def __init__(self, reference: str, starter: Starter) -> None:
        self._reference, self._starter = reference, starter
        # Its own generator: the tests, or a plugin, may have seeded the global one.
        self._chance = random.Random(os.urandom(16))
        self.threads = 1
        #: The longest that a side has needed for a test. Any other may come to pay for the
        #: shared fixtures and imports that it paid for.
        self._longest_s = 0.0
        #: What the latest pair took to start, for each of its tests.
        self._start_s = 0.0

    def run(self, children: list[Child], group: list[ComparedTest]) -> list[ComparedTest] | None:
        """None: these forks are not as fresh processes would be, and ran nothing."""
        started = monotonic()
        try:
            sides = self._collected(children)
        except LostError as lost:
            for entry in group:
                entry.trouble = self._lost(lost, children, "before any test ran")
            return []
        if children[0].forked and not self._starter.is_faithful(sides):
            return None
        self._start_s = (monotonic() - started) / len(group)
        group, seed = self._shared_by(sides, group), self._chance.randrange(1, 2**31)
        for place, entry in enumerate(group):
            following = group[place + 1 :]
            key, case = following[0].key if following else None, entry.case
            order = Run(entry.key, key, seed, not case.runs, profiled=case.suspected())
            if not self._test(children, entry, order):
                return following
        for child in children:
            child.tell(Run())
        for child in children:
            child.wait()
        return []

    def _collected(self, children: list[Child]) -> list[Collected]:
        started = monotonic()
        ours = children[1].hear(UNKNOWN_PACE)
        theirs = children[0].hear(Patience(GRACE_S + _PACE_FACTOR * (monotonic() - started)))
        for child in children:
            child.pause()
        assert isinstance(theirs, Collected)
        assert isinstance(ours, Collected)
        return [theirs, ours]

    def _shared_by(self, sides: list[Collected], group: list[ComparedTest]) -> list[ComparedTest]:
        """The tests that both sides have."""
        for index, message in enumerate(sides):
            collected = set(message.tests)
            for entry in group:
                # Asked first, since another version's code may be why a test was not collected.
                if message.stray:
                    entry.trouble = impostor(self._reference, message.stray)
                elif entry.trouble is None and entry.key not in collected:
                    error = message.errors.get(entry.file) or message.errors.get("")
                    absent = "the test is new" if index == 0 else "the test's id is not repeatable"
                    why = f"could not collect it: {error}" if error else f"lacks it: {absent}"
                    entry.trouble = dropped(self._reference, index, why)
        return [entry for entry in group if entry.trouble is None]

    def _test(self, children: list[Child], entry: ComparedTest, order: Run) -> bool:
        """Whether the pair is fit for another test."""

        def patience(index: int) -> Patience:
            if entry.timeout_s:
                return Patience(entry.timeout_s)
            if index == 1 and not entry.case.runs:
                return UNKNOWN_PACE
            pace_s = max(self._longest_s, sides[1].active_s)
            return Patience(GRACE_S + _PACE_FACTOR * pace_s)

        sides = [Side(children[i], partial(patience, i), entry.known[i]) for i in (0, 1)]
        try:
            run = run_test(sides, entry.case, order, self._chance, self._start_s)
        except LostError as lost:
            at = next(side.at for side in sides if side.child is lost.child)
            entry.trouble = self._lost(lost, children, f"in `{at}`" if at else "in this test")
            if lost.child is children[1]:
                entry.trouble = replace(entry.trouble, died=not lost.hung, hung=lost.hung)
            return False
        self._longest_s = max(self._longest_s, *(side.active_s for side in sides))
        if stray := sides[0].ending.stray or sides[1].ending.stray:
            entry.trouble = impostor(self._reference, stray)
            return False
        for index, side in enumerate(sides):
            if side.ending.problem:
                entry.trouble = dropped(self._reference, index, side.ending.problem)
        first = not (entry.borrowed or entry.trouble or entry.case.runs)
        if first and entry.may_borrow and run.is_rewritten:
            entry.trouble = dropped(self._reference, 0, "measures something else")
        if entry.trouble is None:
            entry.case.add(run)
            self._starter.learn(*(side.ending.libraries for side in sides))
            timings = (seen.timing for side in run.snapshots for seen in side.values())
            self.threads = max([self.threads, *(each.threads for each in timings if each)])
        return True

    def _lost(self, lost: LostError, children: list[Child], where: str) -> Outcome:
        cause = f": {lost.error}" if lost.error and not lost.hung else ""
        what = f"{lost} {where}{cause}\n{lost.output}".rstrip()
        return dropped(self._reference, children.index(lost.child), what)
