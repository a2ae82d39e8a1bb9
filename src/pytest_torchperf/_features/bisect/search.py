"""Narrows a slowdown, or a rise in a count, down to one commit. It runs nothing itself."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol

from ..._checks.references.counts import EXACT
from ..._model.results import Finding
from ..._model.units import plural, show
from .commits import Commit, History
from .weights import Weights, odds_of

#: The likeliest commit is put to a full comparison with its parent once it holds this weight.
_LIKELY, _CERTAIN, _EXACT_ODDS = 0.8, 0.999, 1e12
#: So many commits may be put to it, and each that passes keeps this share of its weight.
_TRIES, _CLEARED = 4, 0.02
#: Readings before each, as a multiple of what a plain bisection would take.
_PATIENCE = 3
#: The first of several slowdowns is wanted, so a step of twice the tolerance is looked for. One
#: pair cannot see much less than this share, however fine the tolerance is.
_FINEST_STEP = 0.06


class Question(NamedTuple):
    test: str
    measurement: str
    metric: str

    @property
    def is_count(self) -> bool:
        return self.metric in EXACT


@dataclass(frozen=True)
class Comparison:
    """Of two commits. It holds only what could be compared."""

    findings: dict[Question, Finding] = field(default_factory=dict)
    #: By test, why nothing of it could be; and whether the earlier commit is to blame for any.
    lost: dict[str, str] = field(default_factory=dict)
    lost_earlier: bool = False

    def having(self, verdict: str) -> dict[Question, Finding]:
        return {key: found for key, found in self.findings.items() if found.verdict == verdict}

    def failed_tests(self) -> set[str]:
        return {each.test for each in self.having("fail")}


class Compare(Protocol):
    def __call__(
        self, earlier: Commit, later: Commit, tests: Collection[str], *, once: bool
    ) -> Comparison:
        """`once` is for one pair of processes, which settles counts and only hints at times."""


@dataclass(frozen=True)
class Suspect:
    """The change lies after `before`, in `commits`.

    "confirmed": a full comparison across them failed. "likely": it could not tell. "spread": each
    commit that was tried is within the tolerance of its parent, so they are only the likeliest.
    """

    before: Commit
    commits: list[Commit]
    status: Literal["confirmed", "likely", "spread"]
    step: Comparison
    merge: Commit | None = None

    @property
    def is_certain(self) -> bool:
        return self.status == "confirmed" and len(self.commits) == 1


@dataclass(frozen=True)
class Bisected:
    #: The good commit against the bad one.
    overall: Comparison
    #: The earliest comes last.
    suspects: list[Suspect]
    #: What could not be told of the commits before that one.
    doubts: dict[Question, Finding] = field(default_factory=dict)


def _step(found: Finding) -> float:
    """The rise that is looked for."""
    before, limit, value = found.before or 0, found.limit or 0, found.value or 0
    return min(value - before, max(2 * (limit - before), _FINEST_STEP * before))


def _clearest(failures: dict[Question, Finding]) -> Question:
    def clarity(key: Question) -> tuple[bool, float]:
        found = failures[key]
        return key.is_count, (found.value or 0) / (found.limit or 1)

    return max(failures, key=clarity)


class Search:
    def __init__(self, history: History, compare: Compare, say: Callable[[str], None]) -> None:
        self._history, self._compare, self._say = history, compare, say

    def _across(self, good: Commit, bad: Commit, tests: Collection[str]) -> Comparison:
        self._say(f"comparing {bad.short} with {good.short}")
        first = self._compare(good, bad, tests, once=True)
        if first.having("fail") or not first.findings:
            return first
        full = self._compare(good, bad, {each.test for each in first.findings}, once=False)
        return replace(full, lost=first.lost | full.lost)

    def run(self, good: Commit, bad: Commit, tests: Collection[str]) -> Bisected:
        overall = rest = self._across(good, bad, tests)
        suspects: list[Suspect] = []
        while failures := rest.having("fail"):
            lead = _clearest(failures)
            suspect = self._locate(self._history.line(good, bad), lead, rest)
            suspects.append(self._within_merge(suspect))
            # What else failed may have done so earlier, and times are open where a count has led.
            others = {key.test for key in failures if key != lead}
            others |= {key.test for key in rest.having("inconclusive") if lead.is_count}
            if suspect.before == good or not others:
                return Bisected(overall, suspects)
            bad, rest = suspect.before, self._across(good, suspect.before, others)
        return Bisected(overall, suspects, rest.having("inconclusive"))

    def _within_merge(self, suspect: Suspect) -> Suspect:
        merge = suspect.commits[0]
        for base, tip in self._history.branches(suspect.before, merge) * suspect.is_certain:
            self._say(f"{merge.short} is a merge, so its branch is next")
            inner = self.run(base, tip, suspect.step.failed_tests()).suspects
            if inner and inner[-1].is_certain:
                return replace(inner[-1], merge=merge)
        return suspect

    def _locate(self, line: list[Commit], lead: Question, overall: Comparison) -> Suspect:
        last, exact = len(line) - 1, lead.is_count
        self._say(
            f"looking among {plural(last, 'commit')} for the rise in {lead.metric} "
            f"of `{lead.measurement}` in {lead.test}"
        )
        weights, tried = Weights(last), list[int]()
        while len(tried) < 2 * (1 if exact else _TRIES):
            self._narrow(weights, line, lead, _step(overall.findings[lead]))
            fast, slow, _ = weights.likeliest()
            step = overall
            if slow - fast < last:
                self._say(f"comparing {line[slow].short} with {line[fast].short}")
                step = self._compare(line[fast], line[slow], overall.failed_tests(), once=exact)
            found, broken = step.findings.get(lead), fast if step.lost_earlier else slow
            if found is None and 0 < broken < last:
                weights.skip(broken)
            elif step.having("fail") or found is None or found.verdict == "inconclusive":
                commits = line[fast + 1 : slow + 1]
                return Suspect(
                    line[fast], commits, "confirmed" if step.having("fail") else "likely", step
                )
            else:
                weights.scale(fast, slow, _CLEARED)
                tried += [fast, slow]
        return Suspect(line[min(tried)], line[min(tried) + 1 : max(tried) + 1], "spread", overall)

    def _narrow(self, weights: Weights, line: list[Commit], lead: Question, step: float) -> None:
        readings, enough = (
            _PATIENCE * len(line).bit_length(),
            _CERTAIN if lead.is_count else _LIKELY,
        )
        while readings and weights.likeliest()[2] < enough:
            commit = line[index := weights.most_telling()]
            compared = self._compare(line[0], commit, [lead.test], once=True)
            found = compared.findings.get(lead)
            if found is None or found.value is None:
                why = compared.lost.get(lead.test, f"its {lead.metric} cannot be compared")
                self._say(f"  {commit.short} skipped: {why}")
                weights.skip(index)
                continue
            if lead.is_count:
                odds = _EXACT_ODDS if found.verdict == "fail" else 1 / _EXACT_ODDS
                reading = show(lead.metric, found.value)
            else:
                rise = found.value - (found.before or 0)
                odds, readings = odds_of(rise / step), readings - 1
                reading = f"{rise / found.before:+.1%}" if found.before else show("time", rise)
            self._say(f"  {commit.short} {lead.metric} {reading}")
            weights.scale(0, index, odds)
