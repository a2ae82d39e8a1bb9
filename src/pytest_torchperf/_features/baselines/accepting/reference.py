"""A test's reference, less what its baseline has accepted."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from ...._checks.references.comparable import platform_of
from ...._model.observation import Observation
from ...._model.results import MEASURED, Judged, finding
from ...._model.settings import Settings
from ...._session.hooks import Reference
from ..entry import Entry
from . import known, waivers


@dataclass(frozen=True)
class Accepting:
    #: The stored counts, or the comparison with a git ref.
    inner: Reference
    #: The test's entries, by measurement.
    entries: Mapping[str, Sequence[Entry]]
    settings: Settings
    #: The command that accepts a finding, unless it is the one that is running.
    to_know: str | None
    #: This run is to record the test's counts.
    records: bool
    #: With a git ref: the ids of the waivers that hold against it, the command that makes one,
    #: and why the baseline could not be read.
    holding: frozenset[str] | None = None
    to_waive: str | None = None
    error: str | None = None

    def counts_one_offs(self) -> bool:
        return self.records or self.inner.counts_one_offs()

    def stored(self, name: str) -> list[Observation]:
        return [] if self.records else self.inner.stored(name)

    def time_limit(self, observe: Callable[[], Observation]) -> float | None:
        return self.inner.time_limit(observe)

    def compare(self, judged: list[Judged], *, strict: bool) -> list[Judged]:
        compared = self.inner.compare(list(map(self._less_known, judged)), strict=strict)
        if self.error is not None:
            text = "known findings and waivers were not applied"
            unread = finding(MEASURED, "inconclusive", text, *self.error.splitlines())
            compared[0] = compared[0].adding(unread)
        return list(map(self._less_waived, compared))

    def _less_known(self, own: Judged) -> Judged:
        entries = self.entries.get(own.seen.name, ())
        troubled = any(each.verdict in known.TROUBLES for each in own.findings)
        if not troubled and not any(each.known for each in entries):
            return own
        rest = own.result(), known.known_in(entries), self.settings, self.to_know
        findings = (known.judged(each, *rest, offer=self.records) for each in own.findings)
        own = replace(own, findings=tuple(findings))
        here = {} if self.records else known.known_in(known.alike(entries, platform_of(own.seen)))
        return own.adding(*known.cures(here, own.result()))

    def _less_waived(self, own: Judged) -> Judged:
        if self.holding is None:
            return own
        stored = (each.waivers.items() for each in self.entries.get(own.seen.name, ()))
        held = {metric: w for items in stored for metric, w in items if w.id in self.holding}
        findings = (waivers.judged(each, held, self.to_waive) for each in own.findings)
        return replace(own, findings=tuple(findings))
