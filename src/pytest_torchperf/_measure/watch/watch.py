"""A test that only has the marker: its body runs once, and its work is found as it happens."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..._checks.denormals import NOTABLE_SHARE
from ..._probes import models
from ..._probes.denormals import census
from ..meter import Meter
from ..once import OneOff
from ..scans import report
from .calls import Forwards
from .loading import Loading
from .loops import Loops


class Watch:
    def __init__(self, meter: Meter, fixtures: Mapping[str, object]) -> None:
        self._meter = meter
        self._taps = contextlib.ExitStack()
        self._paused = 0
        with meter.clock:
            meter.settings = replace(meter.settings, watched=True)
            self._body = OneOff(meter, meter.record("test"))
            self._loops = Loops(meter)
            self._forwards = Forwards(meter, self._loops)
            self._loading = Loading(meter, self._loops)
            given = [value for name, value in fixtures.items() if name != "request"]
            for model in meter.errors.guard("finding models", models.reachable, *given) or ():
                meter.models.add(model)
            meter.watch = self
            meter.resources.callback(self._taps.close)
            self._install()
            self._body.begin()

    def _install(self) -> None:
        for part in (self._loops, self._forwards, self._loading):
            self._meter.errors.guard("starting to watch", part.install, self._taps)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        with self._meter.clock:
            self._taps.close()
            self._loops.interrupt()
        self._paused += 1
        try:
            yield
        finally:
            self._paused -= 1
            if not self._paused and self._meter.watch is self:
                self._install()

    def abandon(self) -> None:
        """Forget everything that was watched."""
        meter = self._meter
        with meter.clock:
            self._taps.close()
            self._loops.end()
            self._body.end()
        meter.watch, meter.settings = None, replace(meter.settings, watched=False)
        meter.forget()

    def end(self) -> None:
        """The body has returned. Loops and calls are completed after this."""
        self._taps.close()
        self._body.end()
        for part in (self._loops, self._forwards, self._loading):
            self._meter.errors.guard("completing a measurement", part.end)
        self._meter.unfinished.insert(0, self)

    def finish(self) -> None:
        self._body.settle()
        meter, called = self._meter, self._forwards.called
        found = []
        for model in meter.models.roots():
            scan = census.of_weights([model])
            if scan is not None:
                ran = any(part in called for part in model.modules())
                # `model.forward(x)` is not seen, so a test's only models are taken to have run.
                spare = not ran and self._forwards.ran_weights
                found.append(
                    replace(scan, harmless="this model was never called") if spare else scan
                )
        worst = max(
            found,
            key=lambda each: (each.share > NOTABLE_SHARE and not each.harmless, each.share),
            default=None,
        )
        report(self._body.record, [worst])
