"""A test's row: its link, its figures under the headings, and its line of explanation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ..._model.results import Finding, MeasurementResult, Verdict
from ..._model.traces import slug
from ..story import accept_line, story
from ..triage import ReportedTest
from . import comparison
from .cell import Cell, Tone
from .tiles import Tile, tiles

#: By its key in the address: a column's heading, and the metrics whose largest it shows.
COLUMNS = {
    "time": ("Time", ("time",)),
    "warmup": ("Warm-up", ("warmup", "compile_time", "startup")),
    "memory": ("Peak memory", ("peak_memory",)),
}


@dataclass(frozen=True)
class Row:
    entry: ReportedTest
    #: It follows from the test's id, so a link holds from run to run.
    anchor: str
    measurements: list[tuple[MeasurementResult, list[Tile]]]
    #: Its findings that are shown in full, each after its measurement's name.
    remarks: list[tuple[str, Finding]]
    #: How it stood against a git ref, in a sentence.
    against: str

    def cells(self, *, with_change: bool) -> Iterator[Cell]:
        if with_change:
            yield comparison.change(self.entry.test)
        for _, metrics in COLUMNS.values():
            yield self._largest(metrics)

    def _largest(self, metrics: tuple[str, ...]) -> Cell:
        every = ((m.name, t) for m, own in self.measurements for t in own if t.metric in metrics)
        if (largest := max(every, key=lambda pair: pair[1].value, default=None)) is None:
            return Cell()
        name, tile = largest
        which = tile.metric if tile.metric != metrics[0] else name * (len(self.measurements) > 1)
        tone: Tone = "worse" if tile.verdict == "fail" else ""
        return Cell(tile.shown, tile.value, "predicted" if tile.predicted else which, tone)

    @property
    def moved(self) -> list[tuple[str, Finding]]:
        """Several failures against a reference, which are told as one story."""
        moved = [each for each in self.remarks if each[1].verdict == "fail" and each[1].accept]
        return moved if len(moved) > 1 else []

    @property
    def story(self) -> list[tuple[bool, str]]:
        return story(self.moved, command=False)

    def apart(self, *verdicts: Verdict) -> list[tuple[str, Finding]]:
        moved = self.moved
        return [each for each in self.remarks if each[1].verdict in verdicts and each not in moved]

    @property
    def accept(self) -> str:
        return accept_line(self.remarks)

    @property
    def gist(self) -> str:
        """What a folded row says."""
        test = self.entry.test
        if own := test.reason.partition("\n")[0] or self.entry.cause_outside:
            return own
        if self.remarks:
            return f"{self.remarks[0][0]}: {self.remarks[0][1].headline}"
        return "" if comparison.was_compared(test) else self.against


def _anchors(tests: list[ReportedTest]) -> Iterator[str]:
    """A test that ran in several shards has a link for each. They start with its usual one."""
    runs, seen = Counter(entry.test.id for entry in tests), Counter[str]()
    for entry in tests:
        anchor = slug(entry.test.id)
        if runs[entry.test.id] > 1:
            anchor += f"--{slug(entry.test.shard)}"
        seen[anchor] += 1
        yield anchor + f"-{seen[anchor]}" * (seen[anchor] > 1)


def rows(tests: list[ReportedTest]) -> Iterator[Row]:
    for entry, anchor in zip(tests, _anchors(tests), strict=True):
        measurements = [(each, list(tiles(each))) for each in entry.test.measurements]
        remarks = entry.findings("fail", "inconclusive", "note")
        yield Row(entry, anchor, measurements, remarks, comparison.told(entry.test))
