"""The closing lines on counts that fell and faults that were cured, so that they get recorded."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from ..._model.results import GAIN, Finding
from ..._model.units import plural
from ..._reports.text import for_terminal, plain
from ..._reports.triage import moved
from ..._session.results import Results
from .places import command

#: The topic of the notes that give a test's place, and whether it lacks a marker.
PLACES = "baseline places"
_LISTED = 6
#: The command for more tests than this names their files.
_NAMED = 10


def _largest(results: Results) -> Iterator[tuple[str, str, Finding]]:
    for test in results.tests.values():
        every = [(each.name, found) for each in test.measurements for found in each.findings]
        gains = [pair for pair in every if pair[1].code == GAIN]
        # An update of a test that also lost would accept that too.
        if gains and test.outcome == "passed" and all(f.verdict != "fail" for _, f in every):
            yield test.id, *max(gains, key=lambda pair: moved(pair[1]))


def _fall(found: Finding) -> str:
    return found.headline.removesuffix(": an improvement")


def lines(config: pytest.Config, results: Results) -> list[str]:
    notes = results.notes[PLACES]
    gains = [gain for gain in _largest(results) if gain[0] in notes]
    if not gains:
        return []
    gains.sort(key=lambda gain: -moved(gain[2]))
    what = "counts fell" if all(moved(found) for _, _, found in gains) else "costs fell"
    said = [f"torchperf: {what} in {plural(len(gains), 'test')}"]
    said += [plain(f"  {test} ({name}: {_fall(found)})") for test, name, found in gains[:_LISTED]]
    said += [f"  and {len(gains) - _LISTED:,} more"] * (len(gains) > _LISTED)
    places, unmarked = zip(*(notes[test] for test, _, _ in gains), strict=True)
    named = [(source, test if len(gains) <= _NAMED else "") for source, test in places]
    typed = command(config, named, "--torchperf-update", unmarked=any(unmarked))
    return list(map(for_terminal, [*said, f"  To lock that in: {typed}"]))
