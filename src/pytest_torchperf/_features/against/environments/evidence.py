"""Extra pairs that say what an upgrade did: to the counts, and to each operator's time."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Sequence
from dataclasses import replace

from ...._children.messages import Collected, Run
from ...._children.orders import TRACE
from ...._children.process import Child, LostError, Patience
from ...._children.scratch import Scratch
from ...._model.traces import LONGEST_S
from ..alternate import Side, run_test
from ..one_pair import UNKNOWN_PACE, ComparedTest
from ..pairs import Campaign, Launcher
from ..starting import Starter
from ..verdicts.comparison import TestComparison


def run_controls(entries: Sequence[ComparedTest], campaign: Campaign) -> None:
    """`campaign` runs both sides in one environment, so what differs there is the code's doing."""
    compared = [each for each in entries if each.case.runs and not each.trouble]
    controls = [replace(each, case=TestComparison(each.case.settings)) for each in compared]
    campaign.run(controls)
    for entry, control in zip(compared, controls, strict=True):
        if entry.case.upgrade and control.case.runs:
            old, new = control.case.runs[0].snapshots
            entry.case.upgrade.controls = {
                name: (old[name], new[name]) for name in old.keys() & new
            }


def _trace(children: Sequence[Child], entry: ComparedTest, order: Run) -> None:
    case, patience = entry.case, Patience(entry.timeout_s) if entry.timeout_s else UNKNOWN_PACE
    assert case.upgrade is not None
    wanted = {name for name, before_s in case.slower().items() if before_s < LONGEST_S}
    others = {name for side in case.runs[0].snapshots for name in side} - wanted
    sides = [Side(children[i], lambda: patience, entry.known[i]) for i in (0, 1)]
    run_test(sides, case, replace(order, untraced=sorted(others)), random.Random(), 0.0)
    theirs, ours = (side.ending.traces for side in sides)
    case.upgrade.traces = {name: (theirs[name], ours[name]) for name in theirs.keys() & ours}


def trace_slower(
    entries: Sequence[ComparedTest],
    launcher: Launcher,
    starter: Starter,
    scratch: Scratch,
) -> None:
    """In pairs of their own, since a profiler changes its process. The verdicts stand anyway."""
    slower = [each for each in entries if each.trouble is None and each.case.slower()]
    for borrowed in {each.borrowed for each in slower}:
        group = [each for each in slower if each.borrowed == borrowed]
        launches = launcher(list(dict.fromkeys(each.file for each in group)), borrowed)
        traced = [replace(each, environment={**each.environment, TRACE: "1"}) for each in launches]
        with contextlib.suppress(LostError), contextlib.ExitStack() as stack:
            children = starter.start(traced, 0, fresh=True)
            for child in children:
                stack.callback(child.close)
            for child in children:
                collected = child.hear(UNKNOWN_PACE)
                assert isinstance(collected, Collected)
                group = [each for each in group if each.key in collected.tests]
            keys = [*(each.key for each in group), None]
            for entry, following in zip(group, keys[1:], strict=True):
                _trace(children, entry, Run(entry.key, following, trace_to=str(scratch.folder())))
            for child in children:
                child.tell(Run())
                child.wait()
