"""A test that only has the marker: its body runs once, and its work is found as it happens."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..._checks.denormals import NOTABLE_SHARE
from ..._model.observation import Evidence
from ..._probes import models
from ..._probes.denormals import census
from ..._probes.denormals.probe import as_evidence
from .. import once, plans
from ..recording import Recording
from .calls import CallFinder
from .loading import LoadFinder
from .loops import LoopFinder
from .saving import SaveFinder


class Watch:
    def __init__(self, recording: Recording, fixtures: Mapping[str, object]) -> None:
        self._recording, self._tools = recording, recording.tools
        self._paused = 0
        self._body = recording.record(plans.once("test", "test", self._tools.settings))
        # After the taps that recording has just put in place, since one of these lies over them.
        self._taps = self._tools.resources.enter_context(contextlib.ExitStack())
        self._loops = LoopFinder(recording)
        self._calls = CallFinder(recording, self._loops)
        once_finders = SaveFinder(recording, self._loops), LoadFinder(recording, self._loops)
        self._finders = (self._loops, self._calls, *once_finders)
        given = [value for name, value in fixtures.items() if name != "request"]
        for model in self._tools.errors.guard("finding models", models.reachable, *given) or ():
            self._tools.models.add(model)

    def begin(self) -> None:
        self._recording.watch = self
        self._install()
        self._body.open()
        self._body.begin()

    def _install(self) -> None:
        for finder in self._finders:
            self._tools.errors.guard("starting to watch", finder.install, self._taps)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        with self._tools.clock:
            self._taps.close()
            self._loops.interrupt()
        self._paused += 1
        try:
            yield
        finally:
            self._paused -= 1
            if not self._paused and self._recording.watch is self:
                self._install()

    def end(self) -> None:
        """The body has returned."""
        self._taps.close()
        once.end_stretch(self._body)
        for finder in self._finders:
            self._tools.errors.guard("completing a measurement", finder.end)
        self._recording.at_end += [self._scan_models, self._note_gaps]

    def _note_gaps(self) -> None:
        # An optimizer's steps hold all of a model's work, however it is called.
        hidden = "" if self._tools.optimizers.steps else self._calls.hidden()
        short = self._loops.missed_an_evaluation
        self._body.supply(Evidence(short_evaluation=short, hidden_model=hidden))

    def _scan_models(self) -> None:
        found = []
        for model in self._tools.models.roots():
            if (scan := census.of_weights([model])) is not None:
                ran = any(part in self._calls.called for part in model.modules())
                # `model.forward(x)` is not seen, so a test's only models are taken to have run.
                spare = not ran and self._calls.ran_weights
                found.append(replace(scan, harmless="never called") if spare else scan)
        worst = max(
            found,
            key=lambda each: (each.share > NOTABLE_SHARE and not each.harmless, each.share),
            default=None,
        )
        self._body.supply(as_evidence([worst]))
