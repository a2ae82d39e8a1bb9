"""The checkpoints that a watched test saves, which are one measurement."""

from __future__ import annotations

import contextlib
import functools

from .. import once, plans
from ..checkpoint.saving import Saves
from ..recorder import Recorder
from ..recording import Recording
from .loops import LoopFinder


class SaveFinder:
    def __init__(self, recording: Recording, loops: LoopFinder) -> None:
        self._recording, self._tools, self._loops = recording, recording.tools, loops
        self._saves = Saves(self._tools)

    @functools.cached_property
    def _save(self) -> Recorder:
        plan = plans.once("save", "save", self._tools.settings, exclusive=False)
        return Recorder(self._tools, plan, "save")

    def install(self, taps: contextlib.ExitStack) -> None:
        self._saves.install(taps, self._begin, lambda: once.end_stretch(self._save))

    def _begin(self, is_new: bool) -> bool:
        if self._tools.calls.depth or self._loops.fetching:  # a dataset may keep samples on disk
            return False
        # How often the best model so far is saved is chance, so each checkpoint counts once.
        self._recording.once.begin(self._save, typical=is_new)
        return True

    def end(self) -> None:
        if (saved := self._saves.evidence()).metrics:
            self._save.supply(saved)
            self._recording.insert(len(self._recording.recorders), self._save)
