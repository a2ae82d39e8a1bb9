"""What a rule is given, and the parts that it builds its findings from."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from .._model.metrics import METRICS, badness
from .._model.observation import Observation
from .._model.results import Finding, Verdict, finding
from .._model.settings import Limit, Settings
from .._model.units import show


@dataclass(frozen=True)
class Explanation:
    causes: Sequence[str] = ()
    cure: str = ""
    remarks: Sequence[str] = ()
    #: What is to blame; the same in each measurement that saw one fault.
    culprit: str = ""
    #: The source lines that the causes name, as "file.py:12".
    places: Sequence[str] = ()
    #: Why it is no fault after all.
    harmless: str | None = None

    @property
    def lines(self) -> list[str]:
        return [*self.causes, *filter(None, [self.cure]), *self.remarks]

    def on(self, found: Finding) -> Finding:
        """The finding, with this after its own causes."""
        found = replace(found, causes=(*found.causes, *self.causes), cure=self.cure)
        return replace(found, culprit=self.culprit, places=tuple(self.places)).noting(*self.remarks)


@dataclass(frozen=True)
class Case:
    """One metric of one measurement."""

    seen: Observation
    metric: str
    settings: Settings
    #: Other test processes may have been using the processors.
    crowded: bool
    explain: Callable[[], Explanation]

    @functools.cached_property
    def limit(self) -> Limit | None:
        return self.settings.limit(self.metric, self.seen.name)

    @property
    def value(self) -> float:
        return self.seen.metrics[self.metric]

    def say(
        self, verdict: Verdict, text: str, *more: str, limit: float | None = None
    ) -> list[Finding]:
        headline = f"{self.metric} {show(self.metric, self.value)}{text}"
        found = finding(self.metric, verdict, headline, *more, value=self.value, limit=limit)
        return [found if verdict == "pass" else self.explain().on(found)]

    def held_to(self, bound: float, source: str, doubt: str | None = None) -> list[Finding]:
        """`doubt` is what else could have put the value over its bound."""
        shown = f"{show(self.metric, bound)} ({source})"
        good, bad = (
            ("at least", "under") if METRICS[self.metric].more_is_better else ("within", "over")
        )
        if badness(self.metric, self.value) <= badness(self.metric, bound):
            return self.say("pass", f" is {good} {shown}", limit=bound)
        if doubt:
            return self.say("inconclusive", f" is {bad} {shown}", doubt, limit=bound)
        return self.say("fail", f" is {bad} {shown}", limit=bound)
