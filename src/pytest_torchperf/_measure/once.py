"""Work that runs once: a construction, a load, a phase or a whole test."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator

from torch import nn

from .._probes.clock import Lap, Mark
from .._probes.denormals import census
from .._probes.denormals.probe import as_evidence
from . import plans
from .checkpoint.saving import Saves
from .recorder import Recorder
from .recording import Recording


def end_stretch(recorder: Recorder, at: Mark | None = None) -> Lap:
    """`at` is when it ended, if that was earlier."""
    spent = recorder.end(at).spent
    recorder.close(end_pass=False)
    return spent


@contextlib.contextmanager
def measured(recording: Recording, kind: str, name: str | None) -> Iterator[Recorder]:
    __tracebackhide__ = True
    tools = recording.tools
    with tools.clock:
        name = recording.free_name(name or kind)
        recorder = recording.record(plans.once(kind, name, tools.settings), name)
        saves, taps = Saves(tools), contextlib.ExitStack()
        if kind == "phase":
            tools.errors.guard("watching saves", saves.install, taps)
        recording.once.begin(recorder)
    try:
        yield recorder
    finally:
        with tools.clock:
            taps.close()
            end_stretch(recorder)
            recorder.supply(saves.evidence())
            tools.errors.guard("completing a measurement", recorder.finish)


def scan_later(recording: Recording, recorder: Recorder, model: nn.Module) -> None:
    """Scans a model when the test ends, unless something that ran it has done so.

    Judging it at the load would fail a test that goes on to clean the weights.
    """
    tools, reference = recording.tools, weakref.ref(model)
    tools.models.add(model)
    tools.mark_scanned(model)  # only its latest construction or load tells of it
    pending = tools.unscanned[id(model)] = [reference]
    with tools.clock:  # in case the model is gone by the end
        at_first = tools.errors.guard("scanning weights", census.of_weights, [model])

    def scan() -> None:
        if pending:
            alive = reference()
            recorder.supply(
                as_evidence([at_first if alive is None else census.of_weights([alive])])
            )

    recording.at_end.append(scan)
