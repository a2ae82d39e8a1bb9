"""What matters most in a report: each test's standing, and the order from worst to best."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass

from .._model.metrics import METRICS
from .._model.results import NO_PAIRS, VERDICTS, Finding, MeasurementResult, TestResult, Verdict
from .._model.units import plural
from .document import Report
from .text import finite, lines

#: The metric of a finding that reports an error of the plugin's own.
INTERNAL_ERROR = "internal_error"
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
_RANKS = {name: row.column for name, row in METRICS.items() if row.column} | {"throughput": 5.5}
_USUAL = sorted(_RANKS, key=_RANKS.__getitem__)


@dataclass(frozen=True)
class ReportedTest:
    test: TestResult
    standing: str

    def findings(self, *verdicts: Verdict) -> list[tuple[str, Finding]]:
        """Measurement name and finding, in the order of `verdicts`, the furthest over first."""
        found = [
            (measurement.name, each)
            for measurement in self.test.measurements
            for each in measurement.findings
            if each.verdict in verdicts
        ]
        return sorted(found, key=lambda pair: (verdicts.index(pair[1].verdict), -_excess(pair[1])))

    @property
    def has_notes(self) -> bool:
        """Beyond the note that nothing was judged, which lists of such tests stand for."""
        notes = [found for _, found in self.findings("note")]
        return len(notes) > (
            self.standing == "unjudged" and any(n.metric == "measured" for n in notes)
        )

    @property
    def cause_outside(self) -> str | None:
        """For a test that failed although no finding did, where to look."""
        if self.standing != "failed" or self.findings("fail"):
            return None
        where = "in a fixture" if self.test.outcome == "error" else "in its own code"
        return f"It failed {where}, not on a measurement; see pytest's output."


#: Tests, each with some of its findings and their measurements' names.
Listed = list[tuple[ReportedTest, list[tuple[str, Finding]]]]


@dataclass(frozen=True)
class Group:
    """Like findings: the one that stands for them, where it is from, and how many there are."""

    found: Finding
    test: str
    measurement: str
    tests: int
    findings: int


def _having(tests: list[ReportedTest], verdicts: tuple[Verdict, ...], *, internal: bool) -> Listed:
    pairs = (
        (
            entry,
            [p for p in entry.findings(*verdicts) if (p[1].metric == INTERNAL_ERROR) == internal],
        )
        for entry in tests
    )
    return [(entry, findings) for entry, findings in pairs if findings]


def listed(tests: list[ReportedTest], verdict: Verdict) -> Listed:
    """The findings of one verdict. Errors of the plugin's own are listed apart."""
    return _having(tests, (verdict,), internal=False)


def internal_errors(tests: list[ReportedTest]) -> Listed:
    return _having(tests, VERDICTS, internal=True)


def groups(tests: Listed) -> list[Group]:
    """By metric, verdict and kind of measurement. The first of each stands for the rest."""
    alike: dict[object, list[tuple[int, str, Finding]]] = defaultdict(list)
    for number, (entry, findings) in enumerate(tests):
        kinds = {each.name: each.kind for each in entry.test.measurements}
        for name, found in findings:
            # Errors of the plugin's own share one metric, so only equal ones are alike.
            internal = found.metric == INTERNAL_ERROR
            key = found.message if internal else (found.metric, found.verdict, kinds[name])
            alike[key].append((number, name, found))
    made = []
    for members in alike.values():
        first, name, found = members[0]
        count = len({number for number, _, _ in members})
        made.append(Group(found, tests[first][0].test.id, name, count, len(members)))
    # A metric is shown for a second kind of measurement only after all the other metrics.
    seen: Counter[str] = Counter()
    turns = []
    for group in made:
        turns.append(seen[group.found.metric])
        seen[group.found.metric] += 1
    return [group for _, group in sorted(zip(turns, made, strict=True), key=lambda pair: pair[0])]


def _excess(found: Finding) -> float:
    """How many times over its limit. A rule with no figure, such as a leak, outranks any ratio."""
    if found.value is None or not found.limit:
        return math.inf
    ratio = found.value / found.limit
    return math.inf if math.isnan(ratio) else ratio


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
    """In the order in which they ran."""
    unjudged = set(report.unjudged)
    return [ReportedTest(test, _standing(test, test.id in unjudged)) for test in report.tests]


def severity(entry: ReportedTest) -> tuple[int, float]:
    """A sort key that puts the worst first."""
    worst = max((_excess(found) for _, found in entry.findings("fail")), default=0.0)
    return list(STANDINGS).index(entry.standing), -worst


def tally(tests: list[ReportedTest]) -> dict[str, int]:
    counts = Counter(entry.standing for entry in tests)
    return {standing: counts[standing] for standing in STANDINGS if counts[standing]}


def headline(tests: list[ReportedTest]) -> str:
    counts = tally(tests)
    if not counts:
        return "No test was measured"
    worst, number = next(iter(counts.items()))
    if worst in ("noted", "passed"):
        worst, number = "passed", counts.get("noted", 0) + counts.get("passed", 0)
    share = "" if number == len(tests) else f"{number:,} of "
    return f"{share}{plural(len(tests), 'test')} {STANDINGS[worst]}"


def counts_in_words(tests: list[ReportedTest]) -> str:
    return ", ".join(f"{number:,} {STANDINGS[key]}" for key, number in tally(tests).items())


def verdict(findings: list[Finding]) -> Verdict | None:
    """The one that speaks for them all."""
    given = {found.verdict for found in findings}
    return next((each for each in VERDICTS if each in given), None)


def columns(measurements: list[MeasurementResult]) -> list[str]:
    """Metrics worth a column, best first: time, those that failed, then the usual ones."""
    present = {
        name for each in measurements for name, value in finite(each.metrics).items() if value
    }
    failed = Counter(
        found.metric for each in measurements for found in each.findings if found.verdict == "fail"
    )
    wanted = dict.fromkeys(["time", *(name for name, _ in failed.most_common()), *_USUAL])
    return [name for name in wanted if name in present]


def _gaps(entry: ReportedTest, verdict: Verdict) -> list[Finding]:
    """Without those of --torchperf-against, which prints its own reasons and saves nothing."""
    found = (each for _, each in entry.findings(verdict))
    return [each for each in found if each.reason != NO_PAIRS]


def comparison_gaps(tests: list[ReportedTest]) -> list[str]:
    """A sentence for each way in which tests went uncompared, and for the commonest reasons."""
    gaps = []
    if missing := sum(bool(_gaps(entry, "no_baseline")) for entry in tests):
        gaps.append(
            f"No baseline for {plural(missing, 'test')}: record one with --torchperf-update."
        )
    unlike: dict[bool, list[str]] = {False: [], True: []}
    for entry in tests:
        if found := _gaps(entry, "not_comparable"):
            first = min(found, key=lambda each: each.metric == "time")
            unlike[first.metric == "time"].append(lines(first.headline)[0])
    # A time saved on another machine is the normal state on CI, and no hole in the gate.
    for only_time, reasons in unlike.items():
        if reasons:
            opening = "Only the time was not comparable" if only_time else "Not comparable"
            gaps.append(
                f"{opening} in {plural(len(reasons), 'test')}"
                f"{': ' if len(set(reasons)) == 1 else ', such as: '}{statistics.mode(reasons)}"
            )
    return gaps
