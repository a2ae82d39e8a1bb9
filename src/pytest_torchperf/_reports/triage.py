"""What matters most in a report: each test's standing, and the order from worst to best."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

from .._model.details import SizeResult
from .._model.metrics import METRICS
from .._model.results import (
    ADDABLE,
    INTERNAL_ERROR,
    MEASURED,
    NO_PAIRS,
    VERDICTS,
    Finding,
    MeasurementResult,
    TestResult,
    Verdict,
)
from .._model.units import distance, plural
from .accepted import accepted
from .addable import addable
from .document import Report
from .text import finite, plain

INTERNAL_TITLE = "Errors inside torchperf"
#: A test's standing and its words in a count, worst first.
STANDINGS = {
    "failed": "failed",
    "warned": "would fail",
    "inconclusive": "inconclusive",
    "unjudged": "not judged",
    "noted": "with notes",
    "passed": "passed",
    "xfailed": "failed as expected",
    "skipped": "skipped",
}
#: The metrics that a table shows first, when none of the others has failed.
_RANKS = {name: row.column for name, row in METRICS.items() if row.column}
_USUAL = sorted(_RANKS, key=_RANKS.__getitem__)


@dataclass(frozen=True)
class ReportedTest:
    test: TestResult
    standing: str
    #: Its place in the order in which the tests ran.
    number: int

    def findings(
        self, *verdicts: Verdict, internal: bool | None = None
    ) -> list[tuple[str, Finding]]:
        """Measurement name and finding, in the order of `verdicts`, the furthest over first.

        `internal` keeps only the plugin's own errors, or only the rest.
        """
        found = []
        for verdict in verdicts:
            own = self._by_verdict.get(verdict, ())
            kept = (p for p in own if internal in (None, p[1].metric == INTERNAL_ERROR))
            found += sorted(kept, key=lambda pair: -excess(pair[1]))
        return found

    @cached_property
    def _by_verdict(self) -> dict[Verdict, list[tuple[str, Finding]]]:
        table: dict[Verdict, list[tuple[str, Finding]]] = {}
        for each in self.test.measurements:
            for found in each.findings:
                table.setdefault(found.verdict, []).append((each.name, found))
        return table

    @property
    def has_notes(self) -> bool:
        """Beyond the note that nothing was judged, which lists of such tests stand for."""
        notes = [found.metric for _, found in self.findings("note")]
        return len(notes) > (self.standing == "unjudged" and MEASURED in notes)

    @property
    def cause_outside(self) -> str | None:
        """For a test that failed of itself, where to look."""
        if self.standing != "failed" or (self.findings("fail") and not self.test.reason):
            return None
        where = "in a fixture" if self.test.outcome == "error" else "in its own code"
        rest = "" if self.findings("fail") else ", not on a measurement"
        return f"It failed {where}{rest}; see pytest's output."


#: Tests, each with some of its findings and their measurements' names.
Listed = list[tuple[ReportedTest, list[tuple[str, Finding]]]]


@dataclass(frozen=True)
class Group:
    """Like findings: the one that stands for them, where it is from, and how many there are."""

    found: Finding
    test: str
    measurement: str
    #: As " and 2 more tests".
    others: str
    findings: int


def listed(tests: list[ReportedTest], *verdicts: Verdict, internal: bool = False) -> Listed:
    """The findings of these verdicts. Errors of the plugin's own are listed apart."""
    having = []
    for entry in tests:
        if own := entry.findings(*verdicts, internal=internal):
            having.append((entry, own))
    return having


def internal_errors(tests: list[ReportedTest]) -> Listed:
    return listed(tests, *VERDICTS, internal=True)


def groups(tests: Listed) -> list[Group]:
    """By metric, verdict and kind of measurement. The first of each stands for the rest."""
    alike: dict[object, list[tuple[ReportedTest, str, Finding]]] = defaultdict(list)
    for entry, findings in tests:
        kinds = {each.name: each.kind for each in entry.test.measurements}
        for name, found in findings:
            # Errors of the plugin's own share one metric, so only equal ones are alike.
            key = found.lines if found.metric == INTERNAL_ERROR else [found.verdict, kinds[name]]
            alike[(found.metric, *key)].append((entry, name, found))
    # A metric is shown for a second kind of measurement only after all the other metrics.
    turns: Counter[str] = Counter()
    rounds: dict[int, list[Group]] = defaultdict(list)
    for (entry, name, found), *rest in alike.values():
        more = len({other.number for other, _, _ in rest} - {entry.number})
        others = f" and {plural(more, 'more test')}" if more else ""
        rounds[turns[found.metric]].append(Group(found, entry.test.id, name, others, 1 + len(rest)))
        turns[found.metric] += 1
    return [group for each in rounds.values() for group in each]


def excess(found: Finding) -> float:
    """How many times over its limit. A rule with no figure, such as a leak, outranks any ratio."""
    ratio = found.value / found.limit if found.value is not None and found.limit else math.inf
    if found.metric in METRICS and METRICS[found.metric].more_is_better:
        ratio = 1 / ratio if 0 < ratio < math.inf else math.inf
    return math.inf if math.isnan(ratio) else ratio


def moved(found: Finding) -> float:
    """How far it is from its reference."""
    if found.before is None or found.value is None:
        return 0.0
    return distance(found.metric, found.before, found.value)


def _standing(test: TestResult, unjudged: bool) -> str:
    verdicts = {found.verdict for each in test.measurements for found in each.findings}
    holds = {
        "failed": test.outcome in ("failed", "error"),
        "xfailed": test.outcome == "xfailed",
        "warned": "fail" in verdicts,
        "skipped": test.outcome == "skipped",
        "inconclusive": "inconclusive" in verdicts,
        "unjudged": unjudged,
        "noted": "note" in verdicts,
    }
    return next((standing for standing, held in holds.items() if held), "passed")


def entries(report: Report) -> list[ReportedTest]:
    """Worst first."""
    named, runs = Counter(report.unjudged), Counter(test.id for test in report.tests)

    def unjudged(test: TestResult) -> bool:
        """If that is so in only some of its shards, their findings say which."""
        says_so = (f.metric == MEASURED for each in test.measurements for f in each.findings)
        return named[test.id] >= runs[test.id] or (test.id in named and any(says_so))

    ran = (ReportedTest(t, _standing(t, unjudged(t)), n) for n, t in enumerate(report.tests))
    return sorted(ran, key=severity)


def severity(entry: ReportedTest) -> tuple[int, float]:
    """A sort key that puts the worst first."""
    worst = max((excess(found) for _, found in entry.findings("fail")), default=0.0)
    return list(STANDINGS).index(entry.standing), -worst


def tally(tests: list[ReportedTest]) -> dict[str, int]:
    counts = Counter(entry.standing for entry in tests)
    return {standing: counts[standing] for standing in STANDINGS if counts[standing]}


def headline(report: Report, tests: list[ReportedTest]) -> str:
    """It starts with what failed the run, if no measured test did."""
    if "failed" in tally(tests):
        return _measured(tests)
    if others := len(report.other_failures):
        return f"{plural(others, 'unmeasured test')} failed. {_measured(tests, 'measured test')}"
    return "The run is incomplete. " * bool(report.incomplete) + _measured(tests)


def _measured(tests: list[ReportedTest], noun: str = "test") -> str:
    if not (counts := tally(tests)):
        return "No test was measured"
    worst, number = next(iter(counts.items()))
    if worst in ("noted", "passed"):
        worst, number = "passed", counts.get("noted", 0) + counts.get("passed", 0)
    share = "" if number == len(tests) else f"{number:,} of "
    return f"{share}{plural(len(tests), noun)} {STANDINGS[worst]}"


def counts_in_words(tests: list[ReportedTest]) -> str:
    return ", ".join(f"{number:,} {STANDINGS[key]}" for key, number in tally(tests).items())


def verdict(findings: list[Finding]) -> Verdict | None:
    """The one that speaks for them all."""
    return min((found.verdict for found in findings), key=VERDICTS.index, default=None)


def size_with(measurement: MeasurementResult, metric: str, value: float) -> SizeResult | None:
    """The one size of a sweep that a figure is from. A size that ran counts before a prediction."""
    rows = [row for row in measurement.details.sizes if row.metrics.get(metric) == value]
    rows = [row for row in rows if not row.predicted] or rows
    return rows[-1] if len(rows) == 1 or (rows and rows[-1].predicted) else None


def columns(measurements: list[MeasurementResult], rows: list[dict[str, float]]) -> list[str]:
    """Metrics worth a column, best first: time, those that failed, then the usual ones."""
    present = {name for row in rows for name, value in finite(row).items() if value}
    failed = Counter(f.metric for m in measurements for f in m.findings if f.verdict == "fail")
    wanted = dict.fromkeys(["time", *(name for name, _ in failed.most_common()), *_USUAL])
    return [name for name in wanted if name in present]


def comparison_gaps(tests: list[ReportedTest]) -> list[str]:
    """A sentence for each way in which tests went uncompared, or passed by an exception."""
    gaps, missing = [], 0
    unlike: dict[bool, list[tuple[float, str, str]]] = {False: [], True: []}
    for entry in tests:
        # --torchperf-against prints its own reasons, and saves nothing.
        own = [
            found for _, found in entry.findings(*VERDICTS) if found.code not in (NO_PAIRS, ADDABLE)
        ]
        missing += any(found.verdict == "no_baseline" for found in own)
        if blocked := [found for found in own if found.verdict == "not_comparable"]:
            first = min(blocked, key=lambda each: (each.metric == "time", -moved(each)))
            unlike[first.metric == "time"].append((moved(first), entry.test.id, first.headline))
    if missing:
        cure = "record one with --torchperf-update"
        gaps.append(f"No baseline for {plural(missing, 'test')}: {cure}.")
    gaps += addable([entry.test for entry in tests])
    # A time saved on another machine is the normal state on CI, and no hole in the gate.
    for only_time, firsts in unlike.items():
        if reasons := [plain(reason) for _, _, reason in firsts]:
            opening = "Only the time was not comparable" if only_time else "Not comparable"
            example = (": " if len(set(reasons)) == 1 else ", such as: ") + statistics.mode(reasons)
            furthest, test, reason = max(firsts)
            if furthest and len(firsts) > 1:
                example = plain(f". The largest change is in {test}: {reason}")
            elif len(firsts) == 1 and not only_time:
                example += plain(f" ({test})")
            gaps.append(f"{opening} in {plural(len(reasons), 'test')}{example}")
    return gaps + accepted([entry.test for entry in tests])
