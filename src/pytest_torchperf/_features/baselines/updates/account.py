"""What an update says that it did."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from ...._model.units import plural
from ..store import DIRECTORY

#: In the order of the summary. Those that need no action are counted but not listed.
_DEEDS = ("added", "updated", "removed", "unchanged", "kept", "not recorded")
_LISTED, _LISTED_BUSY = 6, 3


class Deed(NamedTuple):
    """What was done to one test's entries."""

    verb: str
    remark: str = ""
    #: How far its largest change went. The furthest are listed first.
    extent: float = 0.0


@dataclass
class UpdateSummary:
    deeds: dict[str, list[tuple[str, Deed]]] = field(default_factory=lambda: defaultdict(list))
    files: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    #: Tests with a time that was not saved, because the machine was busy.
    busy: list[str] = field(default_factory=list)
    #: How many waivers were removed, and how many were not.
    merged: int = 0
    unmerged: int = 0

    def lines(self) -> list[str]:
        tally = ", ".join(f"{len(self.deeds[verb])} {verb}" for verb in _DEEDS if self.deeds[verb])
        files = f"commit {plural(len(self.files), 'changed file')} in {DIRECTORY}/"
        outcome = files if self.files else "no file changed"
        lines = [f"torchperf baselines: {tally or 'nothing to record'}; {outcome}"]
        for verb in _DEEDS:
            listed = [] if verb == "unchanged" else self.deeds[verb]
            for test, deed in sorted(listed, key=lambda each: -each[1].extent)[:_LISTED]:
                lines.append(f"  {verb} {test}" + f" ({deed.remark})" * bool(deed.remark))
            if len(listed) > _LISTED:
                lines.append(f"  {verb} {len(listed) - _LISTED} more")
        if self.merged:
            lines.append(f"  Removed {plural(self.merged, 'waiver')}, which ended at a merge.")
        if self.unmerged:
            lines.append(f"  Kept {plural(self.unmerged, 'waiver')}, not yet merged.")
        if self.busy:
            more = ", ..." if len(self.busy) > _LISTED_BUSY else ""
            lines.append(
                f"  The machine was busy, so times of {plural(len(self.busy), 'test')} were not "
                f"saved ({', '.join(self.busy[:_LISTED_BUSY])}{more}). Update when it is idle."
            )
        return lines
