"""Adds pairs of processes until every verdict is in, or the time is up."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import monotonic

from ..._children.process import Launch
from ..._model.units import plural, seconds
from ..._probes.system.machine_load import usable_cores
from .one_pair import ComparedTest, PairRunner
from .starting import Starter
from .verdicts.decision import MOST_PAIRS, common_spread, share_risk
from .verdicts.findings import conclude
from .verdicts.outcome import Outcome

#: Unless the user gives a budget, pairs are added for this long, plus
#: this many times what the first one took.
BUDGET_S = 60.0
_BUDGET_PAIRS = 6
#: A tolerance finer than this needs more pairs, so it stretches the budget, up to threefold.
_USUAL_TOLERANCE, _MOST_STRETCH = math.log(1.03), 3
#: The reference's launch and the working tree's, for the given test files, `borrowed` or not.
Launcher = Callable[[Sequence[str], bool], Sequence[Launch]]


def _look(entries: Sequence[ComparedTest], *, last: bool = False) -> None:
    questions = [asked for each in entries for asked in each.case.questions.values()]
    steady = [asked.readings for asked in questions if asked.steady]
    risks = share_risk(len(steady), len(questions) - len(steady))
    common = common_spread(steady)
    for entry in entries:
        if last or entry.trouble is None:
            entry.case.look(*risks, common, last=last)


def _stretch(waiting: Sequence[ComparedTest]) -> float:
    finest = max(min(entry.case.finest() for entry in waiting), _USUAL_TOLERANCE / _MOST_STRETCH)
    return max(1.0, _USUAL_TOLERANCE / finest)


class Campaign:
    def __init__(
        self,
        reference: str,
        launcher: Launcher,
        starter: Starter,
        say: Callable[[str], None],
        budget_s: float | None = None,
    ) -> None:
        self._reference, self._launcher, self._starter = reference, launcher, starter
        self._say, self._budget_s = say, budget_s
        self._runner = PairRunner(reference, starter)
        self.pairs = 0
        #: The side that is started first, which is the luckier one. They take turns at that.
        self._first = os.urandom(1)[0] % 2
        #: Why no more pairs were added.
        self._stop = ""

    def run(self, entries: Sequence[ComparedTest]) -> None:
        started, budget_s = monotonic(), None
        self._stop = f"{MOST_PAIRS} pairs could not tell it from the tolerance"
        while self.pairs < MOST_PAIRS and (waiting := [each for each in entries if each.open]):
            limit_s = math.inf if budget_s is None else budget_s * _stretch(waiting)
            if self.pairs and self._budget_s is not None:
                limit_s = self._budget_s
            if monotonic() - started > limit_s:
                self._stop = f"torchperf_against_budget ({seconds(limit_s)}) ran out"
                break
            self.pairs += 1
            left = f"{len(waiting)} of {plural(len(entries), 'test')} open"
            self._say(f"against {self._reference}: pair {self.pairs}, {left}")
            self._first ^= 1
            self._starter.begin_round(spare_processor=usable_cores() > self._runner.threads)
            self._round([each for each in waiting if not each.borrowed])
            for entry in waiting:
                entry.borrow_if_lost()
            self._round([each for each in waiting if each.borrowed])
            _look(entries)
            if budget_s is None:
                budget_s = BUDGET_S + _BUDGET_PAIRS * (monotonic() - started)
        _look(entries, last=True)

    def _round(self, entries: list[ComparedTest]) -> None:
        shared = [each for each in entries if not each.case.settings.isolate]
        for group in (shared, *([each] for each in entries if each.case.settings.isolate)):
            while group:
                group = self._pair(group)

    def outcome(self, entry: ComparedTest, unseen: Sequence[str] = ()) -> Outcome:
        trouble = entry.trouble or Outcome(reason=self._stop)
        if entry.borrowed and entry.lost_at_ref:
            trouble = replace(trouble, reason=f"given today's tests, {trouble.reason}")
        if not entry.case.runs or trouble.verdict == "fail":
            return trouble
        measurements = conclude(entry.case, self._reference, trouble.reason, unseen)
        # A side that hangs in a later pair would hang the usual run as well.
        absent = f"{self._reference} has no measurement of this name"
        reason = trouble.reason if trouble.hung else absent
        return Outcome(measurements, reason=reason, died=trouble.died, hung=trouble.hung)

    def _pair(self, group: list[ComparedTest], *, fresh: bool = False) -> list[ComparedTest]:
        """Run these tests in one pair. Returns those still to run, if a side was lost."""
        launches = self._launcher(list(dict.fromkeys(e.file for e in group)), group[0].borrowed)
        fresh = fresh or group[0].case.settings.isolate
        runs = {entry.key: len(entry.case.runs) for entry in group}
        children = self._starter.start(launches, self._first, fresh=fresh)
        with contextlib.ExitStack() as stack:
            for child in children:
                stack.callback(child.close)
            left = self._runner.run(children, group)
        if left is None:
            return self._pair(group, fresh=True)
        speculative = children[0].forked and self._starter.speculative
        if speculative and any(e.lost_at_ref or (e.trouble and e.case.runs) for e in group):
            # These ran in the first pair, so the libraries' early import may be to blame.
            self._starter.give_up()
            for entry in group:
                entry.trouble = None
            return [entry for entry in group if len(entry.case.runs) == runs[entry.key]]
        return left
