"""`torchperf.results`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from types import MappingProxyType

from .._model.observation import Measurement
from .recorder import Recorder
from .recording import Recording


def _measurement(recorder: Recorder) -> Measurement:
    tools = recorder.scope.tools
    with tools.clock:
        seen = tools.errors.guard("reading a measurement", recorder.observe)
    metrics, samples = (dict(seen.metrics), seen.samples) if seen else ({}, ())
    return Measurement(recorder.scope.name, MappingProxyType(metrics), samples)


class SoFar(Mapping[str, Measurement]):
    """The measurements at one moment. Finished ones are read on demand, as there may be many."""

    def __init__(self, recording: Recording) -> None:
        self._recorders, self._count = recording.recorders, len(recording.recorders)
        self._running = {each.scope.name: _measurement(each) for each in recording.running()}

    def __getitem__(self, name: str) -> Measurement:
        if len(self._recorders) > self._count and name not in list(self):
            raise KeyError(name)
        return self._running.get(name) or _measurement(self._recorders[name])

    def __iter__(self) -> Iterator[str]:
        return iter(list(itertools.islice(self._recorders, self._count)))

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return repr(dict(self))
